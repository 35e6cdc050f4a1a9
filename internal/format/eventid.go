package format

import (
	"crypto/sha256"
	"encoding/hex"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// derivedIDDigits is the length of a derived id. A resume token is always longer.
const derivedIDDigits = 32

// EventID returns an id that is unique to the event, and the same on every delivery. It is the resume token if the
// event has one. A token spells out the shard key, so a sink that excludes fields must use Record.EventID.
func EventID(e *pipeline.Event) string {
	if e.Raw == nil && e.Op.OnDocument() {
		return DerivedID(e)
	}
	return string(idInToken(asDocument(field(e.Raw, "_id")), e))
}

// DerivedID returns the id that the event has if it has no resume token.
func DerivedID(e *pipeline.Event) string {
	id := derivedID(e)
	return string(id[:])
}

func idInToken(token bson.Raw, e *pipeline.Event) []byte {
	if data := field(token, "_data"); data.Type == bson.TypeString {
		return bsonjson.StringBytes(data)
	}
	return []byte(e.Position.String())
}

// derivedID returns the id of an event that has no resume token, such as a copied document. It uses no field of the
// document except the _id, because a hash of an excluded value would let that value be guessed.
func derivedID(e *pipeline.Event) (id [derivedIDDigits]byte) {
	var origin string
	if e.Walk != nil {
		// A chunk's positions differ from one delivery to the next. LogPosition is set only in the replay of a log,
		// which can give several changes to one document.
		origin = e.Walk.ID + e.LogPosition
	} else {
		origin = e.Position.String()
	}
	text := make([]byte, 0, 256)
	for _, part := range [...]string{origin, e.Namespace.Database, e.Namespace.Collection, e.Key} {
		text = append(append(text, part...), 0)
	}
	sum := sha256.Sum256(text)
	hex.Encode(id[:], sum[:derivedIDDigits/2])
	return id
}
