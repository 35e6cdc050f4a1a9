package pipeline_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// laneAhead stops the stream with two lanes: one has applied F, and the other has not applied the earlier E.
func laneAhead(s *harness) {
	a := s.start("a", pipeline.WithLanes(2))
	holder := s.hold(0)
	s.Transact(inLane(0, "E"))
	s.Transact(inLane(1, "F"))
	s.until("F is applied", func() bool { return slices.Contains(s.Applied(), "F") })
	s.stop(a)
	holder.Rollback()
}

func TestLaneCountChangesOnlyOnceNoLaneIsAhead(t *testing.T) {
	for _, lanes := range []int{1, 3, 64} {
		t.Run(strconv.Itoa(lanes), func(t *testing.T) {
			simulate(t, func(s *harness) {
				laneAhead(s)
				s.Run("b", pipeline.WithLanes(lanes))
				s.until("the ledger is reshaped", func() bool { return s.Status().Lanes == lanes })
				s.Write("G")
				s.wantApplied("F", "E", "G")
			})
		})
	}
}

func TestBarrierWaitsForEveryLaneAndHoldsBackWhatFollows(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a", pipeline.WithLanes(2))
		s.always(sim.Project, sim.Behavior{Delay: time.Second})
		holder := s.hold(1)
		s.Transact(inLane(1, "E"))
		s.DropHarmless("drop")
		s.Transact(inLane(1, "F"))
		s.during(time.Minute, "all waits for E", func() bool { return len(s.Applied()) == 0 })
		holder.Rollback()
		s.wantApplied("E", "drop", "F")
		if status := s.Status(); len(status.Gaps) != 0 || status.Applied != 2 {
			s.t.Errorf("status = %+v", status)
		}
	})
}

func TestSlowSinkSlowsTheReader(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a")
		holder := s.hold(0)
		var all []string
		var reads atomic.Int64
		s.on(sim.Next, func(sim.Call) sim.Behavior { reads.Add(1); return sim.Behavior{Take: 1} })
		for i, size := range []int{5, 5, 5, 5, 40, 5} {
			all = append(all, strconv.Itoa(i))
			s.Transact(sim.Change{Name: all[i], Key: "k", Bytes: size << 19})
		}
		s.during(time.Minute, "three spans are queued and a fourth waits", func() bool { return reads.Load() == 4 })
		holder.Rollback()
		s.wantApplied(all...)
	})
}

func TestLaneThatIsBehindJoinsItsSpans(t *testing.T) {
	simulate(t, func(s *harness) {
		s.start("a")
		s.next(sim.Project, sim.Behavior{Delay: time.Second})
		s.always(sim.Next, sim.Behavior{Delay: time.Millisecond, Take: 1})
		commits := s.count(sim.Commit)
		all := strings.Split("ABCDEFGH", "")
		for _, name := range all {
			s.Write(name)
		}
		s.wantApplied(all...)
		if n := commits.Load(); n != 2 {
			s.t.Errorf("%d commits, want the first span and then the rest", n)
		}
	})
}

func TestSpansBeforeADefectAreNotJoinedToIt(t *testing.T) {
	simulate(t, func(s *harness) {
		a := s.start("a")
		s.next(sim.Project, sim.Behavior{Delay: time.Second})
		s.always(sim.Next, sim.Behavior{Delay: time.Millisecond, Take: 1})
		s.Write("E")
		s.Write("F")
		s.Transact(sim.Change{Name: "G", Key: "G"}, sim.Change{Name: "H", Key: "H", NoImage: true})
		s.wantHalt(a, recovery.MissingImage)
		equal(s.t, "the effects", s.Applied(), []string{"E", "F"})
	})
}

// garbler is a source whose spans with events pass through garble.
type garbler struct {
	pipeline.Source
	garble func(*pipeline.Span)
}

type garbledFeed struct {
	pipeline.Feed
	garble func(*pipeline.Span)
}

type garbledReader struct {
	pipeline.Reader
	garble func(*pipeline.Span)
}

func (g garbler) Feed(request pipeline.Request) (pipeline.Feed, error) {
	feed, err := g.Source.Feed(request)
	return garbledFeed{feed, g.garble}, err
}

func (g garbledFeed) Reader(intent recovery.Intent) (pipeline.Reader, error) {
	reader, err := g.Feed.Reader(intent)
	return garbledReader{reader, g.garble}, err
}

func (g garbledReader) Next(ctx context.Context) (pipeline.Span, error) {
	span, err := g.Reader.Next(ctx)
	if len(span.Events) > 0 {
		g.garble(&span)
	}
	return span, err
}

func TestSpanOutOfOrderIsRejected(t *testing.T) {
	for name, garble := range map[string]func(*pipeline.Span){
		"swapped":           func(span *pipeline.Span) { slices.Reverse(span.Events) },
		"repeated":          func(span *pipeline.Span) { span.Events[1] = span.Events[0] },
		"barrier not alone": func(span *pipeline.Span) { span.Events[1].Op = pipeline.OpRename },
		"checkpoint behind": func(span *pipeline.Span) { span.Checkpoint.Position = span.Events[0].Position },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *harness) {
				s.Write("E", "F")
				p := s.Process("a")
				ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
				defer cancel()
				s.must(pipeline.Run(ctx, sim.Stream, garbler{p.Source(), garble}, p.Sink(), sim.Quiet))
				if applied, opens := s.Applied(), len(s.Opens()); len(applied) > 0 || opens < 2 {
					s.t.Errorf("applied %v in %d sessions", applied, opens)
				}
			})
		})
	}
}
