package recovery

import (
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// Opening is what a source is about to send in order to open a cursor. The source reads it back
// from the request that it built, and does not copy it from the Intent.
type Opening struct {
	Method Method
	// Token is set for ResumeAfter and StartAfter, and Time for StartAt.
	Token string
	Time  checkpoint.Time
	// DropThrough is the position up to which the reader discards what the cursor gives.
	DropThrough checkpoint.Position
	Source      string
	Fingerprint string
}

// Check returns a Fault unless the opening goes on from exactly the mark of the stored ledger.
// The caller must read that ledger again for this check. The reading that the intent was made
// from would agree with any mistake in the intent.
func Check(opening Opening, stored checkpoint.Ledger) error {
	if err := mismatch(opening, stored.Mark()); err != nil {
		return &Fault{Cause: ResumeRejected, Err: fmt.Errorf("refused to open the source with %s: %w", opening.Method, err)}
	}
	return nil
}

func mismatch(o Opening, mark checkpoint.Checkpoint) error {
	switch {
	case mark.Position.IsZero():
		return errors.New("no checkpoint is stored")
	case o.Source != mark.Source:
		return fmt.Errorf("the source is %s, and the checkpoint comes from %s", o.Source, mark.Source)
	case o.DropThrough != mark.Position:
		return fmt.Errorf("it would go on after %s, and the stored position is %s", o.DropThrough, mark.Position)
	}
	switch o.Method {
	case StartAt:
		if o.Time != mark.Time {
			return fmt.Errorf("it would start at %s, and the stored time is %s", o.Time, mark.Time)
		}
	case ResumeAfter, StartAfter:
		switch {
		case o.Token == "" || o.Token != mark.Token:
			return errors.New("its token is not the stored one")
		case o.Fingerprint != mark.Fingerprint:
			return errors.New("the scope or filter has changed since the token was stored")
		case mark.Invalidated && o.Method != StartAfter:
			return errors.New("the stored token is that of an invalidate event, which needs startAfter")
		}
	default:
		return errors.New("the method is unknown")
	}
	return nil
}
