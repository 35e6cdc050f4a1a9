package mapper

import "strings"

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
	n := 0
	for n < len(s.rest) && isDigit(s.rest[n]) {
		n++
	}
	digits := s.rest[:n]
	s.rest, s.failed = s.rest[n:], s.failed || n == 0
	return digits
}

// number reads between fewest and most digits, whose value must be below limit.
func (s *scanner) number(fewest, most, limit int) (value int) {
	n := 0
	for ; n < min(most, len(s.rest)) && isDigit(s.rest[n]); n++ {
		value = value*10 + int(s.rest[n]-'0')
	}
	s.rest, s.failed = s.rest[n:], s.failed || n < fewest || value >= limit
	return value
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
