package monitor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/monitor/internal/history"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// await runs on fake time.
func await(t *testing.T, m *Monitor, role role, state pipeline.State, cause string) reading {
	t.Helper()
	for began := time.Now(); ; {
		time.Sleep(time.Second)
		synctest.Wait()
		if err := shows(t, m, role, state, cause); err == nil {
			return read(t, m, "/history")[0]
		} else if time.Since(began) > time.Minute {
			t.Fatalf("it is not %s and %s %s: %v", role, state, cause, err)
		}
	}
}

func wantMetric(t *testing.T, m *Monitor, want float64, name string, labels ...string) {
	t.Helper()
	if got, found := metric(m, name, labels...); !found || got != want {
		t.Errorf("%s%s = %v (served: %t), want %v", name, labels, got, found, want)
	}
}

func wantNoMetric(t *testing.T, m *Monitor, name string) {
	t.Helper()
	if got, found := metric(m, name); found {
		t.Errorf("%s is served, as %v", name, got)
	}
}

func TestHolderAndStandbyThroughABlockAnOutageAndAHandover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, a, b := sim.New(t), New(), New()
		if code, _ := get(a, "/readyz"); code != http.StatusServiceUnavailable {
			t.Errorf("with no stream /readyz is %d", code)
		}
		var observed atomic.Bool
		first := w.Run("a", a.Option(), pipeline.WithObserver(func(pipeline.Status) { observed.Store(true) }))
		await(t, a, roleHolder, pipeline.StateRunning, "")
		w.Run("b", b.Option())
		w.Write("E", "F")
		await(t, b, roleStandby, pipeline.StateRunning, "")
		wantMetric(t, a, 2, "tidemark_events_total", "outcome=applied")
		wantMetric(t, a, 1, "tidemark_attempt_duration_seconds_count")
		wantNoMetric(t, a, "tidemark_oplog_headroom_seconds")
		wantNoMetric(t, b, "tidemark_lag_seconds")

		claim, _ := w.Hold(0, "backend 42")
		w.Write("G")
		time.Sleep(7 * time.Second) // after 15 seconds the holder would give way
		await(t, a, roleHolder, pipeline.StateBlocked, "busy")
		if s := await(t, b, roleStandby, pipeline.StateBlocked, "busy"); s.Applied != 2 || !strings.Contains(s.Runbook, "backend 42") {
			t.Errorf("the standby shows %+v", s)
		}
		claim.Rollback()
		await(t, a, roleHolder, pipeline.StateRunning, "")
		if busy := value(a, "tidemark_busy_seconds_total"); busy < 7 || busy > 13 {
			t.Errorf("it was busy for %v s", busy)
		}

		w.Outage(8 * time.Second)
		if s := await(t, a, roleHolder, pipeline.StateRecovering, "sink-"); s.Applied != 3 {
			t.Errorf("with the sink down it shows %+v", s)
		}
		await(t, b, roleAcquiring, pipeline.StateRecovering, "sink-")
		time.Sleep(20 * time.Second)
		first.Stop()
		await(t, b, roleHolder, pipeline.StateRunning, "")
		wantMetric(t, b, 1, "tidemark_leases_taken_total")
		if _, body := get(a, "/metrics"); strings.Contains(body, "tidemark_") || !observed.Load() {
			t.Errorf("the observer was called: %t; after the stop there is:\n%s", observed.Load(), body)
		}
	})
}

func TestCopyingStreamIsReadyAndShowsItsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, m := sim.NewWithDocuments(t), New()
		for i := range 20 {
			w.Write(fmt.Sprint("D", i))
		}
		time.Sleep(time.Second)
		w.Process("a", sim.Mirror("m")).Run(m.Option(), pipeline.WithCopyRate(2))
		time.Sleep(3 * time.Second)
		await(t, m, roleHolder, pipeline.StateCopying, "")
		wantMetric(t, m, 20, "tidemark_copy_estimated_documents", "target=m", "mode=copy")
		if done := value(m, "tidemark_copy_done_documents"); done < 1 || done > 19 {
			t.Errorf("%v documents are done", done)
		}
		await(t, m, roleHolder, pipeline.StateRunning, "")
		wantMetric(t, m, 20, "tidemark_events_total", "outcome=copied")
	})
}

func TestNothingOfADocumentIsServed(t *testing.T) {
	const secret = "4111-1111"
	synctest.Test(t, func(t *testing.T) {
		w, m, standby := sim.New(t), New(), New()
		wantNoSecret := func() {
			t.Helper()
			for _, path := range []string{"/status", "/history", "/metrics", "/readyz"} {
				for _, m := range []*Monitor{m, standby} {
					if _, body := get(m, path); strings.Contains(body, secret) {
						t.Errorf("%s: %s", path, body)
					}
				}
			}
			if !strings.Contains(w.Status().Runbook, secret) {
				t.Errorf("the sink's runbook should have the value: %s", w.Status().Runbook)
			}
		}
		w.Script(func(call sim.Call) sim.Behavior {
			if call.Op == sim.Project {
				return sim.Behavior{Err: &pgconn.PgError{Code: "P0001", Message: "no card " + secret}}
			}
			return sim.Behavior{}
		})
		w.Run("a", m.Option())
		await(t, m, roleHolder, pipeline.StateRunning, "")
		second := w.Run("b", standby.Option())
		w.Write("E")
		await(t, m, roleHolder, pipeline.StateRecovering, "projector-failed")
		if s := await(t, standby, roleStandby, pipeline.StateRecovering, "projector-failed"); !strings.Contains(s.Runbook, "SQLSTATE P0001") {
			t.Errorf("the runbook lacks the code: %s", s.Runbook)
		}
		wantNoSecret()
		if value(m, "tidemark_events_total", "outcome=rolled_back") < 1 || value(m, "tidemark_reopens_total", "cause=projector-failed") < 1 {
			t.Error("the failures were not counted")
		}

		second.Stop()
		w.Script(func(sim.Call) sim.Behavior { return sim.Behavior{} })
		w.Transact(sim.Change{Name: "F", Key: secret, Bad: true})
		await(t, m, roleEnded, pipeline.StateHalted, "bad-event")
		wantNoSecret()

		gaps := []checkpoint.Gap{{Cause: "bad-event", Effect: "The document " + secret + " is left out"}}
		fake(t, m, hooks.Probe[pipeline.Status]{Stream: "other", Read: stored(pipeline.Status{Gaps: gaps})})
		time.Sleep(time.Second)
		wantNoSecret()
		wantMetric(t, m, 1, "tidemark_gaps", "stream=other")
	})
}

