package mapper

import "strings"

// scanner reads numbers and times from a string. It remembers a failure, so callers look once, with done.
type scanner struct {
	rest   []byte
	failed bool
}

func (s *scanner) done() bool { return !s.failed && len(s.rest) == 0 }

// take reads the next byte if it is one of these, and otherwise returns 0.
func (s *scanner) take(these string) byte {
	if len(s.rest) == 0 || strings.IndexByte(these, s.rest[0]) < 0 {
		return 0
	}
	c := s.rest[0]
	s.rest = s.rest[1:]
	return c
}

// need is take for a byte that must be there.
func (s *scanner) need(these string) { s.failed = s.take(these) == 0 || s.failed }

// digits reads one or more.
func (s *scanner) digits() []byte {
	n := 0
	for n < len(s.rest) && isDigit(s.rest[n]) {
		n++
	}
	digits := s.rest[:n]
	s.rest, s.failed = s.rest[n:], s.failed || n == 0
	return digits
}

// number reads from fewest to most digits, whose value must be below limit.
func (s *scanner) number(fewest, most, limit int) (value int) {
	n := 0
	for ; n < min(most, len(s.rest)) && isDigit(s.rest[n]); n++ {
		value = value*10 + int(s.rest[n]-'0')
	}
	s.rest, s.failed = s.rest[n:], s.failed || n < fewest || value >= limit
	return value
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
