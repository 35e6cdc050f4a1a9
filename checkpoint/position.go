package checkpoint

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

// Position is a place in a stream. Positions are totally ordered, can be compared with ==,
// and do not depend on any client's clock. The zero Position is before all others.
type Position struct {
	generation uint64 // raised when an operator moves the stream, so that positions still rise after a move back
	order      string // bytes that sort as the source orders its events
	step       uint64 // tells apart checkpoints at one place in the source
}

// At returns the position in p's generation of the place that the source calls order.
// A source's orders must sort, as bytes, in the order in which it delivers events.
func (p Position) At(order []byte) Position {
	return Position{generation: p.generation, order: string(order)}
}

// Next returns a position after p and before any later place in the source. It lets a
// source store a new checkpoint without having read further.
func (p Position) Next() Position {
	p.step++
	return p
}

// WithoutGeneration returns p as it would be if the stream had never been moved. Such positions of one source can be
// compared across moves and across streams.
func (p Position) WithoutGeneration() Position {
	p.generation = 0
	return p
}

// Compare returns -1, 0 or 1 as p is before, at or after q.
func (p Position) Compare(q Position) int {
	return cmp.Or(
		cmp.Compare(p.generation, q.generation),
		strings.Compare(p.order, q.order),
		cmp.Compare(p.step, q.step),
	)
}

// After reports whether p is later than q.
func (p Position) After(q Position) bool { return p.Compare(q) > 0 }

// IsZero reports whether p is the zero Position.
func (p Position) IsZero() bool { return p == Position{} }

// String returns GENERATION:ORDER:STEP, with the order in hex.
func (p Position) String() string { return fmt.Sprintf("%d:%X:%d", p.generation, p.order, p.step) }

// MarshalText returns the form of String.
func (p Position) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the form of String.
func (p *Position) UnmarshalText(text []byte) error {
	if parts := strings.Split(string(text), ":"); len(parts) == 3 {
		generation, errGeneration := strconv.ParseUint(parts[0], 10, 64)
		order, errOrder := hex.DecodeString(parts[1])
		step, errStep := strconv.ParseUint(parts[2], 10, 64)
		if errGeneration == nil && errOrder == nil && errStep == nil {
			*p = Position{generation: generation, order: string(order), step: step}
			return nil
		}
	}
	return fmt.Errorf("position %q is not GENERATION:HEX:STEP", text)
}
