package recovery

import (
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// Method is a way to open a source.
type Method string

// The methods.
const (
	// ResumeAfter goes on after a token.
	ResumeAfter Method = "resumeAfter"
	// StartAfter goes on after a token that ended its cursor.
	StartAfter Method = "startAfter"
	// StartAt starts at a time, and drops the events up to a position. It works under any
	// filter, whereas a token fails once the filter no longer matches its event.
	StartAt Method = "startAtOperationTime"
)

// Facts are what a source reports about itself just before it is opened.
type Facts struct {
	// Source identifies the deployment. It equals the checkpoint's if that came from this one.
	Source string
	// Fingerprint identifies the scope and filter with which it would now be opened.
	Fingerprint string
	// Head is a position that a reader reaches once it has delivered all that is committed now.
	Head checkpoint.Position
}

// Intent is how a source is to be opened.
type Intent struct {
	Method Method
	From   checkpoint.Checkpoint
}

// Resume returns the intent that goes on from the mark. Its error is a Fault that halts.
func Resume(mark checkpoint.Checkpoint, facts Facts) (Intent, error) {
	intent := Intent{Method: ResumeAfter, From: mark}
	switch {
	case facts.Source != mark.Source:
		return Intent{}, &Fault{Cause: SourceChanged, Err: fmt.Errorf(
			"the checkpoint comes from another cluster (%s) than the one connected (%s)", mark.Source, facts.Source)}
	case mark.Token == "", facts.Fingerprint != mark.Fingerprint:
		intent.Method = StartAt
	case mark.Invalidated:
		intent.Method = StartAfter
	}
	return intent, nil
}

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
