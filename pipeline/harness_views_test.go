package pipeline_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// viewStore adds views to the simulated sink. Each lists the versions that the target mirror holds. A Mapping that begins
// with "divide" fails while one of those ends in 0, the Mapping "refused" cannot be kept, and "over NAME" reads that view.
type viewStore struct {
	*harness

	mu   sync.Mutex
	kept map[string]keptView
	// computed lists each try to compute a view, as in "fill total: A B", and takes is how long one takes.
	computed []string
	takes    time.Duration
	obstacle string
	findings map[pipeline.Walk]pipeline.Findings
	// failsHalfway makes a view reject the changes of a batch that ends with the document E.
	failsHalfway bool
}

type keptView struct {
	pipeline.View
	rows      string
	refreshed time.Time
}

func newViewStore(s *harness) *viewStore {
	return &viewStore{harness: s, kept: map[string]keptView{}, findings: map[pipeline.Walk]pipeline.Findings{}}
}

func (v *viewStore) locked(f func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	f()
}

func (v *viewStore) mirrorRows() string { return strings.Join(v.Holds("mirror"), " ") }

func (v *viewStore) view(name string) (view keptView) {
	v.locked(func() { view = v.kept[name] })
	return view
}

func (v *viewStore) tries() (tries []string) {
	v.locked(func() { tries = slices.Clone(v.computed) })
	return tries
}

func (v *viewStore) compute(ctx context.Context, how string, view pipeline.View) (keptView, error) {
	rows := v.mirrorRows()
	var takes time.Duration
	v.locked(func() { v.computed, takes = append(v.computed, how+" "+view.Name+": "+rows), v.takes })
	for ; takes > 0; takes -= time.Second {
		heartbeat.From(ctx).Beat()
		if err := sleep.For(ctx, time.Second); err != nil {
			return keptView{}, err
		}
	}
	if strings.HasPrefix(view.Mapping, "divide") && strings.Contains(rows, "0") {
		return keptView{}, pipeline.Permanent(errors.New("the view " + view.Name + " has a division by zero"))
	}
	return keptView{view, rows, time.Now()}, nil
}

// operation is Run or an operator's function, with the arguments that differ between tests.
type operation func(context.Context, pipeline.Source, pipeline.Sink) error

func running(options ...pipeline.Option) operation {
	return func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
		return pipeline.Run(ctx, sim.Stream, source, sink, append(options, sim.Quiet)...)
	}
}

func awaiting(options ...pipeline.Option) operation {
	return func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
		return pipeline.Wait(ctx, sim.Stream, source, sink, append(options, sim.Quiet)...)
	}
}

func rebuilding(names ...string) operation {
	return func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
		_, err := pipeline.Rebuild(ctx, sim.Stream, source, sink, names, sim.Quiet)
		return err
	}
}

// begin starts a process that has the mirror and the views.
func (v *viewStore) begin(name string, do operation, views ...pipeline.View) *sim.Process {
	return v.Process(name, mirror).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
		tables, _ := sink.(tableSink)
		return do(ctx, source, &viewSink{tables, v, views})
	})
}

func (v *viewStore) do(do operation, views ...pipeline.View) error {
	v.t.Helper()
	return v.result(v.begin("command", do, views...))
}

type tableSink interface {
	pipeline.Sink
	pipeline.Fitter
	pipeline.Mailbox
	pipeline.Parker
	pipeline.Verifier
}

type viewSink struct {
	tableSink
	store *viewStore
	views []pipeline.View
}

func (s *viewSink) Views() []pipeline.View { return s.views }

func (s *viewSink) find(name string) (pipeline.View, bool) {
	i := slices.IndexFunc(s.views, func(v pipeline.View) bool { return v.Name == name })
	if i < 0 {
		return pipeline.View{}, false
	}
	return s.views[i], true
}

func readsOf(view pipeline.View) []string {
	if input, ok := strings.CutPrefix(view.Mapping, "over "); ok {
		return []string{input}
	}
	return []string{"mirror"}
}

