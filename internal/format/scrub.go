package format

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var errTooDeep = fmt.Errorf("BSON nested more than %d levels deep", bsonjson.MaxDepth)

// scrubber takes excluded fields out of a change, by pointing it at copies without them.
type scrubber struct {
	matcher
	copies    []byte
	removed   []string
	truncated []pipeline.Truncation
	// spelled is the server's disambiguatedPaths: the parts of those paths in a delta that hold
	// a dotted or numeric field name.
	spelled map[string]bson.Raw
}

func (s *scrubber) reset() {
	*s = scrubber{matcher: matcher{s.stack[:0]}, copies: emptied(s.copies), removed: s.removed[:0], truncated: s.truncated[:0]}
}

func (s *scrubber) scrub(c *change, tree *pathNode) error {
	s.stack = append(s.stack, tree)
	root := places(s.stack)
	wholeKey := c.key
	for _, doc := range [...]*bson.Raw{&c.key, &c.document, &c.before} {
		if *doc == nil {
			continue
		}
		start := len(s.copies)
		if err := s.container(documentValue(*doc), root, 0); err != nil {
			return err
		}
		*doc = s.copies[start:]
	}
	if c.token != nil && !bytes.Equal(c.key, wholeKey) {
		c.token = s.digest(c)
	}
	if c.event.Delta != nil {
		return s.delta(c, root)
	}
	return nil
}

// digest stands in for a resume token, which spells out the documentKey and so an excluded shard key. It is
// still unique to the event and the same on every delivery. It takes in nothing of the shard key, since
// whoever knew the rest of the token could then find the value by guessing.
func (s *scrubber) digest(c *change) bson.Raw {
	sum := sha256.Sum256(slices.Concat(beforeDocumentKey(c.token), []byte(c.event.Op), c.key))
	start, copies := bsoncore.AppendDocumentStart(s.copies)
	s.copies = endDocument(bsoncore.AppendStringElement(copies, "_data", hex.EncodeToString(sum[:])), start)
	return s.copies[start:]
}

// In a token's hex, the cluster time comes first. The place in the transaction follows, then the
// collection's UUID after uuidTag, and the documentKey last.
const (
	tokenTimeDigits = 18
	uuidTag         = "5A1004"
	uuidDigits      = 32
)

// beforeDocumentKey returns a token's hex up to the end of the collection's UUID. Of a token in another
// form it returns all.
func beforeDocumentKey(token bson.Raw) []byte {
	data := field(token, "_data")
	if data.Type != bson.TypeString {
		return token
	}
	text := bsonjson.StringBytes(data)
	_, rest, found := bytes.Cut(text[min(len(text), tokenTimeDigits):], []byte(uuidTag))
	if !found || len(rest) < uuidDigits {
		return token
	}
	return text[:len(text)-len(rest)+uuidDigits]
}

// container copies a document or an array.
func (s *scrubber) container(value bson.RawValue, at places, depth int) error {
	if depth >= bsonjson.MaxDepth {
		return errTooDeep
	}
	var start int32
	start, s.copies = bsoncore.AppendDocumentStart(s.copies)
	mark, index := len(s.stack), int64(0)
	err := bsonjson.Walk(value.Value, func(name []byte, item bson.RawValue) error {
		s.stack = s.stack[:mark]
		if value.Type != bson.TypeArray {
			// A documentKey names a nested shard key by its dotted path.
			return s.element(name, item, s.dotted(at, name, false), depth)
		}
		var digits [20]byte
		below := s.step(at, strconv.AppendInt(digits[:0], index, 10), true)
		index++
		if below.excluded() {
			// The later elements keep their indexes, to which deltas refer.
			s.copies = appendHeader(s.copies, bson.TypeNull, name)
			return nil
		}
		return s.element(name, item, below, depth)
	})
	s.copies = endDocument(s.copies, start)
	return err
}

func (s *scrubber) element(name []byte, value bson.RawValue, at places, depth int) error {
	switch {
	case at.excluded():
	case len(at) > 0 && (value.Type == bson.TypeEmbeddedDocument || value.Type == bson.TypeArray):
		s.copies = appendHeader(s.copies, value.Type, name)
		return s.container(value, at, depth+1)
	default:
		s.copies = appendElement(s.copies, name, value)
	}
	return nil
}

func (s *scrubber) delta(c *change, root places) error {
	if spelled := asDocument(field(c.description, "disambiguatedPaths")); len(spelled) > len(emptyDocument) {
		s.spelled = map[string]bson.Raw{}
		// Without the server's spelling, every number counts as an index too, which only excludes more.
		_ = bsonjson.Walk(spelled, func(path []byte, parts bson.RawValue) error {
			s.spelled[string(path)] = parts.Value
			return nil
		})
	}
	var start int32
	start, s.copies = bsoncore.AppendDocumentStart(s.copies)
	err := bsonjson.Walk(c.delta.Updated, func(path []byte, value bson.RawValue) error {
		return s.element(path, value, s.locate(root, path), 0)
	})
	s.copies = endDocument(s.copies, start)
	for _, path := range c.delta.Removed {
		if !s.locate(root, []byte(path)).excluded() {
			s.removed = append(s.removed, path)
		}
	}
	for _, cut := range c.delta.Truncated {
		if !s.locate(root, []byte(cut.Path)).excluded() {
			s.truncated = append(s.truncated, cut)
		}
	}
	c.delta = pipeline.Delta{Updated: s.copies[start:], Removed: s.removed, Truncated: s.truncated}
	return err
}

// locate follows a delta's path from the root, and ends the life of all other places.
func (s *scrubber) locate(root places, path []byte) places {
	s.stack = s.stack[:len(root)]
	parts, ok := s.spelled[string(path)]
	if !ok {
		return s.dotted(root, path, true)
	}
	at := root
	err := bsonjson.Walk(parts, func(_ []byte, part bson.RawValue) error {
		if part.Type == bson.TypeString {
			at = s.dotted(at, bsonjson.StringBytes(part), false)
			return nil
		}
		index, _ := part.AsInt64OK()
		at = s.step(at, strconv.AppendInt(nil, index, 10), true)
		return nil
	})
	if err != nil {
		return s.dotted(root, path, true)
	}
	return at
}
