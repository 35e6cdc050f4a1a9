package pipeline_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestSkipSkipsOnlyTheCauseAndRecordsWhatWasShown(t *testing.T) {
	for cause, c := range map[recovery.Cause]struct {
		write func(*harness)
		want  []string
	}{
		recovery.BadEvent:     {func(s *harness) { s.Transact(sim.Change{Name: "E"}, sim.Change{Name: "X", Bad: true}) }, []string{"E", "F"}},
		recovery.MissingImage: {func(s *harness) { s.Transact(sim.Change{Name: "X", NoImage: true}, sim.Change{Name: "E"}) }, []string{"E", "F"}},
		recovery.Invalidated:  {func(s *harness) { s.Drop("drop") }, []string{"drop", "F"}},
		recovery.HistoryLost:  {func(s *harness) { s.Write("X"); s.WrapOplog() }, []string{"F"}},
	} {
		t.Run(string(cause), func(t *testing.T) {
			simulate(t, func(s *harness) {
				c.write(s)
				s.Write("F")
				s.wantHalt(s.Run("a"), cause)
				var shown checkpoint.Gap
				s.must(s.skip(func(_ pipeline.Status, gap checkpoint.Gap) error { shown = gap; return nil }))
				equal(s.t, "the gaps", s.wantState(pipeline.StateStopped, "").Gaps, []checkpoint.Gap{shown})
				if shown.Cause != string(cause) || shown.By != "operator" || shown.Effect == "" {
					s.t.Errorf("the gap is %+v", shown)
				}
				s.Run("b")
				s.wantApplied(c.want...)
				if waived := s.Ledger().Mark().Waived; len(waived) > 0 {
					s.t.Errorf("the mark still carries %v", waived)
				}
			})
		})
	}
}

// The simulated sink accepts every drop, so the source relabels a change that the sink rejects.
func TestSkipPassesADropThatTheSinkRejects(t *testing.T) {
	simulate(t, func(s *harness) {
		run := func(name string) error {
			p := s.Process(name)
			source := garbler{p.Source(), func(span *pipeline.Span) { span.Events[0].Op = pipeline.OpDrop }}
			return pipeline.Run(s.t.Context(), sim.Stream, source, p.Sink(), sim.Quiet, pipeline.Once())
		}
		s.Transact(sim.Change{Name: "X", Bad: true})
		s.wantText(fmt.Sprint(run("a")), "halted", "the drop of")
		s.must(s.skip(confirmAll))
		s.must(run("b"))
		s.Write("F")
		s.Run("c")
		s.wantApplied("F")
	})
}

func TestSkipRepeatsNothingInLanesAheadOfTheMark(t *testing.T) {
	simulate(t, func(s *harness) {
		bad := inLane(0, "X")
		bad.Bad = true
		s.on(sim.Project, func(call sim.Call) sim.Behavior { return []sim.Behavior{{Delay: time.Second}, {}}[call.Lane] })
		s.Transact(inLane(0, "E"), bad, inLane(1, "F"))
		s.wantHalt(s.Run("a", pipeline.WithLanes(2)), recovery.BadEvent)
		equal(s.t, "the effects", s.Applied(), []string{"F"})
		s.must(s.skip(confirmAll))
		s.Run("b")
		s.wantApplied("F", "E")
	})
}

// decisions calls Skip or Seek with the given confirmation.
var decisions = map[string]func(*harness, pipeline.Confirm) error{
	"Skip": (*harness).skip,
	"Seek": func(s *harness, confirm pipeline.Confirm) error { return s.seek(time.Now(), confirm) },
}

func eitherDecision(t *testing.T, test func(s *harness, decide func(pipeline.Confirm) error)) {
	for name, decide := range decisions {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *harness) { test(s, func(confirm pipeline.Confirm) error { return decide(s, confirm) }) })
		})
	}
}

func TestDeclinedDecisionWritesNothing(t *testing.T) {
	eitherDecision(t, func(s *harness, decide func(pipeline.Confirm) error) {
		s.Drop("drop")
		s.wantHalt(s.Run("a"), recovery.Invalidated)
		before := s.Commits()
		if err := decide(func(pipeline.Status, checkpoint.Gap) error { return errBoom }); !errors.Is(err, errBoom) {
			s.t.Errorf("declined: %v", err)
		}
		if err := decide(nil); err == nil {
			s.t.Error("it went ahead with nobody to confirm")
		}
		if n := s.Commits() - before; n != 0 {
			s.t.Errorf("%d commits", n)
		}
	})
}

