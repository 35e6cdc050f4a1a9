package mapper

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

const (
	secondsPerDay = 24 * 60 * 60
	microDigits   = 6

	// Postgres counts time from 2000-01-01, and so do the day numbers below.
	postgresEpoch   = 946684800  // in Unix seconds
	firstDay        = -2451545   // 4714-11-24 BC
	timestampEndDay = 106751983  // 294277-01-01
	dateEndDay      = 2145031949 // 5874898-01-01
)

var (
	errNotTime         = errors.New("it is neither a date nor an ISO 8601 string such as 2026-01-02T03:04:05Z")
	errNotDate         = errors.New("it is neither a date nor an ISO 8601 string such as 2026-01-02")
	errNoZone          = errors.New("it has no time zone, such as Z or +01:00")
	errTooFine   error = roundableError{errors.New("it is finer than a microsecond")}
	errTimeOfDay       = errors.New("it is not midnight in UTC, so its time would be lost")
)

// parsedTime is a time that was read from a BSON date or from a string.
type parsedTime struct {
	seconds     int64 // since postgresEpoch, in the value's own time zone
	micros      int64
	belowMicros bool // whether it has digits beyond microseconds
	roundsUp    bool // whether those digits are half a microsecond or more
	hasZone     bool
	offset      int64 // the time zone's offset, in seconds
}

func (w *rowWriter) timestamptz(dst []byte, v bson.RawValue) ([]byte, error) {
	t, ok := timeOf(v)
	if t.roundsUp {
		t.micros++
		t.seconds, t.micros = t.seconds+t.micros/1e6, t.micros%1e6
	}
	switch seconds := t.seconds - t.offset; {
	case !ok:
		return nil, errNotTime
	case !t.hasZone:
		return nil, errNoZone
	case t.belowMicros && !w.round:
		return nil, errTooFine
	case seconds < firstDay*secondsPerDay || seconds >= timestampEndDay*secondsPerDay:
		return nil, errRange
	default:
		return binary.BigEndian.AppendUint64(dst, uint64(seconds*1e6+t.micros)), nil
	}
}

func (*rowWriter) date(dst []byte, v bson.RawValue) ([]byte, error) {
	t, ok := timeOf(v)
	switch day := t.seconds / secondsPerDay; {
	case !ok:
		return nil, errNotDate
	case t.seconds%secondsPerDay != 0 || t.micros != 0 || t.belowMicros || t.offset != 0:
		return nil, errTimeOfDay
	case day < firstDay || day >= dateEndDay:
		return nil, errRange
	default:
		return binary.BigEndian.AppendUint32(dst, uint32(day)), nil
	}
}

func timeOf(v bson.RawValue) (parsedTime, bool) {
	switch {
	case v.Type == bson.TypeDateTime:
		utc := time.UnixMilli(v.DateTime())
		return parsedTime{seconds: utc.Unix() - postgresEpoch, micros: int64(utc.Nanosecond() / 1e3), hasZone: true}, true
	case isString(v):
		return parseTime(bsonjson.StringBytes(v))
	}
	return parsedTime{}, false
}

// parseTime reads ISO 8601's extended format: a date, an optional time, and an optional time zone. It does not use
// package time, which has no layout for signed years and silently drops digits that it cannot hold.
func parseTime(text []byte) (t parsedTime, ok bool) {
	s := scanner{rest: text}
	t.seconds = s.day()
	if s.accept("Tt ") == 0 {
		return t, s.done()
	}
	hour := s.number(2, 2, 24)
	s.expect(":")
	t.seconds += int64(hour*60+s.number(2, 2, 60)) * 60
	if s.accept(":") != 0 {
		t.seconds += int64(s.number(2, 2, 60))
		if s.accept(".,") != 0 {
			digits := bytes.TrimRight(s.digits(), "0")
			for i := range microDigits {
				t.micros = t.micros*10 + int64(digitAt(digits, i))
			}
			t.belowMicros, t.roundsUp = len(digits) > microDigits, digitAt(digits, microDigits) >= 5
		}
	}
	sign := s.accept("Zz+-")
	t.hasZone = sign != 0
	if sign == '+' || sign == '-' {
		t.offset = int64(s.number(2, 2, 24)) * 3600
		if s.accept(":") != 0 || len(s.rest) > 0 {
			t.offset += int64(s.number(2, 2, 60)) * 60
		}
		if sign == '-' {
			t.offset = -t.offset
		}
	}
	return t, s.done()
}
