package mapper

import (
	"errors"
	"strings"
	"time"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// A converter appends v to dst in Postgres's binary format. v is well formed and not null. If the conversion would lose
// information or have to guess, the converter returns an error, which never quotes the value.
type converter func(w *rowWriter, dst []byte, v bson.RawValue) ([]byte, error)

const jsonbVersion = 1

var (
	errNotText    = errors.New("only a string, number, boolean, ObjectId, date or UUID can be converted to text")
	errNotBoolean = errors.New("it is neither true nor false")
	errNotUUID    = errors.New("a UUID is 16 bytes of binary subtype 4, or a string of 8-4-4-4-12 hex digits")
	errNotBinary  = errors.New("it is neither binary data nor an ObjectId")
)

func isString(v bson.RawValue) bool { return v.Type == bson.TypeString || v.Type == bson.TypeSymbol }

func (*rowWriter) id(dst []byte, v bson.RawValue) ([]byte, error) { return bsonjson.AppendKey(dst, v) }

func (w *rowWriter) text(dst []byte, v bson.RawValue) ([]byte, error) {
	dst, replaced, ok := bsonjson.AppendText(dst, v)
	if !ok {
		return nil, errNotText
	}
	w.replaced += replaced
	return dst, nil
}

func (w *rowWriter) jsonb(dst []byte, v bson.RawValue) ([]byte, error) {
	dst, replaced, err := bsonjson.AppendJSONB(append(dst, jsonbVersion), v, w.mode, &w.overflow)
	w.replaced += replaced
	return dst, err
}

func (*rowWriter) boolean(dst []byte, v bson.RawValue) ([]byte, error) {
	if v.Type == bson.TypeBoolean {
		return append(dst, v.Value[0]), nil
	}
	if isString(v) {
		switch string(bsonjson.StringBytes(v)) {
		case "true":
			return append(dst, 1), nil
		case "false":
			return append(dst, 0), nil
		}
	}
	return nil, errNotBoolean
}

func (*rowWriter) bytea(dst []byte, v bson.RawValue) ([]byte, error) {
	switch v.Type {
	case bson.TypeBinary:
		return append(dst, bsonjson.BinaryData(v.Value)...), nil
	case bson.TypeObjectID:
		return append(dst, v.Value...), nil
	}
	return nil, errNotBinary
}

func (*rowWriter) uuid(dst []byte, v bson.RawValue) ([]byte, error) {
	if bsonjson.IsUUID(v) {
		return append(dst, bsonjson.BinaryData(v.Value)...), nil
	}
	const hyphenatedSize = 36 // package uuid also reads other forms, which have other lengths
	if isString(v) && len(bsonjson.StringBytes(v)) == hyphenatedSize {
		if id, err := uuid.ParseBytes(bsonjson.StringBytes(v)); err == nil {
			return append(dst, id[:]...), nil
		}
	}
	return nil, errNotUUID
}

// scanner reads numbers and times from a string. It remembers a failure, so that callers need only check done at the
// end.
type scanner struct {
	rest   []byte
	failed bool
}

func (s *scanner) done() bool { return !s.failed && len(s.rest) == 0 }

// accept consumes and returns the next byte if it is one of chars, and otherwise returns 0.
func (s *scanner) accept(chars string) byte {
	if len(s.rest) == 0 || strings.IndexByte(chars, s.rest[0]) < 0 {
		return 0
	}
	c := s.rest[0]
	s.rest = s.rest[1:]
	return c
}

// expect consumes the next byte, and fails unless it is one of chars.
func (s *scanner) expect(chars string) { s.failed = s.accept(chars) == 0 || s.failed }

// digits reads one or more decimal digits.
func (s *scanner) digits() []byte {
	n := bsonjson.CountDigits(s.rest)
	digits := s.rest[:n]
	s.rest, s.failed = s.rest[n:], s.failed || n == 0
	return digits
}

// number reads between fewest and most digits, whose value must be below limit.
func (s *scanner) number(fewest, most, limit int) (value int) {
	n := min(most, bsonjson.CountDigits(s.rest))
	for _, c := range s.rest[:n] {
		value = value*10 + int(c-'0')
	}
	s.rest, s.failed = s.rest[n:], s.failed || n < fewest || value >= limit
	return value
}

// day reads a calendar date, and returns its start in seconds since postgresEpoch.
func (s *scanner) day() int64 {
	var year int
	switch s.accept("+-") {
	case '+':
		year = s.number(6, 9, 1e9)
	case '-':
		year = -s.number(6, 9, 1e9)
	default:
		year = s.number(4, 4, 1e4)
	}
	s.expect("-")
	month := time.Month(s.number(2, 2, 13))
	s.expect("-")
	t := time.Date(year, month, s.number(2, 2, 32), 0, 0, 0, 0, time.UTC)
	s.failed = s.failed || t.Month() != month // time.Date turns February 30 into a day in March
	return t.Unix() - postgresEpoch
}
