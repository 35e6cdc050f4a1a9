// Package oplog converts between the ways to name a point in MongoDB's history: resume tokens, cluster times and
// tidemark's positions.
package oplog

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
)

// A resume token's _data is the hex of bytes that sort in stream order. They begin with this tag and
// the cluster time, so the tag and a time alone sort before every event at that time.
const (
	timeTag    = 0x82
	timeLength = 1 + 8
)

func timeOrder(t checkpoint.Time) []byte {
	return binary.BigEndian.AppendUint64([]byte{timeTag}, uint64(t))
}

// Before returns the position, in p's generation, that is before every event at t and after every
// earlier one. Spans end at such positions wherever they can, because unlike a token's bytes they
// are the same under every server version and every option.
func Before(p checkpoint.Position, t checkpoint.Time) checkpoint.Position { return p.At(timeOrder(t)) }

// After returns the position, in p's generation, that is after every event at t and before every later one.
func After(p checkpoint.Position, t checkpoint.Time) checkpoint.Position { return Before(p, t+1) }

// IsAtClosedTime reports whether a checkpoint is after every event up to its Through, and before every later one.
func IsAtClosedTime(c checkpoint.Checkpoint) bool {
	next := timeOrder(c.Through + 1)
	return !c.Position.At(next).After(c.Position) && c.Position.At(append(next, 0)).After(c.Position)
}

// TokenOrder appends the bytes of a token's _data to dst, and also returns the token's cluster time.
func TokenOrder(dst []byte, token bson.Raw) ([]byte, checkpoint.Time, error) {
	var data []byte
	for fields := bsonjson.Open(token); data == nil && fields.Next(); {
		if string(fields.Name) == "_data" {
			data = rawbson.StringBytes(fields.Value)
		}
	}
	order, err := hex.AppendDecode(dst, data)
	if err != nil || len(order) < len(dst)+timeLength || order[len(dst)] != timeTag {
		return dst, 0, errors.New("the server sent a resume token of an unknown form")
	}
	return order, checkpoint.Time(binary.BigEndian.Uint64(order[len(dst)+1:])), nil
}

// UnsplitOrder returns the order that a split event would have had in one piece. It takes the order of the first
// fragment, which has the fragment number 0 before its end byte.
func UnsplitOrder(order []byte) []byte {
	if head, ok := bytes.CutSuffix(order, []byte{0x29, 0x04}); ok {
		return append(head, 0x04)
	}
	return order
}

// FormatToken returns the stored form of a token, which is its _data. If the token has another field (_typeBits,
// without which the server rejects it), a dot and the whole document in base64 follow.
func FormatToken(token bson.Raw) string {
	if token == nil {
		return ""
	}
	data, _ := token.Lookup("_data").StringValueOK()
	if elements, _ := token.Elements(); len(elements) > 1 {
		return data + "." + base64.StdEncoding.EncodeToString(token)
	}
	return data
}

// ParseToken reads the form that FormatToken returns.
func ParseToken(text string) (token bson.Raw, err error) {
	data, whole, hasWhole := strings.Cut(text, ".")
	token = rawbson.With(nil, rawbson.String(data), "_data")
	if hasWhole {
		token, err = base64.StdEncoding.DecodeString(whole)
		if err == nil {
			err = bsonjson.Walk(token, func([]byte, bson.RawValue) error { return nil })
		}
	}
	if err == nil {
		_, _, err = TokenOrder(nil, token)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the resume token is damaged", checkpoint.ErrFormat)
	}
	return token, nil
}

// Timestamp returns a cluster time in the driver's type.
func Timestamp(t checkpoint.Time) bson.Timestamp {
	return bson.Timestamp{T: t.Seconds(), I: t.Increment()}
}

// Time is the inverse of Timestamp.
func Time(ts bson.Timestamp) checkpoint.Time { return checkpoint.NewTime(ts.T, ts.I) }

// TimeOf returns the cluster time in a value of a reply, or 0 if the value is not a timestamp.
func TimeOf(value bson.RawValue) checkpoint.Time {
	seconds, increment, _ := value.TimestampOK()
	return checkpoint.NewTime(seconds, increment)
}

// FormatTime returns a cluster time for a message, both as a date and exactly.
func FormatTime(t checkpoint.Time) string {
	return fmt.Sprintf("%s (%s)", t.Wall().Format(time.RFC3339), t)
}
