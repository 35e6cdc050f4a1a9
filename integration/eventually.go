package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

const (
	// waitLimit bounds Eventually and the waits on a Process.
	waitLimit    = time.Minute
	waitInterval = 20 * time.Millisecond
	// faultLimit bounds one fault, which may have to start a server.
	faultLimit = 3 * time.Minute
	// cleanupLimit bounds each step of cleaning up that talks to a server.
	cleanupLimit = 10 * time.Second
)

// Eventually calls check until it returns nil. After a minute it fails the test
// with what was awaited and the last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	if err := eventually(ctx, what, check); err != nil {
		t.Fatal(err)
	}
}

func eventually(ctx context.Context, what string, check func() error) error {
	for {
		err := check()
		if err == nil {
			return nil
		}
		if sleep.For(ctx, waitInterval) != nil {
			return fmt.Errorf("gave up waiting for %s: %w", what, err)
		}
	}
}

// must runs one step of the kit and fails the test if it fails. It does not use
// the test's context, which has ended by the time that a cleanup injects a fault.
func must(t testing.TB, what string, step func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), faultLimit)
	defer cancel()
	if err := step(ctx); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// cleanUp runs step when the test ends, and fails the test if it fails.
func cleanUp(t testing.TB, what string, step func(context.Context) error) {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), cleanupLimit)
		defer cancel()
		if err := step(ctx); err != nil {
			t.Errorf("%s: %v", what, err)
		}
	})
}

// until reports whether done came true before ctx ended.
func until(ctx context.Context, done func() bool) bool {
	for ; ctx.Err() == nil; _ = sleep.For(ctx, waitInterval) {
		if done() {
			return true
		}
	}
	return false
}

// closed is the condition that ch is closed.
func closed(ch <-chan struct{}) func() bool {
	return func() bool {
		select {
		case <-ch:
			return true
		default:
			return false
		}
	}
}
