// Package filesink is a small implementation of the whole pipeline.Sink interface. It appends a line to a file for each
// change, exactly once. Its processes share a folder on one Unix machine.
package filesink

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const maxGaps = 20

// Sink keeps its lines and its ledgers in Dir.
type Sink struct {
	Dir, Collection string
	// Line returns a change's line, with no newline in it.
	Line func(*pipeline.Event) (string, error)
}

// Needs implements pipeline.Sink.
func (s *Sink) Needs() []pipeline.Need {
	return []pipeline.Need{{Collection: s.Collection, Refill: pipeline.RefillRepeat}}
}

// Prepare implements pipeline.Sink.
func (s *Sink) Prepare(context.Context) error { return os.MkdirAll(s.Dir, 0o750) }

// Read implements pipeline.Sink.
func (s *Sink) Read(_ context.Context, name string) (pipeline.Record, error) {
	all, err := s.load()
	st := all.stream(name)
	record := pipeline.Record{Ledger: st.Ledger, Gaps: st.Gaps, Report: st.Report}
	if time.Now().Before(st.Expires) {
		record.Owner = st.Owner
	}
	return record, err
}

// Acquire implements pipeline.Sink.
func (s *Sink) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	l := &lease{sink: s, bid: bid, token: rand.Text()}
	err := s.update(ctx, func(all *state) error {
		st := all.stream(bid.Stream)
		if time.Now().Before(st.Expires) {
			return &dedup.HeldError{Owner: st.Owner}
		}
		st.Epoch++
		st.Owner, st.Token, st.Report, st.Expires = bid.Owner, l.token, bid.Report, time.Now().Add(bid.Lease)
		l.epoch = st.Epoch
		return nil
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

type lease struct {
	sink  *Sink
	bid   pipeline.Bid
	epoch dedup.Epoch
	token string
}

// write makes a change if the lease is still ours. The check and the change are one step.
func (l *lease) write(ctx context.Context, change func(*state, *stream) error) error {
	return l.sink.update(ctx, func(all *state) error {
		st := all.stream(l.bid.Stream)
		if st.Token != l.token {
			return dedup.ErrDeposed
		}
		return change(all, st)
	})
}

func (l *lease) Epoch() dedup.Epoch { return l.epoch }

// Fence only checks the lease. An attempt holds no lock until it commits, so there is no earlier attempt to end.
func (l *lease) Fence(ctx context.Context) error {
	return l.write(ctx, func(*state, *stream) error { return nil })
}

func (l *lease) Renew(ctx context.Context, report json.RawMessage) error {
	return l.write(ctx, func(_ *state, st *stream) error {
		st.Report, st.Expires = report, time.Now().Add(l.bid.Lease)
		return nil
	})
}

func (l *lease) Release(ctx context.Context, report json.RawMessage) error {
	return l.write(ctx, func(_ *state, st *stream) error {
		st.Report, st.Token, st.Expires = report, "", time.Time{}
		return nil
	})
}

func (l *lease) Rewrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error {
	return l.write(ctx, func(_ *state, st *stream) error {
		if !st.Ledger.Same(from) {
			return errors.New("the ledger has changed since it was read")
		}
		st.Ledger = slices.Clone(to)
		if gap != nil {
			st.Gaps = append(st.Gaps[max(0, len(st.Gaps)+1-maxGaps):], *gap)
		}
		return nil
	})
}
