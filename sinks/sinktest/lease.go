package sinktest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func (t *ruleTest) wantEmptyRecord(sink pipeline.Sink) {
	r := t.read(sink, t.stream)
	t.require(len(r.Ledger)+len(r.Owner)+len(r.Report)+len(r.Gaps) == 0 && r.Parked == 0, "a stream that has never run has %s", toJSON(r))
}

func readBeforePrepare(t *ruleTest) {
	sink := t.store.Open()
	t.wantEmptyRecord(sink)
	if parker, ok := sink.(pipeline.Parker); ok {
		entries, err := parker.Parked(t.ctx, t.stream, 0)
		t.must("Parked", err)
		t.require(len(entries) == 0, "%d events are parked", len(entries))
	}
	t.require(slices.ContainsFunc(sink.Needs(), func(n pipeline.Need) bool { return n.Selects(Collection) }),
		"the sink does not need the collection %s", Collection)
	t.wantEmptyRecord(t.newProcess())
}

func prepareKeepsAll(t *ruleTest) {
	h := t.start(longLease, 1)
	h.apply(2, "a")
	t.newProcess()
	t.must("a second Prepare", h.sink.Prepare(t.ctx))
	h.wantLedger(ledgerAt(2, 1))
	t.wantEffects("a")
}

func oneHolder(t *ruleTest) {
	sinks := []pipeline.Sink{t.newProcess(), t.newProcess(), t.newProcess(), t.newProcess()}
	for range 4 { // The first round finds no record, and the others find a released lease.
		var bidders sync.WaitGroup
		leases, errs := make([]pipeline.Lease, len(sinks)), make([]error, len(sinks))
		for i, sink := range sinks {
			bidders.Go(func() { leases[i], errs[i] = t.acquire(sink, strconv.Itoa(i), longLease) })
		}
		bidders.Wait()
		var winners []*holder
		for i, err := range errs {
			if err == nil {
				winners = append(winners, t.newHolder(sinks[i], leases[i]))
			} else {
				t.require(isHeld(err), "a rival's Acquire returned %v", err)
			}
		}
		t.require(len(winners) == 1, "%d of %d bids won", len(winners), len(sinks))
		winner := slices.Index(errs, nil)
		_, err := t.acquire(sinks[(winner+1)%len(sinks)], "late", longLease)
		held, ok := errors.AsType[*dedup.HeldError](err)
		t.require(ok && held.Owner == strconv.Itoa(winner), "a bid for the lease of %d returned %v", winner, err)
		t.require(winners[0].read().Owner == held.Owner, "Read does not name the holder")
		t.must("Release", winners[0].release("done"))
	}
}

func renewExtends(t *ruleTest) {
	h, standby := t.takeLease("first", shortLease), t.newProcess()
	for began := time.Now(); time.Since(began) < 3*shortLease/2; time.Sleep(shortLease / 10) {
		renewed := time.Now()
		t.must("Renew", h.lease.Renew(t.ctx, reportOf("alive")))
		lease, err := t.acquire(standby, "second", time.Millisecond)
		if err == nil {
			t.newHolder(standby, lease)
			// On a busy machine the lease may really have run out.
			t.require(time.Since(renewed) > shortLease*9/10, "the lease was taken %s after a renewal for %s", time.Since(renewed), shortLease)
			return
		}
		t.require(isHeld(err), "a standby's Acquire returned %v", err)
	}
}

func releaseFrees(t *ruleTest) {
	h := t.start(longLease, 1)
	t.must("Release", h.release("done"))
	t.require(h.lease.Renew(t.ctx, reportOf("late")) != nil, "a released lease was renewed")
	t.awaitOwner("")
	sink := t.newProcess()
	lease, err := t.acquire(sink, "second", longLease)
	t.must("Acquire after a Release", err)
	t.newHolder(sink, lease).wantLedger(ledgerAt(1, 1))
}

func leaseExpires(t *ruleTest) {
	t.start(shortLease, 1)
	t.awaitOwner("")
	t.takeLease("second", longLease).wantLedger(ledgerAt(1, 1))
	t.awaitOwner("second")
}

func epochRises(t *ruleTest) {
	lanes := t.lanes(3)
	first := t.start(shortLease, lanes)
	second := t.takeLease("second", longLease)
	t.must("Release", second.release("done"))
	third := t.takeLease("second", longLease) // A process may come back under the same name.
	a, b, c := first.lease.Epoch(), second.lease.Epoch(), third.lease.Epoch()
	t.require(a < b && b < c, "the epochs are %d, then %d by a takeover, then %d after a release", a, b, c)
	for lane := range lanes {
		third.begin(lane, 2).end()
	}
}

