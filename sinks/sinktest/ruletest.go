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
	shortLease = time.Second // This is the shortest lease that a stream may ask for.
	longLease  = time.Hour
	// waitLimit bounds the wait for something that must happen, and ruleTimeout bounds a whole rule.
	waitLimit    = 30 * time.Second
	ruleTimeout  = 3 * time.Minute
	pollInterval = 25 * time.Millisecond
)

// ruleTest is one run of one rule.
type ruleTest struct {
	traits Traits
	ctx    context.Context
	store  Store
	stream string
	// park is the Park of every bid.
	park       bool
	rejections sync.Map // It maps an event's key to the error that its effect fails with.
	cleanups   []func()
}

// violation is the value that a ruleTest panics with to end its rule.
type violation struct{ error }

// check returns an error that says how the store's sinks break the rule, or nil.
func (r rule) check(t *testing.T, traits Traits, newStore NewStore) (err error) {
	ctx, cancel := context.WithTimeout(t.Context(), ruleTimeout)
	defer cancel()
	test := &ruleTest{traits: traits, ctx: ctx, stream: "sinktest-" + rand.Text()}
	test.store = newStore(t, func(key string) error {
		stored, _ := test.rejections.Load(key)
		rejection, _ := stored.(error)
		return rejection
	})
	if !r.applies(test.store.Open(), traits) {
		return nil
	}
	defer func() {
		value := recover()
		for _, cleanup := range slices.Backward(test.cleanups) {
			cleanup()
		}
		if v, ok := value.(violation); ok {
			err = v.error
		} else if value != nil {
			panic(value)
		}
	}()
	r.test(test)
	return nil
}

func (t *ruleTest) require(holds bool, format string, args ...any) {
	if !holds {
		panic(violation{fmt.Errorf(format, args...)})
	}
}

func (t *ruleTest) must(what string, err error) { t.require(err == nil, "%s failed: %w", what, err) }

func (t *ruleTest) wantDeposed(what string, err error) {
	t.require(errors.Is(err, dedup.ErrDeposed), "%s returned %v instead of dedup.ErrDeposed", what, err)
}

func (t *ruleTest) eventually(check func() error) {
	for began := time.Now(); ; time.Sleep(pollInterval) {
		err := check()
		if err == nil {
			return
		}
		t.require(time.Since(began) < waitLimit, "after %s, %w", waitLimit, err)
	}
}

// newProcess returns a prepared sink that stands for a new process.
func (t *ruleTest) newProcess() pipeline.Sink {
	sink := t.store.Open()
	t.must("Prepare", sink.Prepare(t.ctx))
	return sink
}

func reportOf(text string) json.RawMessage { return fmt.Appendf(nil, `{"says":%q}`, text) }

func (t *ruleTest) acquire(sink pipeline.Sink, owner string, length time.Duration) (pipeline.Lease, error) {
	return sink.Acquire(t.ctx, pipeline.Bid{Stream: t.stream, Owner: owner, Lease: length, Report: reportOf(owner), Park: t.park})
}

// holder is a process that holds the lease, or once did.
type holder struct {
	t        *ruleTest
	sink     pipeline.Sink
	lease    pipeline.Lease
	stream   string
	released bool
}

func (t *ruleTest) newHolder(sink pipeline.Sink, lease pipeline.Lease) *holder {
	h := &holder{t: t, sink: sink, lease: lease, stream: t.stream}
	t.cleanups = append(t.cleanups, func() {
		if !h.released {
			_ = h.release("over") // It fails if the holder was deposed.
		}
	})
	return h
}

func (h *holder) release(report string) error {
	h.released = true
	return h.lease.Release(h.t.ctx, reportOf(report))
}

// takeLease starts a new process, which waits for the lease and then fences.
func (t *ruleTest) takeLease(owner string, length time.Duration) *holder {
	sink := t.newProcess()
	var lease pipeline.Lease
	t.eventually(func() (err error) {
		lease, err = t.acquire(sink, owner, length)
		if !isHeld(err) {
			t.must("Acquire", err)
		}
		return err
	})
	h := t.newHolder(sink, lease)
	h.fenceAndRead()
	return h
}

// start returns the first holder of a new stream, whose lanes are at step 1.
func (t *ruleTest) start(length time.Duration, lanes int) *holder {
	h := t.takeLease("first", length)
	t.must("the first Rewrite", h.lease.Rewrite(t.ctx, nil, ledgerAt(1, lanes), nil))
	return h
}

// lanes returns n, or 1 if the sink supports only one lane.
func (t *ruleTest) lanes(n int) int {
	if t.traits.OneLane {
		return 1
	}
	return n
}

func isHeld(err error) bool { return errors.As(err, new(*dedup.HeldError)) }
func isBusy(err error) bool { return errors.As(err, new(*dedup.BusyError)) }

func (h *holder) read() pipeline.Record {
	record, err := h.sink.Read(h.t.ctx, h.stream)
	h.t.must("Read", err)
	return record
}

// fenceAndRead fences and reads, as a stream does when it starts and after any fault.
func (h *holder) fenceAndRead() pipeline.Record {
	h.t.eventually(func() error {
		err := h.lease.Fence(h.t.ctx)
		if !isBusy(err) {
			h.t.must("Fence", err)
		}
		return err
	})
	return h.read()
}

// awaitRecord waits until another process reads a record that passes check. A sink may be slow to show a commit to a
// process that has not fenced.
func (t *ruleTest) awaitRecord(check func(pipeline.Record) error) {
	sink := t.store.Open()
	t.eventually(func() error {
		record, err := sink.Read(t.ctx, t.stream)
		t.must("Read", err)
		return check(record)
	})
}

func (h *holder) wantLedger(want checkpoint.Ledger) {
	err := sameLedger(h.fenceAndRead().Ledger, want)
	h.t.require(err == nil, "%w", err)
}

func sameLedger(got, want checkpoint.Ledger) error {
	// The stored form has every field, and does not distinguish nil from empty.
	if !slices.EqualFunc(got, want, func(a, b checkpoint.Lane) bool { return toJSON(a) == toJSON(b) }) {
		return fmt.Errorf("the ledger is %s, and should be %s", toJSON(got), toJSON(want))
	}
	return nil
}

func toJSON[T any](value T) string {
	data, _ := json.Marshal(value) // All of the suite's values can be marshalled.
	return string(data)
}

// wantEffects waits for exactly these effects. It allows repeats only if the sink is AtLeastOnce and the rule has made
// an effect fail.
func (t *ruleTest) wantEffects(want ...string) {
	repeats := false
	t.rejections.Range(func(_, _ any) bool { repeats = t.traits.AtLeastOnce; return false })
	t.eventually(func() error {
		got, err := t.store.Effects()
		t.must("Effects", err)
		if repeats {
			got = withoutRepeats(got)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the effects are %q, and should be %q", got, want)
		}
		return nil
	})
}

func (t *ruleTest) wantNoEffect(key string) {
	got, err := t.store.Effects()
	t.must("Effects", err)
	t.require(!slices.Contains(got, key), "the event %q has had its effect", key)
}

func withoutRepeats(keys []string) (unique []string) {
	for _, key := range keys {
		if !slices.Contains(unique, key) {
			unique = append(unique, key)
		}
	}
	return unique
}