func (s *viewSink) Fit(ctx context.Context, target string, alter bool) (pipeline.Shape, error) {
	view, isView := s.find(target)
	switch {
	case !isView:
		return s.tableSink.Fit(ctx, target, alter)
	case view.Mapping == "refused":
		return pipeline.Shape{}, &recovery.Fault{Cause: recovery.Misconfigured, Err: errors.New("it has a limit")}
	}
	return pipeline.Shape{Reads: readsOf(view), OneLane: !view.Full}, nil
}

func (s *viewSink) Inspect(context.Context, string, map[string]string) (map[string]pipeline.Destination, error) {
	return map[string]pipeline.Destination{}, nil
}

func (s *viewSink) Findings(ctx context.Context, stream string, walk pipeline.Walk) (found pipeline.Findings, ended bool, err error) {
	if _, isView := s.find(walk.Target); !isView {
		return s.tableSink.Findings(ctx, stream, walk)
	}
	s.store.locked(func() { found, ended = s.store.findings[walk] })
	return found, ended, nil
}

func (s *viewSink) ViewStates(context.Context) (map[string]pipeline.ViewState, error) {
	states, rows := map[string]pipeline.ViewState{}, s.store.mirrorRows()
	s.store.locked(func() {
		for name, v := range s.store.kept {
			states[name] = pipeline.ViewState{
				Mapping: v.Mapping, Version: v.Version, Full: v.Full, Reads: readsOf(v.View), Behind: v.Full && v.rows != rows, Refreshed: v.refreshed,
			}
		}
	})
	return states, nil
}

func (s *viewSink) RefreshView(ctx context.Context, name string, interval time.Duration) error {
	old := s.store.view(name)
	if old.rows == s.store.mirrorRows() || time.Since(old.refreshed) < interval {
		return nil
	}
	view, err := s.store.compute(ctx, "refresh", old.View)
	if err == nil {
		s.store.locked(func() { s.store.kept[name] = view })
	}
	return err
}

func (s *viewSink) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	lease, err := s.tableSink.Acquire(ctx, bid)
	if err != nil {
		return nil, err
	}
	return viewLease{lease, s}, nil
}

type viewLease struct {
	pipeline.Lease
	sink *viewSink
}

func (l viewLease) Begin(ctx context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	attempt, row, err := l.Lease.Begin(ctx, lane)
	tables, _ := attempt.(tableAttempt)
	return &viewAttempt{tableAttempt: tables, sink: l.sink, store: l.sink.store, onCommit: func() {}}, row, err
}

type tableAttempt interface {
	pipeline.Attempt
	pipeline.Unparker
	pipeline.Walker
}

type viewAttempt struct {
	tableAttempt
	sink     *viewSink
	store    *viewStore
	onCommit func()
}

func (a *viewAttempt) Project(ctx context.Context, events []pipeline.Event) error {
	err := a.tableAttempt.Project(ctx, events)
	if last := len(events) - 1; err == nil && a.store.failsHalfway && events[last].Key == "E" {
		return &recovery.Fault{Cause: recovery.BadEvent, Event: events[last].Position, Err: errors.New("a view has a division by zero")}
	}
	return err
}

func (a *viewAttempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	err := a.tableAttempt.Commit(ctx, lane)
	if err == nil {
		a.store.locked(a.onCommit)
	}
	return err
}

func (a *viewAttempt) FillView(ctx context.Context, name string, force bool) (obstacle string, err error) {
	wanted, _ := a.sink.find(name)
	a.store.locked(func() { obstacle = a.store.obstacle })
	if old := a.store.view(name); obstacle != "" || (!force && old.Mapping == wanted.Mapping && old.Full == wanted.Full) {
		return obstacle, nil
	}
	view, err := a.store.compute(ctx, "fill", wanted)
	a.onCommit = func() { a.store.kept[name] = view }
	return "", err
}

func (a *viewAttempt) CompareView(ctx context.Context, walk pipeline.Walk) error {
	_, err := a.store.compute(ctx, string(walk.Mode), a.store.view(walk.Target).View)
	a.onCommit = func() { a.store.findings[walk] = pipeline.Findings{Target: walk.Target} }
	return err
}

func (a *viewAttempt) StopView(_ context.Context, name string) error {
	a.onCommit = func() { delete(a.store.kept, name) }
	return nil
}