func stored(status pipeline.Status) func(context.Context) (pipeline.Status, error) {
	return func(context.Context) (pipeline.Status, error) { return status, nil }
}

func running(mark time.Time) pipeline.Status {
	at := checkpoint.NewTime(uint32(mark.Unix()), 1)
	return pipeline.Status{
		State: pipeline.StateRunning, Owner: "web-1/4242", Lanes: 1, Mark: checkpoint.Checkpoint{Time: at, Position: checkpoint.Position{}.Next()},
	}
}

func TestHeadroomShrinksUnderAHaltAndGoesWhenItCannotBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, status := New(), running(time.Now())
		var down atomic.Bool
		var asked atomic.Int32
		attached := fake(t, m, hooks.Probe[pipeline.Status]{Stream: "s", Read: stored(status), Oldest: func(ctx context.Context) (checkpoint.Time, error) {
			asked.Add(1)
			if down.Load() {
				<-ctx.Done()
				return 0, ctx.Err()
			}
			return checkpoint.NewTime(uint32(time.Now().Add(-time.Hour).Unix()), 1), nil
		}})
		attached.Holding(status)
		synctest.Wait()
		wantMetric(t, m, 3600, "tidemark_oplog_headroom_seconds")
		attached.Ended(hooks.Failure{Cause: recovery.Invalidated, Message: "Dropped"}, true)
		scrape := func(seconds int) {
			for range seconds {
				time.Sleep(time.Second)
				get(m, "/status")
				synctest.Wait()
			}
		}
		scrape(65)
		wantMetric(t, m, 3540, "tidemark_oplog_headroom_seconds")
		wantMetric(t, m, 65, "tidemark_lag_seconds")
		if asked.Load() != 3 {
			t.Errorf("the source was asked %d times", asked.Load())
		}
		down.Store(true)
		scrape(130)
		wantNoMetric(t, m, "tidemark_oplog_headroom_seconds")
	})
}

func TestStreamsComeAndGoAndMemoryIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, status := New(), running(time.Now())
		want := func(code int, names string) {
			t.Helper()
			time.Sleep(time.Second)
			var got []string
			for _, s := range read(t, m, "/status") {
				got = append(got, s.Name)
			}
			ready, _ := get(m, "/readyz")
			if scraped, _ := get(m, "/metrics"); strings.Join(got, " ") != names || ready != code || scraped != http.StatusOK {
				t.Errorf("there are %q with %d and %d, want %q with %d", got, ready, scraped, names, code)
			}
		}
		family := fake(t, m, hooks.Probe[pipeline.Status]{Stream: "log"})
		want(http.StatusServiceUnavailable, "log")
		family.Standby("")
		want(http.StatusOK, "")

		assigned, revoke := context.WithCancel(t.Context())
		m.attach(assigned, hooks.Probe[pipeline.Status]{Stream: "log/0", Partition: true, Read: stored(status)}).Ended(hooks.Failure{Cause: recovery.BadEvent}, true)
		attached := fake(t, m, hooks.Probe[pipeline.Status]{Stream: "log/1", Read: stored(status)})
		attached.Holding(status)
		down := func(context.Context) (pipeline.Status, error) { return pipeline.Status{}, errors.New("down") }
		fake(t, m, hooks.Probe[pipeline.Status]{Stream: "log/1", Read: down}).Standby("x")
		want(http.StatusServiceUnavailable, "log/0 log/1 log/1#2")
		revoke()
		want(http.StatusOK, "log/1 log/1#2")

		for range 400 {
			time.Sleep(time.Minute)
			status.Applied += 600
			attached.Reopened(hooks.Failure{Cause: recovery.SourceFailed})
			attached.Holding(status)
		}
		if s := read(t, m, "/history")[0]; len(s.Points) != history.MaxPoints || s.Points[0][2] != 10 || len(s.Recoveries) != history.MaxEpisodes {
			t.Errorf("there are %d points, from %v, and %d recoveries", len(s.Points), s.Points[0], len(s.Recoveries))
		}
	})
}

func TestRoutesAreReadOnlyAndWorkUnderAPrefix(t *testing.T) {
	for _, prefix := range []string{"/ops", "/ops/"} {
		h := http.StripPrefix(prefix, New())
		for _, path := range []string{"", "metrics", "healthz", "status", "history"} {
			for method, want := range map[string]int{"GET": 200, "HEAD": 200, "POST": 405, "PUT": 405, "DELETE": 405} {
				w := httptest.NewRecorder()
				h.ServeHTTP(w, httptest.NewRequest(method, "/ops/"+path, nil))
				if w.Code != want {
					t.Errorf("%s /%s: %d", method, path, w.Code)
				}
			}
		}
		if code, _ := get(h, "/ops/debug/pprof"); code != http.StatusNotFound {
			t.Errorf("an unknown path: %d", code)
		}
	}
}
