package pipeline_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var (
	sums, mirror, topic = sim.Sums("sums"), sim.Mirror("mirror"), sim.Topic("topic")

	rebuildPolicy = pipeline.WithPolicy(recovery.Policy{OnMappingChange: recovery.Rebuild, OnHistoryLost: recovery.Rebuild, OnInvalidate: recovery.Rebuild})
	parkPolicy    = pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park})
)

// simulateWithDocuments is simulate with a source that can be copied. It starts with the documents A, B, C and D, whose
// keys are their names.
func simulateWithDocuments(t *testing.T, test func(*harness)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &harness{World: sim.NewWithDocuments(t), t: t}
		s.Script(s.fate)
		s.Write("A", "B", "C", "D")
		test(s)
	})
}

func mapped(t sim.Target, mapping string, version int) sim.Target {
	t.Mapping, t.Version = mapping, version
	return t
}

// update writes a version of the document whose key is the name's first letter.
func (s *harness) update(name string) { s.Transact(sim.Change{Name: name, Key: name[:1]}) }

// slowChunks makes each chunk hold one document and take a second.
func (s *harness) slowChunks() (restore func()) {
	return s.always(sim.Chunk, sim.Behavior{Take: 1, Delay: time.Second})
}

// runUntilFilled starts a process, and waits until it holds the lease and has finished all walks.
func (s *harness) runUntilFilled(p *sim.Process, options ...pipeline.Option) *sim.Process {
	s.t.Helper()
	p.Run(options...)
	s.untilFilled(p)
	return p
}

func (s *harness) untilFilled(p *sim.Process) {
	s.t.Helper()
	s.until(p.Name()+" has ended its walks", func() bool {
		status := s.Status()
		return status.State == pipeline.StateRunning && status.Owner == p.Name() && len(status.Walks) == 0
	})
}

func (s *harness) untilCopied(n int64) {
	s.t.Helper()
	s.until(fmt.Sprint(n, " documents are copied"), func() bool { return s.Status().Copied >= n })
}

func (s *harness) wantCopied(n int64) {
	s.t.Helper()
	if got := s.Status().Copied; got != n {
		s.t.Fatalf("%d documents were copied, want %d", got, n)
	}
}

// wantHolds waits until a target holds these versions.
func (s *harness) wantHolds(target, names string) {
	s.t.Helper()
	for began := time.Now(); strings.Join(s.Holds(target), " ") != names; time.Sleep(10 * time.Millisecond) {
		if s.t.Failed() || time.Since(began) > waitLimit {
			s.t.Fatalf("%s holds %v, want %s; status %+v", target, s.Holds(target), names, s.Status())
		}
	}
}

func (s *harness) wantText(text string, parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.t.Errorf("%q does not say %q", text, part)
		}
	}
}

func (s *harness) rebuild(targets ...sim.Target) *sim.Process {
	return s.Process("rebuilder", targets...).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
		_, err := pipeline.Rebuild(ctx, sim.Stream, source, sink, nil, sim.Quiet)
		return err
	})
}

type comparison = func(context.Context, string, pipeline.Source, pipeline.Sink, ...pipeline.Option) (pipeline.Verification, error)

// compare starts Verify or Repair. The function that it returns waits for the missing, extra and different keys.
func (s *harness) compare(how comparison, targets ...sim.Target) (findings func() string) {
	var v pipeline.Verification
	p := s.Process("verifier", targets...).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) (err error) {
		v, err = how(ctx, sim.Stream, source, sink, sim.Quiet)
		return err
	})
	return func() string {
		s.t.Helper()
		s.must(s.result(p))
		return fmt.Sprint(v.Findings[0].Missing.First, v.Findings[0].Extra.First, v.Findings[0].Different.First)
	}
}

const nothingFound = "[] [] []"
