package mapper

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Limit describes an existing column that holds less than its mapped type, such as numeric(10, 2), and in which
// Postgres would silently round or truncate a value. The zero Limit means that there is no such limit.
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
	// LimitSecondDigits is the precision of timestamptz(p) or timestamp(p).
	LimitSecondDigits
	// LimitCharacters is the length of varchar(n). Postgres drops spaces beyond it, and rejects other characters.
	LimitCharacters
	// LimitPadded is char(n), which cannot tell spaces at a value's end from its own padding. Size is n, or 0 if
	// the type has no length.
	LimitPadded
	// LimitBytes is the size of the types name and "char", which truncate longer values.
	LimitBytes
)

// limits holds the non-zero Limits of a Mapping.
type limits struct {
	origins []Limit   // the limits of the origin column in each table
	ids     []Limit   // the limits of id and of each parent_id
	columns []*Limit  // indexed by column.number
	levels  [][]Limit // for each child, the limits of the key columns of its levels
}

// SetLimits sets the limits of the existing tables, given a Limit for each column of each of Tables. From then on, a
// value that Postgres would change is an error, unless its column has Round. SetLimits may be called concurrently with
// AppendRows.
func (m *Mapping) SetLimits(tables [][]Limit) {
	found := &limits{columns: make([]*Limit, m.columnCount)}
	for i, t := range m.compiledTables() {
		if origin := tables[i][0]; m.origin != "" && origin.Kind != 0 {
			found.origins = append(found.origins, origin)
		}
		if id := tables[i][m.IDColumns()-1]; id.Kind != 0 {
			found.ids = append(found.ids, id)
		}
		keys := len(tables[i]) - len(t.columns)
		if i > 0 {
			found.levels = append(found.levels, tables[i][m.IDColumns():m.IDColumns()+len(t.levels)])
		}
		for j, c := range t.columns {
			if limit := tables[i][keys+j]; limit.Kind != 0 {
				found.columns[c.number] = &limit
			}
		}
	}
	m.limits.Store(found)
}

// roundableError marks a conversion error that Column.Round would prevent.
type roundableError struct{ error }

// apply checks a value against the limit. value has the type t and Postgres's binary format, and was converted from
// the BSON value from. apply returns the bytes to write, which may be a prefix of value if round is set. It lets
// Postgres round numbers and times, because Postgres rounds them in the same way when it compares them.
func (l *Limit) apply(value []byte, t mapping.Type, from bson.RawValue, round bool) ([]byte, error) {
	switch l.Kind {
	case LimitDecimals:
		isDecimal := t == mapping.TypeNumeric || t == mapping.TypeSmallint || t == mapping.TypeInteger || t == mapping.TypeBigint
		if !round && isDecimal && lastDigitExponent(value, t, from) < -l.Size {
			return nil, roundableError{l.rejection("round it")}
		}
	case LimitSecondDigits:
		isTime := t == mapping.TypeTimestamptz || t == mapping.TypeTimestamp
		if !round && isTime && trailingZeros(int64(binary.BigEndian.Uint64(value))) < microDigits-l.Size {
			return nil, roundableError{l.rejection("round it")}
		}
	case LimitCharacters, LimitPadded:
		if t != mapping.TypeText && t != mapping.TypeID {
			break
		}
		kept := l.withoutLostSpaces(value)
		if l.Size > 0 && len(kept) > l.Size && utf8.RuneCount(kept) > l.Size {
			return nil, fmt.Errorf("it is too long for the column's type in the table, %s", l.Declared)
		}
		if len(kept) < len(value) && !round {
			return nil, roundableError{l.rejection("drop spaces from its end")}
		}
		return kept, nil
	case LimitBytes:
		if len(value) > l.Size {
			return nil, l.rejection("cut it")
		}
	}
	return value, nil
}

func (l *Limit) rejection(effect string) error {
	return fmt.Errorf("the column's type in the table is %s, which would %s", l.Declared, effect)
}

// withoutLostSpaces returns text without the trailing spaces that the column would drop. Text that is too long even
// without them is still too long.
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

// lastDigitExponent returns the power of ten of a number's last non-zero digit.
func lastDigitExponent(value []byte, t mapping.Type, from bson.RawValue) int {
	switch t {
	case mapping.TypeSmallint:
		return trailingZeros(int64(int16(binary.BigEndian.Uint16(value))))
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
