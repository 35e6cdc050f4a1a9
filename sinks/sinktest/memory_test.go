package sinktest

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// memory is a sink that is correct except for its defect.
type memory struct {
	defect defect
	reject func(key string) error

	mu       sync.Mutex
	prepared bool
	streams  map[string]*stream
	effects  []string
}

type stream struct {
	pipeline.Record
	epoch   dedup.Epoch
	expires time.Time
	open    map[int]bool
	request json.RawMessage
	parked  []pipeline.Parked
	last    int64
}

func (m *memory) has(d defect) bool { return m.defect == d }

func (m *memory) lock() (unlock func()) {
	m.mu.Lock()
	return m.mu.Unlock
}

func (m *memory) stream(name string) *stream {
	if m.has(sharesStreams) {
		name = ""
	}
	if m.streams[name] == nil {
		m.streams[name] = &stream{}
	}
	return m.streams[name]
}

func (m *memory) Needs() []pipeline.Need { return []pipeline.Need{{Collection: Collection}} }

func (m *memory) Prepare(context.Context) error {
	defer m.lock()()
	m.prepared = true
	if m.has(prepareErasesEffects) {
		m.effects = nil
	}
	return nil
}

func (m *memory) Read(_ context.Context, name string) (pipeline.Record, error) {
	defer m.lock()()
	if m.has(needsPrepare) && !m.prepared {
		return pipeline.Record{}, errors.New("no such table")
	}
	s := m.stream(name)
	r := s.Record
	r.Ledger, r.Parked = slices.Clone(r.Ledger), int64(len(s.parked))
	if !time.Now().Before(s.expires) {
		r.Owner = ""
	}
	return r, nil
}

func (m *memory) Post(_ context.Context, name string, request json.RawMessage) error {
	defer m.lock()()
	if s := m.stream(name); s.request == nil || !m.has(keepsFirstRequest) {
		s.request = request
	}
	return nil
}

func (m *memory) Posted(_ context.Context, name string) (json.RawMessage, error) {
	defer m.lock()()
	return m.stream(name).request, nil
}

// Parked returns one entry at a time, to test paging.
func (m *memory) Parked(_ context.Context, name string, after int64) ([]pipeline.Parked, error) {
	defer m.lock()()
	for _, p := range m.stream(name).parked {
		if p.Number > after {
			return []pipeline.Parked{p}, nil
		}
	}
	return nil, nil
}

type memoryLease struct {
	m        *memory
	s        *stream
	bid      pipeline.Bid
	epoch    dedup.Epoch
	released bool
}

func (m *memory) Acquire(_ context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	defer m.lock()()
	s := m.stream(bid.Stream)
	if time.Now().Before(s.expires) && !m.has(grantsEveryBid) {
		return nil, &dedup.HeldError{Owner: s.Owner}
	}
	s.epoch++
	if m.has(forgetsEpoch) && s.Owner == "" {
		s.epoch = 1
	}
	s.Owner, s.Report, s.expires = bid.Owner, bid.Report, time.Now().Add(bid.Lease)
	if m.has(neverExpires) {
		s.expires = s.expires.Add(time.Hour)
	}
	return &memoryLease{m: m, s: s, bid: bid, epoch: s.epoch}, nil
}

func (l *memoryLease) Epoch() dedup.Epoch { return l.epoch }
func (l *memoryLease) deposed() bool      { return l.released || l.s.epoch != l.epoch }

func (l *memoryLease) Fence(context.Context) error {
	defer l.m.lock()()
	if l.deposed() {
		return dedup.ErrDeposed
	}
	l.s.open = map[int]bool{}
	return nil
}

func (l *memoryLease) Renew(ctx context.Context, report json.RawMessage) error {
	defer l.m.lock()()
	switch {
	case l.deposed() && !l.m.has(renewsWhenDeposed):
		return dedup.ErrDeposed
	case l.m.has(renewWaits) && len(l.s.open) > 0:
		l.m.mu.Unlock()
		<-ctx.Done()
		l.m.mu.Lock()
		return ctx.Err()
	case !l.m.has(renewDoesNothing):
		l.s.expires = time.Now().Add(l.bid.Lease)
	}
	l.s.Report = report
	return nil
}

func (l *memoryLease) Release(_ context.Context, report json.RawMessage) error {
	defer l.m.lock()()
	if l.deposed() {
		return dedup.ErrDeposed
	}
	l.released = true
	if !l.m.has(releaseKeepsLease) {
		l.s.Owner, l.s.expires = "", time.Time{}
	}
	if !l.m.has(losesLastReport) {
		l.s.Report = report
	}
	return nil
}

func (l *memoryLease) Rewrite(_ context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error {
	defer l.m.lock()()
	s := l.s
	switch {
	case l.deposed() && !l.m.has(rewritesWhenDeposed):
		return dedup.ErrDeposed
	case l.m.has(ignoresRevision) && len(from) == len(s.Ledger) && from.Furthest() == s.Ledger.Furthest():
	case !s.Ledger.Same(from):
		return errors.New("the ledger has moved")
	}
	if l.m.has(keepsSurplusLanes) && len(to) < len(s.Ledger) {
		to = slices.Concat(to, s.Ledger[len(to):])
	}
	s.Ledger = slices.Clone(to)
	if gap != nil && l.m.has(listsNewestGapFirst) {
		s.Gaps = slices.Insert(s.Gaps, 0, *gap)
	} else if gap != nil {
		s.Gaps = append(s.Gaps, *gap)
	}
	return nil
}
