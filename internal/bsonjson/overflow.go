package bsonjson

import (
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// JSON can be far larger than its BSON. A control character, for example, takes six bytes.

// MaxTextSize is the length beyond which AppendExtended, Java.Append and AppendJacksonString do not extend their destination.
const MaxTextSize = 64 << 20

// ErrTooLong is the error for JSON that is longer than MaxTextSize.
var ErrTooLong = fmt.Errorf("as JSON it takes more than %d MiB, which is the limit for one record", MaxTextSize>>20)

var errOverflow = errors.New("too much of the JSON has been dropped")

// Overflow lets a caller find out how long some output is, without holding all of it. What does not fit is counted and
// dropped. The zero Overflow drops nothing.
type Overflow struct {
	// Room is the length beyond which the output is dropped.
	Room int
	// Dropped counts those bytes. Once it is above MaxDropped, there is no point in going on.
	Dropped, MaxDropped int
}

// Trim drops what dst holds beyond the room, but keeps at least its first keep bytes.
func (o *Overflow) Trim(dst []byte, keep int) []byte {
	if len(dst) <= o.Room || o.Room == 0 {
		return dst
	}
	keep = max(keep, o.Room)
	o.Dropped += len(dst) - keep
	return dst[:keep]
}

// Exceeded reports whether more than MaxDropped bytes have been dropped.
func (o *Overflow) Exceeded() bool { return o.Dropped > o.MaxDropped }

// Abbreviate returns at most about size bytes of a value as relaxed Extended JSON, and whether that is all of it.
func Abbreviate(v bson.RawValue, size int) (text string, whole bool, err error) {
	if err := Check(v); err != nil {
		return "", false, err
	}
	e := encoder{mode: Relaxed, keepNUL: true, escapeWrapperNames: true, overflow: Overflow{Room: size}}
	out, err := e.value(nil, v.Type, v.Value)
	if err != nil && !errors.Is(err, errOverflow) {
		return "", false, err
	}
	out = e.overflow.Trim(out, 0)
	return strings.ToValidUTF8(string(out), ""), e.overflow.Dropped == 0, nil
}
