package sleep

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestBackOffIsCappedAndNeverGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retry, waits := NewBackOff(), map[time.Duration]bool{}
		var wait time.Duration
		for began := time.Now(); time.Since(began) < 24*time.Hour; time.Sleep(wait) {
			wait = retry.NextBackOff()
			if wait <= 0 || wait > 8*time.Second {
				t.Fatalf("after %s the wait is %s", time.Since(began), wait)
			}
			waits[wait] = true
		}
		if wait < 2*time.Second || len(waits) < 1000 {
			t.Errorf("the waits should grow, with jitter: the last is %s, and %d differ", wait, len(waits))
		}
		retry.Reset()
		if retry.NextBackOff() > 100*time.Millisecond {
			t.Error("the first wait after a reset is long")
		}
	})
}
