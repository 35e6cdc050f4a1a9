package sinktest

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
