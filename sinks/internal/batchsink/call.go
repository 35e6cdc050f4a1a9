package batchsink

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// call is one call of Write. It has a goroutine of its own, so that it can be abandoned if it ignores its context.
type call struct {
	stream, description string
	began               time.Time
	done                chan struct{}
	err                 error // set before done is closed
}

func (c *call) run(write func() error) {
	defer close(c.done)
	defer func() {
		if value := recover(); value != nil {
			c.err = fmt.Errorf("the call panicked at %s: %v", panicSite(), value)
		}
	}()
	c.err = errors.New("the call ended its goroutine") // This remains if write calls runtime.Goexit.
	c.err = write()
}

// panicSite returns the file and line that panicked. It must be called directly by the deferred function.
func panicSite() string {
	for skip := 2; ; skip++ {
		pc, file, line, ok := runtime.Caller(skip)
		if !ok || !strings.HasPrefix(runtime.FuncForPC(pc).Name(), "runtime.") {
			return fmt.Sprintf("%s:%d", file, line)
		}
	}
}

func (c *call) returned() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// failedCallError is the error of a call that has returned, so that another may follow it at once.
type failedCallError struct{ error }

func (e failedCallError) Unwrap() error { return e.error }

// call calls Write and waits for at most the timeout. Meanwhile it commits the earlier events when that is due. After an
// error, any of the items may have been written.
func (w *writer[T]) call(ctx context.Context, items []T) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	s := w.lease.sink
	ctx, cancel := context.WithTimeoutCause(ctx, s.config.Timeout, fmt.Errorf("the call has not returned in %s", s.config.Timeout))
	defer cancel()
	c := &call{stream: w.lease.bid.Stream, description: s.config.Describe(items), began: time.Now(), done: make(chan struct{})}
	go c.run(func() error { return s.config.Write(ctx, items) })

	for ctx.Err() == nil && !c.returned() {
		select {
		case <-c.done:
		case <-ctx.Done():
		case <-w.commitDue:
			if err := w.commitDone(); err != nil {
				s.abandoned.add(c)
				return err
			}
		}
	}
	var err error
	switch {
	case !c.returned():
		s.abandoned.add(c)
	case c.err == nil:
		return nil
	default:
		err = failedCallError{c.err}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx) // A timeout is never a bad event, even if Write marks its error as permanent.
	}
	if bad := decoding.AsBadEvent(err); bad != nil {
		return &recovery.Fault{Cause: recovery.BadEvent, Err: fmt.Errorf("%s: %w", c.description, bad.Err)}
	}
	return &recovery.Fault{Cause: recovery.SinkFailed, Err: fmt.Errorf("%s: %w", c.description, err), Remedy: s.config.Remedy}
}

// abandonedCalls holds the calls that outlasted their context. It belongs to the sink, since they outlast leases too.
type abandonedCalls struct {
	mu    sync.Mutex
	calls []*call
}

func (a *abandonedCalls) add(c *call) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls = append(a.calls, c)
}

// busy returns a *dedup.BusyError while an abandoned call of the stream is still running. If the stream went on, that
// call's items could arrive after newer ones, and each retry could leak another goroutine.
func (a *abandonedCalls) busy(stream string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls = slices.DeleteFunc(a.calls, (*call).returned)
	for _, c := range a.calls {
		if c.stream == stream {
			return &dedup.BusyError{Holder: fmt.Sprintf("this process's call to %s at %s, which has not returned (a restart ends it)",
				c.description, c.began.UTC().Format(time.RFC3339))}
		}
	}
	return nil
}
