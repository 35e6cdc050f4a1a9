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
	m      *memory
	lease  *memoryLease
	lane   int
	open   map[int]bool // as it was at Begin
	before checkpoint.Ledger
	keys   []string
	parked []pipeline.Parked
}

func (l *memoryLease) Begin(_ context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	defer l.m.lock()()
	s := l.s
	switch {
	case l.deposed() && !l.m.has(commitsWhenDeposed):
		return nil, dedup.Row{}, dedup.ErrDeposed
	case s.open[lane] && !l.m.has(locksNoLane):
		return nil, dedup.Row{}, &dedup.BusyError{Holder: "an attempt"}
	}
	s.open[lane] = true
	a := &memoryAttempt{m: l.m, lease: l, lane: lane, open: s.open, before: slices.Clone(s.Ledger), parked: slices.Clone(s.parked)}
	return a, dedup.Row{Epoch: l.epoch, Lane: s.Ledger[lane]}, nil
}

func (a *memoryAttempt) Project(_ context.Context, events []pipeline.Event) error {
	defer a.m.lock()()
	for _, e := range events {
		err := a.m.reject(e.Key)
		behind := slices.ContainsFunc(a.parked, func(p pipeline.Parked) bool { return p.Event.Key == e.Key })
		switch {
		case e.Defect != nil && !a.m.has(appliesDefects):
			a.park(e, e.Defect.Error())
		case behind && !a.m.has(overtakesParked):
			a.park(e, "it waits")
		case err == nil:
			a.keys = append(a.keys, e.Key)
		case a.m.has(swallowsErrors):
		case a.lease.bid.Park && (isBadEvent(err) || a.m.has(parksOutages)):
			a.park(e, err.Error())
		case a.m.has(hidesCause):
			return errOutage
		default:
			return err
		}
	}
	return nil
}

func (a *memoryAttempt) park(e pipeline.Event, reason string) {
	a.lease.s.last++
	if a.m.has(losesID) {
		e.ID.Value = nil
	}
	a.parked = append(a.parked, pipeline.Parked{Number: a.lease.s.last, Target: Collection, Event: e, Whole: e.Defect == nil, Reason: reason, At: time.Now()})
	if a.m.has(parksAtOnce) {
		a.lease.s.parked = slices.Clone(a.parked)
	}
}

func (a *memoryAttempt) Retry(_ context.Context, entries []pipeline.Parked) error {
	for _, entry := range entries {
		i := slices.IndexFunc(a.parked, func(p pipeline.Parked) bool { return p.Event.Key == entry.Event.Key })
		switch err := a.m.reject(entry.Event.Key); {
		case i < 0 || a.parked[i].Number != entry.Number:
		case err != nil && !a.m.has(retryLosesBad):
			a.parked[i].Reason = err.Error()
		default:
			a.keys, a.parked = append(a.keys, entry.Event.Key), slices.Delete(a.parked, i, i+1)
		}
	}
	return nil
}

func (a *memoryAttempt) Drop(_ context.Context, numbers []int64) error {
	a.parked = slices.DeleteFunc(a.parked, func(p pipeline.Parked) bool { return slices.Contains(numbers, p.Number) })
	if a.m.has(reusesNumbers) {
		a.lease.s.last = int64(len(a.parked))
	}
	return nil
}

func (a *memoryAttempt) Commit(_ context.Context, lane checkpoint.Lane) error {
	defer a.m.lock()()
	switch {
	case a.lease.deposed() && !a.m.has(commitsWhenDeposed) && !a.m.has(checksOnlyAtBegin):
		return dedup.ErrDeposed
	case a.m.has(skipsEmptyCommits) && len(a.keys) == 0:
		return nil
	case a.m.has(losesEffects):
		a.keys = nil
	case a.m.has(sortsEffects):
		slices.Sort(a.keys)
	case a.m.has(losesPlan):
		lane.Plan = nil
	case a.m.has(storesAllLanes):
		a.lease.s.Ledger = a.before
	}
	a.lease.s.Ledger[a.lane], a.lease.s.parked = lane, a.parked
	a.m.effects, a.keys = append(a.m.effects, a.keys...), nil
	return nil
}

func (a *memoryAttempt) Rollback(context.Context) {
	defer a.m.lock()()
	delete(a.open, a.lane)
	if a.m.has(keepsEffectsOfRollback) {
		a.m.effects = append(a.m.effects, a.keys...)
	}
}