func TestDecisionIsRefusedBesideALiveHolder(t *testing.T) {
	eitherDecision(t, func(s *harness, decide func(pipeline.Confirm) error) {
		s.start("a")
		err := decide(confirmAll)
		if held, ok := errors.AsType[*dedup.HeldError](err); !ok || held.Owner != "a" {
			s.t.Errorf("got %v, want a's lease named", err)
		}
	})
}

func TestDecisionIsRefusedIfTheStreamMovedWhileTheOperatorThought(t *testing.T) {
	eitherDecision(t, func(s *harness, decide func(pipeline.Confirm) error) {
		s.Drop("drop")
		s.wantHalt(s.Run("a"), recovery.Invalidated)
		err := decide(func(pipeline.Status, checkpoint.Gap) error {
			return s.result(s.Run("b", continueOnDrop, pipeline.Once()))
		})
		if status := s.Status(); err == nil || len(status.Gaps) != 1 || status.Gaps[0].By != "policy" {
			s.t.Errorf("got %v, with the gaps %+v", err, status.Gaps)
		}
		// The halt that the operator was asked about is over, and skipping it again would be wrong.
		s.wantState(pipeline.StateStopped, "")
	})
}

func TestFailedDecisionKeepsTheHalt(t *testing.T) {
	eitherDecision(t, func(s *harness, decide func(pipeline.Confirm) error) {
		s.Drop("drop")
		s.wantHalt(s.Run("a"), recovery.Invalidated)
		s.next(sim.Rewrite, sim.Behavior{Err: errBoom})
		if err := decide(confirmAll); !errors.Is(err, errBoom) {
			s.t.Errorf("got %v", err)
		}
		s.wantState(pipeline.StateHalted, recovery.Invalidated)
		s.must(decide(confirmAll))
	})
}

func TestSkipNeedsAHalt(t *testing.T) {
	simulate(t, func(s *harness) {
		s.stop(s.start("a"))
		if err := s.skip(confirmAll); err == nil || !strings.Contains(err.Error(), "not halted") {
			s.t.Errorf("Skip = %v", err)
		}
	})
}

func TestSeekBindsAStreamToAnotherClusterWhereSkipCannot(t *testing.T) {
	simulate(t, func(s *harness) {
		s.stop(s.start("a"))
		s.Replace()
		s.wantHalt(s.Run("b"), recovery.SourceChanged)
		if err := s.skip(confirmAll); err == nil || !strings.Contains(err.Error(), "set the checkpoint") {
			s.t.Errorf("Skip = %v", err)
		}
		s.must(s.seek(time.Now(), confirmAll))
		s.Write("E")
		s.Run("c")
		s.wantApplied("E")
	})
}

func TestSeekSaysWhatItDoesAndDoesIt(t *testing.T) {
	for _, c := range []struct {
		effect string
		before func(*harness)
		to     time.Duration // after the start
		want   []string
	}{
		{"The stream starts at", func(s *harness) { s.Write("E") }, time.Minute, []string{"G"}},
		{"are lost", func(s *harness) { s.start("a").Kill(); s.Write("E") }, time.Minute, []string{"G"}},
		{"are repeated", func(s *harness) { s.Write("E"); s.stop(s.start("a")) }, 0, []string{"E", "E", "G"}},
		{"Some lanes had gone further", laneAhead, 0, []string{"E", "F", "F", "G"}},
	} {
		t.Run(c.effect, func(t *testing.T) {
			simulate(t, func(s *harness) {
				began := time.Now()
				c.before(s)
				s.must(s.seek(began.Add(c.to), confirmAll)) // waits out a dead holder's lease
				time.Sleep(c.to)
				if gaps := s.Status().Gaps; len(gaps) != 1 || gaps[0].Cause != "moved" || !strings.Contains(gaps[0].Effect, c.effect) {
					s.t.Errorf("gaps = %+v", gaps)
				}
				s.Write("G")
				s.must(s.result(s.Run("b", pipeline.Once())))
				equal(s.t, "the effects", slices.Sorted(slices.Values(s.Applied())), c.want)
			})
		})
	}
}
