package monitor

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestReloadsAndRemovedStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, halt := New(), hooks.Failure{Cause: recovery.BadEvent}
		want := func(path, text string, served bool) {
			t.Helper()
			time.Sleep(time.Second)
			if _, body := get(m, path); strings.Contains(body, text) != served {
				t.Errorf("want %q in %s to be %t:\n%s", text, path, served, body)
			}
		}
		m.Reloaded(errors.New("shop.yaml:3: unknown key"))
		want("/status", `"reload_error": "shop.yaml:3: unknown key"`, true)
		want("/metrics", "tidemark_config_last_reload_successful 0", true)
		m.Reloaded(nil)
		want("/status", "reload_error", false)
		want("/metrics", "tidemark_config_last_reload_successful 1", true)

		fake(t, m, hooks.Probe[pipeline.Status]{Stream: "a/b/0", Partition: true, Read: stored(pipeline.Status{})}).Ended(halt, true)
		fake(t, m, hooks.Probe[pipeline.Status]{Stream: "a/bc", Read: stored(pipeline.Status{})}).Ended(halt, true)
		m.ReportFailure("a/b", errors.New("no such host"))
		m.ReportFailure("a/b", errors.New("still no such host"))
		want("/status", "still no such host", true)
		want("/readyz", "a/b is stopped", true)
		m.Remove("a/b")
		time.Sleep(time.Second)
		if left := read(t, m, "/status"); len(left) != 1 || left[0].Name != "a/bc" {
			t.Errorf("after the removal there are %+v", left)
		}
		want("/metrics", `stream="a/b/0"`, false)
	})
}

func TestExitWaitsOnlyForAnOpenPageThatLacksAHalt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, status := New(), running(time.Now())
		want := func(wait bool) {
			t.Helper()
			began := time.Now() // this clock is fake
			m.AwaitPages(t.Context())
			if waited := time.Since(began); (waited > pagePollInterval) != wait {
				t.Errorf("it waited for %s", waited)
			}
		}
		attached := fake(t, m, hooks.Probe[pipeline.Status]{Stream: "s", Read: stored(status)})
		attached.Holding(status)
		get(m, "/history?wait")
		want(false)
		attached.Ended(hooks.Failure{Cause: recovery.BadEvent}, true)
		want(true)
		time.Sleep(time.Minute)
		want(false)
	})
}

func TestPausedStreamIsReadyAndAHaltFollowsTheLedger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, status := New(), running(time.Now())
		attached := fake(t, m, hooks.Probe[pipeline.Status]{Stream: "s", Read: stored(status)})
		want := func(state string, ready int) {
			t.Helper()
			time.Sleep(time.Second)
			wantMetric(t, m, 1, "tidemark_state", "state="+state)
			if code, body := get(m, "/readyz"); code != ready {
				t.Errorf("while it is %s, /readyz is %d %s", state, code, body)
			}
		}
		waiting := status
		waiting.State, waiting.Owner, waiting.Lag = pipeline.StatePaused, "", time.Minute
		attached.Waiting(waiting)
		want("paused", http.StatusOK)
		wantMetric(t, m, 60, "tidemark_lag_seconds")
		waiting.State, waiting.Cause = pipeline.StateHalted, recovery.BadEvent
		attached.Waiting(waiting)
		want("halted", http.StatusServiceUnavailable)
		attached.Standby(status.Owner)
		want("standby", http.StatusOK)
	})
}

func TestSinkIsReadOnlyWhileSomebodyAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, own, inSink := New(), running(time.Now()), running(time.Now())
		own.Targets = []pipeline.TargetStatus{{Name: "orders", Applied: 7, Copied: 2}}
		inSink.Targets = []pipeline.TargetStatus{{Name: "old", Parked: 1}, {Name: "orders", Applied: 5, Parked: 3}}
		var reads atomic.Int64
		attached := fake(t, m, hooks.Probe[pipeline.Status]{Stream: "s", Read: func(context.Context) (pipeline.Status, error) {
			reads.Add(1)
			return inSink, nil
		}})
		hold := func() {
			for range 100 {
				attached.Holding(own)
				get(m, "/readyz")
				time.Sleep(3 * time.Second)
			}
		}
		hold()
		if reads.Load() != 0 {
			t.Errorf("the sink was read %d times for nobody", reads.Load())
		}
		wantMetric(t, m, 3, "tidemark_target_parked_events", "target=orders")
		wantMetric(t, m, 1, "tidemark_target_parked_events", "target=old")
		wantMetric(t, m, 7, "tidemark_target_applied_total", "target=orders")
		wantMetric(t, m, 2, "tidemark_target_copied_total", "target=orders")
		hold()
		before := reads.Load()
		hold()
		if reads.Load() != before {
			t.Error("the sink is still read long after the last request")
		}
	})
}
