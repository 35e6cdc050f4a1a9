package pipeline_test

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	defaultLease = 10 * time.Second
	waitLimit    = 2 * time.Minute // of fake time
)

var (
	errBoom        = errors.New("boom")
	continueOnDrop = pipeline.WithPolicy(recovery.Policy{OnInvalidate: recovery.Continue})
)

// harness is a simulated World with assertions. The World checks the invariants by itself at every step, and synctest
// fails a test that leaks a goroutine. All times in these tests are fake.
type harness struct {
	*sim.World
	t *testing.T

	mu    sync.Mutex
	rules []*rule
}

// rule decides the outcome of the calls of one op.
type rule struct {
	op   sim.Op
	fate func(sim.Call) sim.Behavior
	left int // how many more calls it applies to; negative means all
}

// simulate runs a test against a simulated source and sink, in fake time.
func simulate(t *testing.T, test func(*harness)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &harness{World: sim.New(t), t: t}
		s.AddMailbox()
		s.Script(s.fate)
		test(s)
	})
}

func (s *harness) fate(call sim.Call) sim.Behavior {
	s.mu.Lock()
	i := slices.IndexFunc(s.rules, func(r *rule) bool { return r.op == call.Op && r.left != 0 })
	if i < 0 {
		s.mu.Unlock()
		return sim.Behavior{}
	}
	r := s.rules[i]
	r.left--
	s.mu.Unlock()
	return r.fate(call)
}

func (s *harness) add(r *rule) (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = append(s.rules, r)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		r.left = 0
	}
}

// on lets f decide the outcome of every call of op, until restore is called. Earlier rules take precedence.
func (s *harness) on(op sim.Op, f func(sim.Call) sim.Behavior) (restore func()) {
	return s.add(&rule{op: op, fate: f, left: -1})
}

func (s *harness) always(op sim.Op, fate sim.Behavior) (restore func()) {
	return s.on(op, func(sim.Call) sim.Behavior { return fate })
}

// next decides the outcome of the next call of op.
func (s *harness) next(op sim.Op, fate sim.Behavior) {
	s.add(&rule{op: op, fate: func(sim.Call) sim.Behavior { return fate }, left: 1})
}

// count counts the calls of op that no earlier rule handles.
func (s *harness) count(op sim.Op) *atomic.Int64 {
	n := new(atomic.Int64)
	s.on(op, func(sim.Call) sim.Behavior { n.Add(1); return sim.Behavior{} })
	return n
}

// start runs a process and waits until it reports running.
func (s *harness) start(name string, options ...pipeline.Option) *sim.Process {
	s.t.Helper()
	p := s.Run(name, options...)
	s.until(name+" runs", func() bool {
		status := s.Status()
		return status.State == pipeline.StateRunning && status.Owner == name
	})
	return p
}

func (s *harness) stop(p *sim.Process) {
	s.t.Helper()
	p.Stop()
	if err := s.result(p); err != nil {
		s.t.Fatalf("Run after a stop: %v", err)
	}
}

func (s *harness) result(p *sim.Process) error {
	s.t.Helper()
	s.until("Run returns", func() bool { return ended(p) })
	return p.Wait()
}

func ended(p *sim.Process) bool {
	select {
	case <-p.Done():
		return true
	default:
		return false
	}
}

// until waits for a condition, and returns how long that took.
func (s *harness) until(what string, holds func() bool) time.Duration {
	s.t.Helper()
	began := time.Now()
	for synctest.Wait(); !holds(); synctest.Wait() {
		if s.t.Failed() || time.Since(began) > waitLimit {
			s.t.Fatalf("gave up waiting until %s: applied %v, status %+v", what, s.Applied(), s.Status())
		}
		time.Sleep(10 * time.Millisecond)
	}
	return time.Since(began)
}

// during checks the condition throughout d.
func (s *harness) during(d time.Duration, what string, holds func() bool) {
	s.t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(max(time.Millisecond, d/1000)) {
		synctest.Wait()
		if !holds() {
			s.t.Fatalf("expected that %s: applied %v, status %+v", what, s.Applied(), s.Status())
		}
	}
}

// wantApplied waits for the mark to pass the last name, and compares all effects, in order.
func (s *harness) wantApplied(names ...string) {
	s.t.Helper()
	last := names[len(names)-1]
	s.until("the mark passes "+last, func() bool { return s.Passed(last) })
	equal(s.t, "the effects", s.Applied(), names)
}

func (s *harness) wantState(state pipeline.State, cause recovery.Cause) pipeline.Status {
	s.t.Helper()
	s.until("the stream is "+string(state)+" "+string(cause), func() bool {
		status := s.Status()
		return status.State == state && status.Cause == cause
	})
	return s.Status()
}

// wantHalt waits for Run to halt, and checks that the halt is stored.
func (s *harness) wantHalt(p *sim.Process, cause recovery.Cause) (runbook string) {
	s.t.Helper()
	err := s.result(p)
	fault, ok := errors.AsType[*recovery.Fault](err)
	if !errors.Is(err, pipeline.ErrHalted) || !ok || fault.Cause != cause {
		s.t.Fatalf("Run = %v, want a halt for %s", err, cause)
	}
	if status := s.Status(); status.State != pipeline.StateHalted || status.Runbook != fault.Error() || status.Owner != "" {
		s.t.Fatalf("status after the halt = %+v", status)
	}
	return fault.Error()
}

func (s *harness) hold(lane int) *sim.Holder {
	s.t.Helper()
	holder, ok := s.Hold(lane, "backend 42")
	if !ok {
		s.t.Fatalf("lane %d cannot be held", lane)
	}
	return holder
}

func (s *harness) untilBusy() {
	s.t.Helper()
	s.until("a claim is BUSY", func() bool { return len(s.Status().Busy) > 0 })
}

func (s *harness) untilOpens(n int) {
	s.t.Helper()
	s.until("the source is opened again", func() bool { return len(s.Opens()) >= n })
}

func (s *harness) skip(confirm pipeline.Confirm) error {
	p := s.Process("operator")
	return pipeline.Skip(s.t.Context(), sim.Stream, p.Source(), p.Sink(), confirm, sim.Quiet)
}

func (s *harness) seek(to time.Time, confirm pipeline.Confirm) error {
	p := s.Process("operator")
	return pipeline.Seek(s.t.Context(), sim.Stream, p.Source(), p.Sink(), to, confirm, sim.Quiet)
}

func (s *harness) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func confirmAll(pipeline.Status, checkpoint.Gap) error { return nil }

// inLane returns a change that belongs to the given one of two lanes.
func inLane(lane int, name string) sim.Change { return sim.Change{Name: name, Key: sim.KeyIn(lane, 2)} }

func equal[T comparable](t *testing.T, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s = %v, want %v", what, got, want)
	}
}
