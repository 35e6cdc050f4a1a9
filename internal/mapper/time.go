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

	// Postgres counts from 2000-01-01. These days are counted so too.
	postgresEpoch   = 946684800  // in Unix seconds
	firstDay        = -2451545   // 4714-11-24 BC
	timestampEndDay = 106751983  // 294277-01-01
	dateEndDay      = 2145031949 // 5874898-01-01
)

var (
	errNoTime          = errors.New("it is neither a date nor an ISO 8601 string such as 2026-01-02T03:04:05Z")
	errNoDate          = errors.New("it is neither a date nor an ISO 8601 string such as 2026-01-02")
	errNoZone          = errors.New("it has no time zone, such as Z or +01:00")
	errTooFine   error = roundable{errors.New("it is finer than a microsecond")}
	errTimeOfDay       = errors.New("it is not midnight in UTC, so its time would be lost")
)

// moment is a time as a value gave it.
type moment struct {
	seconds    int64 // since postgresEpoch, on the clock of its zone
	micros     int64
	finer      bool // it has digits beyond micros
	nearerNext bool // they are half a microsecond or more
	zoned      bool
	offset     int64 // of the zone, in seconds
}

func (w *writer) timestamptz(dst []byte, v bson.RawValue) ([]byte, error) {
	m, ok := momentOf(v)
	if m.nearerNext {
		m.micros++
		m.seconds, m.micros = m.seconds+m.micros/1e6, m.micros%1e6
	}
	switch seconds := m.seconds - m.offset; {
	case !ok:
		return nil, errNoTime
	case !m.zoned:
		return nil, errNoZone
	case m.finer && !w.round:
		return nil, errTooFine
	case seconds < firstDay*secondsPerDay || seconds >= timestampEndDay*secondsPerDay:
		return nil, errRange
	default:
		return binary.BigEndian.AppendUint64(dst, uint64(seconds*1e6+m.micros)), nil
	}
}

func (*writer) date(dst []byte, v bson.RawValue) ([]byte, error) {
	m, ok := momentOf(v)
	switch day := m.seconds / secondsPerDay; {
	case !ok:
		return nil, errNoDate
	case m.seconds%secondsPerDay != 0 || m.micros != 0 || m.finer || m.offset != 0:
		return nil, errTimeOfDay
	case day < firstDay || day >= dateEndDay:
		return nil, errRange
	default:
		return binary.BigEndian.AppendUint32(dst, uint32(day)), nil
	}
}

func momentOf(v bson.RawValue) (moment, bool) {
	switch {
	case v.Type == bson.TypeDateTime:
		t := time.UnixMilli(v.DateTime())
		return moment{seconds: t.Unix() - postgresEpoch, micros: int64(t.Nanosecond() / 1e3), zoned: true}, true
	case isString(v):
		return parseMoment(bsonjson.StringBytes(v))
	}
	return moment{}, false
}

// parseMoment reads ISO 8601's extended format: a date, then perhaps a time, then perhaps a zone.
// Package time has no layout for signed years, and drops digits that it cannot hold.
func parseMoment(text []byte) (m moment, ok bool) {
	s := scanner{rest: text}
	m.seconds = s.day()
	if s.take("Tt ") == 0 {
		return m, s.done()
	}
	hour := s.number(2, 2, 24)
	s.need(":")
	m.seconds += int64(hour*60+s.number(2, 2, 60)) * 60
	if s.take(":") != 0 {
		m.seconds += int64(s.number(2, 2, 60))
		if s.take(".,") != 0 {
			digits := bytes.TrimRight(s.digits(), "0")
			for i := range microDigits {
				m.micros = m.micros*10 + int64(digitAt(digits, i))
			}
			m.finer, m.nearerNext = len(digits) > microDigits, digitAt(digits, microDigits) >= 5
		}
	}
	sign := s.take("Zz+-")
	m.zoned = sign != 0
	if sign == '+' || sign == '-' {
		m.offset = int64(s.number(2, 2, 24)) * 3600
		if s.take(":") != 0 || len(s.rest) > 0 {
			m.offset += int64(s.number(2, 2, 60)) * 60
		}
		if sign == '-' {
			m.offset = -m.offset
		}
	}
	return m, s.done()
}

// day reads a calendar date, and returns its start in seconds since postgresEpoch.
func (s *scanner) day() int64 {
	var year int
	switch s.take("+-") {
	case '+':
		year = s.number(6, 9, 1e9)
	case '-':
		year = -s.number(6, 9, 1e9)
	default:
		year = s.number(4, 4, 1e4)
	}
	s.need("-")
	month := time.Month(s.number(2, 2, 13))
	s.need("-")
	t := time.Date(year, month, s.number(2, 2, 32), 0, 0, 0, 0, time.UTC)
	s.failed = s.failed || t.Month() != month // time.Date takes February 30 for a day in March
	return t.Unix() - postgresEpoch
}
