package sinktest

import (
	"errors"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const firstReason = "the suite rejects it"

// startParking returns a holder that parks bad events, and makes the events with these keys bad.
func (t *ruleTest) startParking(bad ...string) *holder {
	t.park = true
	for _, key := range bad {
		t.rejections.Store(key, pipeline.Permanent(errors.New(firstReason)))
	}
	return t.start(longLease, 1)
}

func (h *holder) page(after int64) []pipeline.Parked {
	parker, _ := h.sink.(pipeline.Parker)
	page, err := parker.Parked(h.t.ctx, h.stream, after)
	h.t.must("Parked", err)
	return page
}

func (h *holder) wantParked(want ...string) (entries []pipeline.Parked) {
	count := h.fenceAndRead().Parked
	var keys []string
	var last int64
	for page := h.page(0); len(page) > 0; page = h.page(last) {
		for _, entry := range page {
			h.t.require(entry.Number > last, "the entry %d is listed after %d", entry.Number, last)
			last, entries, keys = entry.Number, append(entries, entry), append(keys, entry.Event.Key)
		}
	}
	h.t.require(slices.Equal(keys, want), "%q are parked, and %q should be", keys, want)
	h.t.require(count == int64(len(want)), "Record.Parked is %d, with %d entries", count, len(want))
	return entries
}

// unpark opens an attempt that retries some entries and drops others.
func (h *holder) unpark(retried []pipeline.Parked, dropped ...int64) *openAttempt {
	open := h.begin(0, 0)
	unparker, ok := open.Attempt.(pipeline.Unparker)
	h.t.require(ok, "the attempt of a Parker is not an Unparker")
	retried = slices.Clone(retried)
	for i := range retried {
		if e := &retried[i].Event; !retried[i].Whole {
			e.Op, e.Document = pipeline.OpReplace, documentOf(e.Key)
		}
	}
	if len(retried) > 0 {
		h.t.must("Retry", unparker.Retry(h.t.ctx, retried))
	}
	if len(dropped) > 0 {
		h.t.must("Drop", unparker.Drop(h.t.ctx, dropped))
	}
	return open
}

func (t *ruleTest) wantEntry(got pipeline.Parked, want *pipeline.Event, reason string) {
	e := &got.Event
	t.require(e.Op == want.Op && e.Match == want.Match && e.Namespace == want.Namespace && e.ID.Equal(want.ID) &&
		e.ClusterTime == want.ClusterTime && e.Time.Equal(want.Time), "%s came back as %+v", want, *e)
	t.require(!got.Whole || slices.Equal(e.Document, want.Document), "a Whole entry has the document %s", e.Document)
	t.require(strings.Contains(got.Reason, reason) && !got.At.IsZero() && got.Target != "",
		"an entry has the reason %q, the time %s and the target %q", got.Reason, got.At, got.Target)
}

func parksBadEvents(t *ruleTest) {
	h := t.startParking("b", "d")
	events := inserts(2, "a", "b", "c", "d", "e")
	t.must("the span", h.trySpan(2, slices.Clone(events)))
	t.wantEffects("a", "c", "e")
	t.must("Release", h.release("done"))
	h = t.takeLease("second", longLease)
	h.wantLedger(ledgerAt(2, 1))
	entries := h.wantParked("b", "d")
	t.wantEntry(entries[0], &events[1], firstReason)
	t.wantEntry(entries[1], &events[3], firstReason)
	later := h.page(entries[0].Number)
	t.require(len(later) == 1 && later[0].Number == entries[1].Number, "after the first of two entries, Parked returns %d", len(later))
}

func parksDefects(t *ruleTest) {
	h := t.startParking()
	events := inserts(2, "a", "b", "c")
	events[1].Document, events[1].Defect = nil, &recovery.Fault{Cause: recovery.BadEvent, Err: errors.New("it cannot be read")}
	t.must("the span", h.trySpan(2, slices.Clone(events)))
	entry := h.wantParked("b")[0]
	t.require(!entry.Whole, "it is parked Whole")
	t.wantEntry(entry, &events[1], "it cannot be read")
	t.wantEffects("a", "c")
}

func parksWithItsSpan(t *ruleTest) {
	h := t.startParking("a", "b")
	h.begin(0, 2, "a", "b").end()
	h.wantParked()
	h.apply(2, "a", "b")
	entries := h.wantParked("a", "b")
	t.rejections.Store("a", nil)
	h.unpark(entries[:1], entries[1].Number).end()
	h.apply(3)
	h.wantParked("a", "b")
	if !t.traits.AtLeastOnce {
		t.wantEffects()
	}
}

func parksNoOutage(t *ruleTest) {
	h := t.startParking()
	err := h.failedSpan(errOutage)
	t.require(!isBadEvent(err), "the error has the cause BadEvent: %v", err)
	h.wantParked()
}

func parkKeepsOrder(t *ruleTest) {
	h := t.startParking("a")
	h.apply(2, "a")
	whole := h.wantParked("a")[0].Whole
	t.rejections.Store("a", nil)
	later := inserts(3, "a", "b")
	later[0].Op = pipeline.OpReplace
	t.must("the span", h.trySpan(3, later))
	if !whole {
		h.wantParked()
		t.wantEffects("a", "b")
		return
	}
	entries := h.wantParked("a", "a")
	t.must("Commit", h.unpark(entries[1:]).commit(laneAt(4, 1)))
	entries = h.wantParked("a", "a")
	t.wantEffects("b")
	t.must("Commit", h.unpark(entries).commit(laneAt(5, 1)))
	h.wantParked()
}

func retry(t *ruleTest) {
	h := t.startParking("a", "b", "c")
	h.apply(2, "a", "b", "c")
	before := h.wantParked("a", "b", "c")
	t.rejections.Store("a", pipeline.Permanent(errors.New("another reason")))
	t.rejections.Store("b", nil)
	t.rejections.Store("c", nil)
	// A stream may be asked to retry what it parked under another policy.
	t.must("Release", h.release("done"))
	t.park = false
	h = t.takeLease("second", longLease)
	t.must("Commit", h.unpark(before[:2]).commit(laneAt(3, 1)))
	after := h.wantParked("a", "c")[0]
	t.require(after.Number == before[0].Number && strings.Contains(after.Reason, "another reason"),
		"the entry %d has become %d, with the reason %q", before[0].Number, after.Number, after.Reason)
	t.wantEffects("b")
}

func drop(t *ruleTest) {
	h := t.startParking("a", "b", "c")
	h.apply(2, "a", "b")
	last := h.wantParked("a", "b")[1].Number
	t.must("Commit", h.unpark(nil, last).commit(laneAt(3, 1)))
	h.wantParked("a")
	h.apply(4, "c")
	next := h.wantParked("a", "c")[1].Number
	t.require(next > last, "the number %d was given after %d", next, last)
	t.wantEffects()
}

func mailbox(t *ruleTest) {
	h := t.start(longLease, 1)
	ours, _ := h.sink.(pipeline.Mailbox)
	theirs, _ := t.newProcess().(pipeline.Mailbox)
	wantPosted := func(stream, want string) {
		t.await("the request is", want, func() string {
			got, err := ours.Posted(t.ctx, stream)
			t.must("Posted", err)
			if got == nil {
				return "nil"
			}
			return toJSON(got)
		})
	}
	wantPosted(t.stream, "nil")
	open := h.begin(0, 2, "a")
	for _, request := range []string{"rebuild", "retry"} {
		t.must("Post", theirs.Post(t.ctx, t.stream, reportOf(request)))
		wantPosted(t.stream, string(reportOf(request)))
	}
	t.must("Commit after a Post", open.commit(laneAt(2, 1)))
	t.must("Renew after a Post", h.lease.Renew(t.ctx, reportOf("alive")))
	wantPosted(t.stream, string(reportOf("retry")))
	wantPosted(t.stream+"-other", "nil")
}
