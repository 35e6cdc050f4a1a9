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

// await waits until get returns the wanted text. what names it, as in "the owner is".
func (t *ruleTest) await(what, want string, get func() string) {
	for began := time.Now(); ; time.Sleep(pollInterval) {
		got := get()
		if got == want {
			return
		}
		t.require(time.Since(began) < waitLimit, "after %s, %s %s, and should be %s", waitLimit, what, got, want)
	}
}

// retryWhile repeats a call until it succeeds, for as long as its error is a temporary one.
func (t *ruleTest) retryWhile(temporary func(error) bool, what string, call func() error) {
	began, err := time.Now(), call()
	for temporary(err) && time.Since(began) < waitLimit {
		time.Sleep(pollInterval)
		err = call()
	}
	t.must(what, err)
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
	t.retryWhile(isHeld, "Acquire", func() (err error) {
		lease, err = t.acquire(sink, owner, length)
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

func (t *ruleTest) read(sink pipeline.Sink, stream string) pipeline.Record {
	record, err := sink.Read(t.ctx, stream)
	t.must("Read", err)
	return record
}

func (h *holder) read() pipeline.Record { return h.t.read(h.sink, h.stream) }

// fenceAndRead fences and reads, as a stream does when it starts and after any fault.
func (h *holder) fenceAndRead() pipeline.Record {
	h.t.retryWhile(isBusy, "Fence", func() error { return h.lease.Fence(h.t.ctx) })
	return h.read()
}

// awaitRecord waits until a part of the record, as another process reads it, has the wanted JSON. A sink may be slow to
// show a commit to a process that has not fenced.
func awaitRecord[T any](t *ruleTest, what string, want T, part func(pipeline.Record) T) {
	sink := t.store.Open()
	t.await(what, toJSON(want), func() string { return toJSON(part(t.read(sink, t.stream))) })
}

func (t *ruleTest) awaitOwner(want string) {
	awaitRecord(t, "the owner is", want, func(r pipeline.Record) string { return r.Owner })
}

func (t *ruleTest) awaitReport(want string) {
	awaitRecord(t, "the report is", reportOf(want), func(r pipeline.Record) json.RawMessage { return r.Report })
}

func (t *ruleTest) awaitLedger(want checkpoint.Ledger) {
	awaitRecord(t, "the ledger is", want, func(r pipeline.Record) checkpoint.Ledger { return r.Ledger })
}

func (h *holder) wantLedger(want checkpoint.Ledger) {
	wantSame(h.t, "the ledger is", h.fenceAndRead().Ledger, want)
}

// wantSame compares stored forms, which have every field, and do not distinguish a nil field from an empty one.
func wantSame[T any](t *ruleTest, what string, got, want T) {
	t.require(toJSON(got) == toJSON(want), "%s %s, and should be %s", what, toJSON(got), toJSON(want))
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
	t.await("the effects are", fmt.Sprintf("%q", want), func() string {
		var got []string
		for _, key := range t.effects() {
			if !repeats || !slices.Contains(got, key) {
				got = append(got, key)
			}
		}
		return fmt.Sprintf("%q", got)
	})
}

func (t *ruleTest) wantNoEffect(key string) {
	t.require(!slices.Contains(t.effects(), key), "the event %q has had its effect", key)
}

func (t *ruleTest) effects() []string {
	keys, err := t.store.Effects()
	t.must("Effects", err)
	return keys
}
