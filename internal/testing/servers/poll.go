package servers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

const (
	pollInterval = 20 * time.Millisecond
	// pollLimit ends a wait whose context has no deadline. It is generous
	// because a loaded CI machine can take many times the usual second or two.
	pollLimit = 2 * time.Minute
)

// permanentError ends a poll early.
type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// poll calls try until it succeeds. On a timeout it reports the last failure
// that was not itself caused by the timeout.
func poll(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, pollLimit)
	defer cancel()
	var last error
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if _, permanent := errors.AsType[permanentError](err); permanent {
			return fmt.Errorf("wait for %s: %w", what, err)
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if sleep.For(ctx, pollInterval) != nil {
			return fmt.Errorf("wait for %s: %w; last failure: %w", what, context.Cause(ctx), last)
		}
	}
}
