package server

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

func TestGrowingTimeoutLetsASlowRequestSucceedAndThenShrinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var timeout GrowingTimeout
		want := func(needs, takes time.Duration) {
			t.Helper()
			began := time.Now()
			err := timeout.Run(t.Context(), func(ctx context.Context) error { return sleep.For(ctx, needs) })
			if took := time.Since(began); took != takes || (err == nil) != (takes == needs) {
				t.Fatalf("a request that needs %s returned %v after %s, want after %s", needs, err, took, takes)
			}
		}
		const fast, slow = time.Second, 40 * time.Second
		want(slow, 15*time.Second)
		want(fast, fast) // a request that comes before the slow one each time
		want(slow, 25*time.Second)
		want(slow, slow)
		timeout.Progressed()
		want(slow, slow)
		timeout.Progressed()
		want(fast, fast)
		timeout.Progressed()
		want(time.Hour, 15*time.Second)
	})
}

func TestAskingAgainGetsPastSilentConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		got, err := askUntilAnswered(t.Context(), func(ctx context.Context) (int32, error) {
			n := calls.Add(1)
			if n <= 3 {
				return 0, sleep.For(ctx, time.Hour)
			}
			return n, nil
		})
		if got != 4 || err != nil {
			t.Errorf("got %d, %v", got, err)
		}
	})
}
