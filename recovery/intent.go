package recovery

import (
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
