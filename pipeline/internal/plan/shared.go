package plan

import (
	"bytes"
	"sync/atomic"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// A start looks at the same plan a dozen times, and decoding that of hundreds of targets takes milliseconds.

type decoded struct {
	encoded []byte
	plan    *Plan
}

var lastShared atomic.Pointer[decoded]

// DecodeShared is Decode for a caller that only reads the plan. Other callers may get the same one, so it must change nothing in it.
func DecodeShared(ledger checkpoint.Ledger) (*Plan, error) {
	if len(ledger) == 0 {
		return Decode(ledger)
	}
	if last := lastShared.Load(); last != nil && bytes.Equal(last.encoded, ledger[0].Plan) {
		return last.plan, nil
	}
	p, err := Decode(ledger)
	if err == nil {
		lastShared.Store(&decoded{bytes.Clone(ledger[0].Plan), p})
	}
	return p, err
}

// Shared is DecodeShared for a ledger that Decode has accepted before.
func Shared(ledger checkpoint.Ledger) *Plan {
	p, _ := DecodeShared(ledger)
	return p
}
