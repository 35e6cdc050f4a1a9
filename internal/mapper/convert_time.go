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

	maxSecondsDigits = 15 // A number of seconds with more digits is beyond dateEndDay.
)

var (
	errNotTime         = errors.New("only a date, a string, a number, an ObjectId or a BSON timestamp can be read as a time")
	errNotISO          = errors.New("it is not a valid ISO 8601 string such as 2026-01-02 or 2026-01-02T03:04:05Z; format on the column gives another layout")
	errNoUnit          = errors.New("a number does not say what it counts; unit on the column does, as s, ms, us or ns since 1970")
	errNumeral         = errors.New("a number in a string could be a count since 1970 or a date; unit or format on the column says which")
	errNoZone          = errors.New("it has no time zone, such as Z or +01:00; zone on the column says which one is meant")
	errTimeOfDay       = errors.New("it is not midnight in UTC, so its day depends on the time zone; zone on the column says which one is meant")
	errNotFinite       = errors.New("it is not a finite number")
	errTooFine   error = roundableError{errors.New("it is finer than a microsecond")}
)

// parsedTime is a time that was read from a value.
type parsedTime struct {
	seconds     int64 // since postgresEpoch, in the value's own time zone
	micros      int64
	belowMicros bool // whether it has digits beyond microseconds
	roundsUp    bool // whether those digits are half a microsecond or more
	hasZone     bool
	offset      int64 // the time zone's offset, in seconds
}

func unixTime(seconds int64) parsedTime {
	return parsedTime{seconds: seconds - postgresEpoch, hasZone: true}
}

// setFraction sets the part below a second from decimal digits, of which digits[point] is the first after the point.
// point may be out of range, and digits must not end with a zero.
func (t *parsedTime) setFraction(digits []byte, point int) {
	t.micros = 0
	for i := range microDigits {
		t.micros = t.micros*10 + int64(digitAt(digits, point+i))
	}
	t.belowMicros = len(digits) > max(point+microDigits, 0)
	t.roundsUp = digitAt(digits, point+microDigits) >= 5
}

// addMicros adds a number of microseconds that is less than a second either way.
func (t *parsedTime) addMicros(n int64) {
	t.micros += n
	carry := floorDivide(t.micros, 1e6)
	t.seconds, t.micros = t.seconds+carry, t.micros-carry*1e6
}

func (t *parsedTime) isMidnight() bool {
	return t.seconds%secondsPerDay == 0 && t.micros == 0 && !t.belowMicros
}

// moveToUTC gives the time as it is in UTC. A time without a zone of its own is taken to be in the given one.
func (t *parsedTime) moveToUTC(zone *time.Location) (err error) {
	if !t.hasZone {
		if zone == nil {
			return errNoZone
		}
		t.offset, err = offsetOfLocalTime(zone, t.seconds)
	}
	t.seconds, t.offset, t.hasZone = t.seconds-t.offset, 0, true
	return err
}

func floorDivide(n, by int64) int64 {
	if n%by < 0 {
		return n/by - 1
	}
	return n / by
}

func (w *rowWriter) timestamptz(dst []byte, v bson.RawValue) ([]byte, error) {
	t, err := w.instantOf(v, w.conversion.zone)
	if err != nil {
		return nil, err
	}
	return appendTimestamp(dst, t)
}

func (w *rowWriter) timestamp(dst []byte, v bson.RawValue) ([]byte, error) {
	zone := w.conversion.zone
	if zone == nil {
		zone = time.UTC
	}
	t, err := w.instantOf(v, zone)
	if err != nil {
		return nil, err
	}
	t.seconds += offsetAt(zone, t.seconds)
	return appendTimestamp(dst, t)
}

func appendTimestamp(dst []byte, t parsedTime) ([]byte, error) {
	if t.seconds < firstDay*secondsPerDay || t.seconds >= timestampEndDay*secondsPerDay {
		return nil, errRange
	}
	return binary.BigEndian.AppendUint64(dst, uint64(t.seconds*1e6+t.micros)), nil
}

