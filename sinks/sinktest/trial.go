package sinktest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	shortLease = time.Second // the least that a stream may ask for
	longLease  = time.Hour
	// patience bounds a wait for something that must happen, and trialLimit a whole rule.
	patience   = 30 * time.Second
	trialLimit = 3 * time.Minute
	poll       = 25 * time.Millisecond
)

// trial is one run of one rule.
type trial struct {
	Traits
	ctx    context.Context
	store  Store
	stream string
	// park is the Park of every bid.
	park     bool
	refusals sync.Map // of keys to errors
	cleanups []func()
}

// breach is what a trial panics with to end its rule.
type breach struct{ error }

// check returns how the store's sinks break the rule, if they do.
func (r rule) check(t *testing.T, traits Traits, newStore NewStore) (err error) {
	ctx, cancel := context.WithTimeout(t.Context(), trialLimit)
	defer cancel()
	tr := &trial{Traits: traits, ctx: ctx, stream: "sinktest-" + rand.Text()}
	tr.store = newStore(t, func(key string) error {
		stored, _ := tr.refusals.Load(key)
		refusal, _ := stored.(error)
		return refusal
	})
	if !r.applies(tr.store.Open(), traits) {
		return nil
	}
	defer func() {
		value := recover()
		for _, cleanup := range slices.Backward(tr.cleanups) {
			cleanup()
		}
		if b, ok := value.(breach); ok {
			err = b.error
		} else if value != nil {
			panic(value)
		}
	}()
	r.try(tr)
	return nil
}

func (t *trial) require(holds bool, format string, args ...any) {
	if !holds {
		panic(breach{fmt.Errorf(format, args...)})
	}
}

func (t *trial) must(what string, err error) { t.require(err == nil, "%s failed: %w", what, err) }

func (t *trial) wantDeposed(what string, err error) {
	t.require(errors.Is(err, dedup.ErrDeposed), "%s returned %v, and not dedup.ErrDeposed", what, err)
}

func (t *trial) eventually(check func() error) {
	for began := time.Now(); ; time.Sleep(poll) {
		err := check()
		if err == nil {
			return
		}
		t.require(time.Since(began) < patience, "after %s, %w", patience, err)
	}
}

// process returns a prepared sink of its own.
func (t *trial) process() pipeline.Sink {
	sink := t.store.Open()
	t.must("Prepare", sink.Prepare(t.ctx))
	return sink
}

func reportOf(text string) json.RawMessage { return fmt.Appendf(nil, `{"says":%q}`, text) }

func (t *trial) acquire(sink pipeline.Sink, owner string, length time.Duration) (pipeline.Lease, error) {
	return sink.Acquire(t.ctx, pipeline.Bid{Stream: t.stream, Owner: owner, Lease: length, Report: reportOf(owner), Park: t.park})
}

// holder is a process that has had the lease.
type holder struct {
	*trial
	sink     pipeline.Sink
	lease    pipeline.Lease
	stream   string
	released bool
}

func (t *trial) adopt(sink pipeline.Sink, lease pipeline.Lease) *holder {
	h := &holder{trial: t, sink: sink, lease: lease, stream: t.stream}
	t.cleanups = append(t.cleanups, func() {
		if !h.released {
			_ = h.release("over") // it may be deposed
		}
	})
	return h
}

func (h *holder) release(report string) error {
	h.released = true
	return h.lease.Release(h.ctx, reportOf(report))
}

// hold has a new process wait for the lease, and fence.
func (t *trial) hold(owner string, length time.Duration) *holder {
	sink := t.process()
	var lease pipeline.Lease
	t.eventually(func() (err error) {
		lease, err = t.acquire(sink, owner, length)
		if !isHeld(err) {
			t.must("Acquire", err)
		}
		return err
	})
	h := t.adopt(sink, lease)
	h.settled()
	return h
}

// start returns the first holder of a stream whose lanes stand at step 1.
func (t *trial) start(length time.Duration, lanes int) *holder {
	h := t.hold("first", length)
	t.must("the first Rewrite", h.lease.Rewrite(t.ctx, nil, ledgerAt(1, lanes), nil))
	return h
}

// lanes returns n, if the sink can have that many.
func (t *trial) lanes(n int) int {
	if t.OneLane {
		return 1
	}
	return n
}

func isHeld(err error) bool { return errors.As(err, new(*dedup.HeldError)) }
func isBusy(err error) bool { return errors.As(err, new(*dedup.BusyError)) }

func (h *holder) read() pipeline.Record {
	record, err := h.sink.Read(h.ctx, h.stream)
	h.must("Read", err)
	return record
}

// settled fences and reads, as a stream does when it starts and after any fault.
func (h *holder) settled() pipeline.Record {
	h.eventually(func() error {
		err := h.lease.Fence(h.ctx)
		if !isBusy(err) {
			h.must("Fence", err)
		}
		return err
	})
	return h.read()
}

// shows waits until another process reads a record of which check approves. A sink may be slow to show
// a commit to a process that has not fenced.
func (t *trial) shows(check func(pipeline.Record) error) {
	sink := t.store.Open()
	t.eventually(func() error {
		record, err := sink.Read(t.ctx, t.stream)
		t.must("Read", err)
		return check(record)
	})
}

func (h *holder) wantLedger(want checkpoint.Ledger) {
	err := sameLedger(h.settled().Ledger, want)
	h.require(err == nil, "%w", err)
}

func sameLedger(got, want checkpoint.Ledger) error {
	// The stored form has every field, and spells nil and empty alike.
	if !slices.EqualFunc(got, want, func(a, b checkpoint.Lane) bool { return text(a) == text(b) }) {
		return fmt.Errorf("the ledger is %s, and should be %s", text(got), text(want))
	}
	return nil
}

func text[T any](value T) string {
	data, _ := json.Marshal(value) // none of the suite's values can fail
	return string(data)
}

// wantEffects allows no repeats even of a sink that is AtLeastOnce, unless an attempt was refused something.
func (t *trial) wantEffects(want ...string) {
	repeats := false
	t.refusals.Range(func(_, _ any) bool { repeats = t.AtLeastOnce; return false })
	t.eventually(func() error {
		got, err := t.store.Effects()
		t.must("Effects", err)
		if repeats {
			got = firsts(got)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the effects are %q, and should be %q", got, want)
		}
		return nil
	})
}

func (t *trial) wantNoEffect(key string) {
	got, err := t.store.Effects()
	t.must("Effects", err)
	t.require(!slices.Contains(got, key), "the event %q has had its effect", key)
}

func firsts(keys []string) (unique []string) {
	for _, key := range keys {
		if !slices.Contains(unique, key) {
			unique = append(unique, key)
		}
	}
	return unique
}
