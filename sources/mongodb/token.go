package mongodb

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// A resume token's _data is the hex of bytes that sort in stream order. They begin with this tag and
// the cluster time, so the tag and a time alone sort before every event at that time.
const (
	timeTag    = 0x82
	timeLength = 1 + 8
)

var errToken = errors.New("the server sent a resume token of an unknown form")

// before returns the position, in p's generation, that is before every event at t and after every
// earlier one. Spans end at such positions wherever they can, because unlike a token's bytes they
// are the same under every server version and every option.
func before(p checkpoint.Position, t checkpoint.Time) checkpoint.Position {
	return p.At(binary.BigEndian.AppendUint64([]byte{timeTag}, uint64(t)))
}

func after(p checkpoint.Position, t checkpoint.Time) checkpoint.Position { return before(p, t+1) }

// closed reports whether a checkpoint has every event up to its Through behind it, and no later one.
func closed(c checkpoint.Checkpoint) bool {
	next := binary.BigEndian.AppendUint64([]byte{timeTag}, uint64(c.Through+1))
	return !c.Position.At(next).After(c.Position) && c.Position.At(append(next, 0)).After(c.Position)
}

// tokenOrder appends the bytes of a token's _data to dst, and returns its cluster time too.
func tokenOrder(dst []byte, token bson.Raw) ([]byte, checkpoint.Time, error) {
	var data []byte
	for fields := bsonjson.Open(token); data == nil && fields.Next(); {
		if string(fields.Name) == "_data" {
			data = stringBytes(fields.Value)
		}
	}
	order, err := hex.AppendDecode(dst, data)
	if err != nil || len(order) < len(dst)+timeLength || order[len(dst)] != timeTag {
		return dst, 0, errToken
	}
	return order, checkpoint.Time(binary.BigEndian.Uint64(order[len(dst)+1:])), nil
}

// unsplit returns the order that an event would have had in one piece, given that of its first
// fragment, which has the fragment number 0 before its end byte.
func unsplit(order []byte) []byte {
	if head, ok := bytes.CutSuffix(order, []byte{0x29, 0x04}); ok {
		return append(head, 0x04)
	}
	return order
}

// tokenText returns the stored form of a token: its _data, and if it has any other field (_typeBits,
// without which the server refuses it), a dot and the whole document in base64.
func tokenText(token bson.Raw) string {
	if token == nil {
		return ""
	}
	data, _ := token.Lookup("_data").StringValueOK()
	if elements, _ := token.Elements(); len(elements) > 1 {
		return data + "." + base64.StdEncoding.EncodeToString(token)
	}
	return data
}

func parseToken(text string) (bson.Raw, error) {
	data, whole, hasWhole := strings.Cut(text, ".")
	token := bson.Raw(bsoncore.NewDocumentBuilder().AppendString("_data", data).Build())
	var err error
	if hasWhole {
		token, err = base64.StdEncoding.DecodeString(whole)
		if err == nil {
			err = bsonjson.Walk(token, func([]byte, bson.RawValue) error { return nil })
		}
	}
	if err == nil {
		_, _, err = tokenOrder(nil, token)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the resume token is damaged", checkpoint.ErrFormat)
	}
	return token, nil
}

func timestamp(t checkpoint.Time) bson.Timestamp {
	return bson.Timestamp{T: t.Seconds(), I: t.Increment()}
}

func clusterTime(ts bson.Timestamp) checkpoint.Time { return checkpoint.NewTime(ts.T, ts.I) }
