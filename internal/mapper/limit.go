package mapper

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Limit says how an existing column holds less than its mapped type, where Postgres would change a value and
// not refuse it. The zero Limit changes nothing.
type Limit struct {
	Kind LimitKind
	Size int
	// Declared is the column's type as Postgres writes it, for messages.
	Declared string
}

// LimitKind says what a Limit's Size counts.
type LimitKind int

// The kinds of limit.
const (
	// LimitDecimals is the scale of numeric(p, s), which may be negative.
	LimitDecimals LimitKind = iota + 1
	// LimitSecondDigits is the precision of timestamptz(p).
	LimitSecondDigits
	// LimitCharacters is the length of varchar(n). Postgres cuts spaces beyond it, and refuses anything else.
	LimitCharacters
	// LimitPadded is char(n), which cannot tell spaces at a value's end from its own padding. It has no Size.
	LimitPadded
	// LimitBytes is the size of name and of "char", which cut whatever is beyond it.
	LimitBytes
)

// limits are a Mapping's. Only a Limit that is not zero has an entry.
type limits struct {
	ids     []Limit  // of id and of each parent_id
	columns []*Limit // by column.number
}

// SetLimits says what the existing tables hold: a Limit for each column of each of Tables. From then on, a value that
// its column would change is refused, unless the column has Round. It may be called while rows are being made.
func (m *Mapping) SetLimits(tables [][]Limit) {
	found := &limits{columns: make([]*Limit, m.columnCount)}
	limited := false
	for i, t := range m.plans() {
		if id := tables[i][0]; id.Kind != 0 {
			found.ids, limited = append(found.ids, id), true
		}
		keys := len(tables[i]) - len(t.columns)
		for j, c := range t.columns {
			if limit := tables[i][keys+j]; limit.Kind != 0 {
				found.columns[c.number], limited = &limit, true
			}
		}
	}
	if !limited {
		found = nil
	}
	m.limits.Store(found)
}

// roundable is the reason for a refusal that Column.Round would lift.
type roundable struct{ error }

// withRoundAdvice adds the way on to the reason why a column refused a value.
func withRoundAdvice(reason error) error {
	if _, ok := errors.AsType[roundable](reason); ok {
		return fmt.Errorf("%w; round: true on the column allows rounding", reason)
	}
	return reason
}

// fit is given a value of type t in Postgres's binary form, and the BSON that it was made from. It returns the value
// to write, which with round may be a shorter part of the same bytes. Postgres does the rounding of numbers and
// times, and does the same when it compares them.
func (l *Limit) fit(value []byte, t mapping.Type, from bson.RawValue, round bool) ([]byte, error) {
	switch l.Kind {
	case LimitDecimals:
		if !round && (t == mapping.TypeNumeric || t == mapping.TypeInteger || t == mapping.TypeBigint) && lastDigit(value, t, from) < -l.Size {
			return nil, l.rounds()
		}
	case LimitSecondDigits:
		if !round && t == mapping.TypeTimestamptz && trailingZeros(int64(binary.BigEndian.Uint64(value))) < microDigits-l.Size {
			return nil, l.rounds()
		}
	case LimitCharacters, LimitPadded:
		if t != mapping.TypeText && t != mapping.TypeID {
			break
		}
		kept := l.withoutLostSpaces(value)
		if len(kept) < len(value) && !round {
			return nil, roundable{fmt.Errorf("the table has it as %s, which would drop spaces from its end", l.Declared)}
		}
		return kept, nil
	case LimitBytes:
		if len(value) > l.Size {
			return nil, fmt.Errorf("the table has it as %s, which would cut it", l.Declared)
		}
	}
	return value, nil
}

func (l *Limit) rounds() error {
	return roundable{fmt.Errorf("the table has it as %s, which would round it", l.Declared)}
}

// withoutLostSpaces returns text as the column would keep it. What is too long even so is left for Postgres to refuse.
func (l *Limit) withoutLostSpaces(text []byte) []byte {
	trimmed := bytes.TrimRight(text, " ")
	if l.Kind == LimitPadded || len(trimmed) == len(text) {
		return trimmed
	}
	room := l.Size - utf8.RuneCount(trimmed)
	if room < 0 {
		return text
	}
	return text[:min(len(text), len(trimmed)+room)]
}

// lastDigit returns the power of ten of a number's last digit that is not zero.
func lastDigit(value []byte, t mapping.Type, from bson.RawValue) int {
	switch t {
	case mapping.TypeInteger:
		return trailingZeros(int64(int32(binary.BigEndian.Uint32(value))))
	case mapping.TypeBigint:
		return trailingZeros(int64(binary.BigEndian.Uint64(value)))
	}
	var buf [64]byte
	n, _ := numberOf(buf[:], from) // the column's conversion has checked it
	digits := bytes.TrimRight(n.Digits, "0")
	if len(digits) == 0 {
		return maxExponent
	}
	return n.Exponent + len(n.Digits) - len(digits)
}

func trailingZeros(n int64) (count int) {
	if n == 0 {
		return maxExponent
	}
	for ; n%10 == 0; n /= 10 {
		count++
	}
	return count
}