// instantOf reads a value as a time in UTC, in whole microseconds. zone, which may be nil, is for a string without one.
func (w *rowWriter) instantOf(v bson.RawValue, zone *time.Location) (parsedTime, error) {
	t, err := w.timeOf(v)
	if err == nil {
		err = t.moveToUTC(zone)
	}
	if err == nil && t.belowMicros && !w.conversion.round {
		err = errTooFine
	}
	if t.roundsUp {
		t.addMicros(1)
	}
	return t, err
}

func (w *rowWriter) date(dst []byte, v bson.RawValue) ([]byte, error) {
	t, err := w.timeOf(v)
	switch zone := w.conversion.zone; {
	case err != nil:
		return nil, err
	case t.isMidnight() && !t.hasZone: // This names a day, even in a zone that skips that day's midnight.
	case zone != nil:
		err = t.moveToUTC(zone)
		t.seconds += offsetAt(zone, t.seconds)
	case !t.isMidnight() || t.offset != 0:
		err = errTimeOfDay
	}
	if err != nil {
		return nil, err
	}
	day := floorDivide(t.seconds, secondsPerDay)
	if day < firstDay || day >= dateEndDay {
		return nil, errRange
	}
	return binary.BigEndian.AppendUint32(dst, uint32(day)), nil
}

func (w *rowWriter) timeOf(v bson.RawValue) (parsedTime, error) {
	switch v.Type {
	case bson.TypeDateTime:
		utc := time.UnixMilli(v.DateTime())
		t := unixTime(utc.Unix())
		t.micros = int64(utc.Nanosecond() / 1e3)
		return t, nil
	case bson.TypeObjectID:
		return unixTime(int64(binary.BigEndian.Uint32(v.Value))), nil
	case bson.TypeTimestamp:
		seconds, _ := v.Timestamp() // The other part only orders the operations of one second.
		return unixTime(int64(seconds)), nil
	case bson.TypeString, bson.TypeSymbol:
		return w.timeOfString(bsonjson.StringBytes(v))
	}
	n, isNumber := bsonjson.NumberOf(w.digits[:], v, bsonjson.Shortest)
	switch {
	case !isNumber:
		return parsedTime{}, errNotTime
	case w.conversion.unit == "":
		return parsedTime{}, errNoUnit
	}
	return timeSince1970(n, unitDigits(w.conversion.unit))
}

func (w *rowWriter) timeOfString(text []byte) (parsedTime, error) {
	if layout := w.conversion.layout; layout != nil {
		return layout.parse(text) // A layout is the only one that applies, or 2026-01-02 could be read in two ways.
	}
	t, isISO := parseTime(text)
	if isISO {
		return t, nil
	}
	n, err := parseNumber(w.digits[:], text)
	switch {
	case err != nil:
		return t, errNotISO
	case w.conversion.unit == "":
		return t, errNumeral
	}
	return timeSince1970(n, unitDigits(w.conversion.unit))
}

// timeSince1970 reads a count of units, of which ten to the power of unitDigits make a second. It works on the decimal
// digits, so that nothing is lost to floating point.
func timeSince1970(n bsonjson.Number, unitDigits int) (parsedTime, error) {
	digits, point := bytes.TrimRight(n.Digits, "0"), len(n.Digits)+n.Exponent-unitDigits
	switch {
	case n.NaN || n.Infinite:
		return parsedTime{}, errNotFinite
	case len(digits) == 0:
		return unixTime(0), nil
	case point > maxSecondsDigits:
		return parsedTime{}, errRange
	}
	var seconds int64
	for i := range point {
		seconds = seconds*10 + int64(digitAt(digits, i))
	}
	t := unixTime(seconds)
	t.setFraction(digits, point)
	if !n.Negative {
		return t, nil
	}
	// A parsedTime's fraction counts forwards, also before 1970.
	before := unixTime(-seconds)
	before.addMicros(-t.micros)
	if t.belowMicros {
		isHalf := len(digits) == point+microDigits+1 && digits[len(digits)-1] == '5'
		before.addMicros(-1)
		before.belowMicros, before.roundsUp = true, isHalf || !t.roundsUp
	}
	return before, nil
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
			t.setFraction(bytes.TrimRight(s.digits(), "0"), 0)
		}
	}
	t.offset, t.hasZone = s.offset()
	return t, s.done()
}
