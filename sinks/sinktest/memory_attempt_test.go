package sinktest

import (
	"context"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

type memoryAttempt struct {
	*memoryLease
	lane   int
	open   map[int]bool // as it was at Begin
	before checkpoint.Ledger
	keys   []string
	parked []pipeline.Parked
}

func (l *memoryLease) Begin(_ context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	defer l.lock()()
	s := l.s
	switch {
	case l.deposed() && !l.has(commitsWhenDeposed):
		return nil, dedup.Row{}, dedup.ErrDeposed
	case s.open[lane] && !l.has(locksNoLane):
		return nil, dedup.Row{}, &dedup.BusyError{Holder: "an attempt"}
	}
	s.open[lane] = true
	a := &memoryAttempt{memoryLease: l, lane: lane, open: s.open, before: slices.Clone(s.Ledger), parked: slices.Clone(s.parked)}
	return a, dedup.Row{Epoch: l.epoch, Lane: s.Ledger[lane]}, nil
}

func (a *memoryAttempt) Project(_ context.Context, events []pipeline.Event) error {
	defer a.lock()()
	for _, e := range events {
		err := a.refuse(e.Key)
		behind := slices.ContainsFunc(a.parked, func(p pipeline.Parked) bool { return p.Event.Key == e.Key })
		switch {
		case e.Defect != nil && !a.has(appliesDefects):
			a.park(e, e.Defect.Error())
		case behind && !a.has(passesParked):
			a.park(e, "it waits")
		case err == nil:
			a.keys = append(a.keys, e.Key)
		case a.has(swallowsErrors):
		case a.bid.Park && (isBadEvent(err) || a.has(parksOutages)):
			a.park(e, err.Error())
		case a.has(hidesCause):
			return errOutage
		default:
			return err
		}
	}
	return nil
}

func (a *memoryAttempt) park(e pipeline.Event, reason string) {
	a.s.last++
	if a.has(losesID) {
		e.ID.Value = nil
	}
	a.parked = append(a.parked, pipeline.Parked{Number: a.s.last, Target: Collection, Event: e, Whole: e.Defect == nil, Reason: reason, At: time.Now()})
	if a.has(parksAtOnce) {
		a.s.parked = slices.Clone(a.parked)
	}
}

func (a *memoryAttempt) Retry(_ context.Context, entries []pipeline.Parked) error {
	for _, entry := range entries {
		i := slices.IndexFunc(a.parked, func(p pipeline.Parked) bool { return p.Event.Key == entry.Event.Key })
		switch err := a.refuse(entry.Event.Key); {
		case i < 0 || a.parked[i].Number != entry.Number:
		case err != nil && !a.has(retryLosesBad):
			a.parked[i].Reason = err.Error()
		default:
			a.keys, a.parked = append(a.keys, entry.Event.Key), slices.Delete(a.parked, i, i+1)
		}
	}
	return nil
}

func (a *memoryAttempt) Drop(_ context.Context, numbers []int64) error {
	a.parked = slices.DeleteFunc(a.parked, func(p pipeline.Parked) bool { return slices.Contains(numbers, p.Number) })
	if a.has(reusesNumbers) {
		a.s.last = int64(len(a.parked))
	}
	return nil
}

func (a *memoryAttempt) Commit(_ context.Context, lane checkpoint.Lane) error {
	defer a.lock()()
	switch {
	case a.deposed() && !a.has(commitsWhenDeposed) && !a.has(checksOnlyAtBegin):
		return dedup.ErrDeposed
	case a.has(skipsEmptyCommits) && len(a.keys) == 0:
		return nil
	case a.has(losesEffects):
		a.keys = nil
	case a.has(sortsEffects):
		slices.Sort(a.keys)
	case a.has(losesPlan):
		lane.Plan = nil
	case a.has(storesAllLanes):
		a.s.Ledger = a.before
	}
	a.s.Ledger[a.lane], a.s.parked = lane, a.parked
	a.effects, a.keys = append(a.effects, a.keys...), nil
	return nil
}

func (a *memoryAttempt) Rollback(context.Context) {
	defer a.lock()()
	delete(a.open, a.lane)
	if a.has(keepsEffectsOfRollback) {
		a.effects = append(a.effects, a.keys...)
	}
}
