package mapper

import (
	"bytes"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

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

// offset reads a time zone if one follows: Z, or a sign with hours and perhaps minutes. It returns its offset in seconds.
func (s *scanner) offset() (seconds int64, found bool) {
	sign := s.accept("Zz+-")
	if sign != '+' && sign != '-' {
		return 0, sign != 0
	}
	seconds = int64(s.number(2, 2, 24)) * 3600
	if s.accept(":") != 0 || bsonjson.CountDigits(s.rest) > 0 {
		seconds += int64(s.number(2, 2, 60)) * 60
	}
	if sign == '-' {
		seconds = -seconds
	}
	return seconds, true
}

// literal consumes text, and fails unless exactly that comes next.
func (s *scanner) literal(text []byte) {
	rest, found := bytes.CutPrefix(s.rest, text)
	s.rest, s.failed = rest, s.failed || !found
}

// name reads one of names, in any letter case, and returns its index.
func (s *scanner) name(names []string) int {
	for i, name := range names {
		if len(name) <= len(s.rest) && strings.EqualFold(name, string(s.rest[:len(name)])) {
			s.rest = s.rest[len(name):]
			return i
		}
	}
	s.failed = true
	return 0
}