func reports(t *ruleTest) {
	h := t.takeLease("$first", longLease)
	t.awaitReport("$first")
	t.must("Renew", h.lease.Renew(t.ctx, reportOf(`it's "running"`)))
	t.awaitReport(`it's "running"`)
	t.must("Release", h.release("halted"))
	t.awaitReport("halted")

	sink := t.newProcess()
	stored := t.read(sink, t.stream).Report
	replaced := stored // a sink need not say what it replaces
	lease, err := sink.Acquire(t.ctx, pipeline.Bid{
		Stream: t.stream, Owner: "second", Lease: longLease, Report: reportOf("second"), Replaced: func(report json.RawMessage) { replaced = report },
	})
	t.must("Acquire after a Release", err)
	t.newHolder(sink, lease)
	t.require(bytes.Equal(replaced, stored), "Acquire says that it has replaced the report %s, and that was %s", replaced, stored)
}

func renewDoesNotWait(t *ruleTest) {
	lanes := t.lanes(2)
	h := t.start(longLease, lanes)
	for lane := range lanes {
		h.begin(lane, 2, "open"+strconv.Itoa(lane))
	}
	ctx, cancel := context.WithTimeout(t.ctx, waitLimit)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := h.sink.Read(ctx, h.stream)
		done <- errors.Join(err, h.lease.Renew(ctx, reportOf("busy")))
	}()
	select {
	case err := <-done:
		t.must("Renew or Read beside an attempt", err)
	case <-ctx.Done():
		t.require(false, "they have not returned in %s", waitLimit)
	}
}

func streamsAreIndependent(t *ruleTest) {
	one := t.start(longLease, 1)
	open := one.begin(0, 2, "a")
	t.stream += "-other"
	t.wantEmptyRecord(one.sink)
	lease, err := t.acquire(one.sink, "other", longLease)
	t.must("Acquire of another stream", err)
	other := t.newHolder(one.sink, lease)
	other.fenceAndRead()
	t.must("Rewrite of another stream", lease.Rewrite(t.ctx, nil, ledgerAt(7, 1), gapOf("other")))
	t.must("Commit after another stream's Fence", open.commit(laneAt(2, 1)))
	other.wantLedger(ledgerAt(7, 1))
	t.must("Release", other.release("done"))
	one.wantLedger(ledgerAt(2, 1))
	record := one.read()
	t.require(record.Owner == "first" && len(record.Gaps) == 0, "another stream has made the record %s", toJSON(record))
}

func deposedCommitsNothing(t *ruleTest) {
	old := t.start(shortLease, 1)
	successor := t.takeLease("second", longLease)
	t.wantDeposed("the deposed holder's attempt", old.trySpan(2, inserts(2, "stale")))
	successor.wantLedger(ledgerAt(1, 1))
	successor.apply(2, "fresh")
	t.wantEffects("fresh")
}

func fenceEndsAttempts(t *ruleTest) {
	lanes := t.lanes(2)
	last := lanes - 1
	frozen := t.start(shortLease, lanes).begin(last, 2, "stale")
	successor := t.takeLease("second", longLease)
	successor.begin(last, 2).end()
	t.require(frozen.commit(laneAt(2, lanes)) != nil, "its Commit returned nil")
	successor.wantLedger(ledgerAt(1, lanes))
	successor.apply(2, "fresh")
	if !t.traits.AtLeastOnce {
		t.wantEffects("fresh")
	}
}

func deposedRewritesNothing(t *ruleTest) {
	old := t.start(shortLease, 1)
	successor := t.takeLease("second", longLease)
	t.wantDeposed("Rewrite", old.lease.Rewrite(t.ctx, ledgerAt(1, 1), ledgerAt(9, 1), gapOf("stale")))
	successor.wantLedger(ledgerAt(1, 1))
	t.require(len(successor.read().Gaps) == 0, "its gap was stored")
}

func deposedRenewsNothing(t *ruleTest) {
	old := t.start(shortLease, 1)
	successor := t.takeLease("first", longLease) // Two holders can have the same name.
	t.must("Renew", successor.lease.Renew(t.ctx, reportOf("rightful")))
	open := successor.begin(0, 2, "fresh")
	t.wantDeposed("Renew", old.lease.Renew(t.ctx, reportOf("stale")))
	t.wantDeposed("Fence", old.lease.Fence(t.ctx))
	t.wantDeposed("Release", old.release("stale"))
	t.must("the successor's Commit", open.commit(laneAt(2, 1)))
	t.awaitOwner("first")
	t.awaitReport("rightful")
}
