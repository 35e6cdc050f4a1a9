package main

// mutant is a fault that is put back into the code, with the tests that must notice it.
type mutant struct {
	name   string
	edits  []edit
	suites []suite
}

// edit replaces old, which must occur exactly once, in a file whose path is relative to the module's root.
type edit struct{ file, old, new string }

// suite is a run of go test that must pass without the mutant and fail with it.
type suite struct {
	packages []string
	run      string
	// evidence is a pattern that the failure must match. It distinguishes the intended loss from a mutant that only
	// breaks something else.
	evidence string
}

func named(run, evidence string) suite {
	return suite{packages: []string{"./pipeline"}, run: run, evidence: evidence}
}

func simulation(evidence string) suite {
	return suite{packages: []string{"./internal/testing/sim"}, run: "^TestSimulation$", evidence: "invariant broken: " + evidence}
}

const (
	passedE     = "the mark passed E, which is not applied"
	lostEvent   = `(the mark passed|\w+ lacks |.* was applied before|one lane committed)`
	wrongTarget = `(one walk gave|\w+ (holds|was never given|was given|was told of))`
	wrongOpen   = "the source was opened"
	checkCall   = "err = recovery.Check(reader.Opening(), again.Ledger)"
	finishCall  = "unfinished := s.queue.lanes.Finish(waitIfBusy)"
	staleFirst  = "^TestLossDStaleReading"
)

var drawnViews = suite{packages: []string{"./sinks/postgres/internal/viewtest"}, run: "Drawn|Traps"}

var anyPlan = edit{"pipeline/apply.go", "!batch.Tag.revision.Matches(row.Lane)", "false"}

var mutants = []mutant{
	{
		name: "A: an event that was BUSY when the source failed counts as seen after the reopen",
		edits: []edit{
			{"pipeline/apply_transaction.go", "type largeTransactions struct {", "type largeTransactions struct {\nseen [64]checkpoint.Position"},
			{"pipeline/internal/lanes/lanes.go", "type Config[E, T any] struct {", "type Config[E, T any] struct {\nAbandoned func(int, Batch[E, T])"},
			{"pipeline/internal/lanes/subscriber.go", "s.lanes.abandoned = true", "s.lanes.abandoned = true; s.lanes.config.Abandoned(s.lane, b)"},
			{"pipeline/apply.go", "Failed: a.failed,", `Failed: a.failed,
				Abandoned: func(lane int, b lanes.Batch[Event, batchPlan]) { a.transactions.seen[lane] = b.End.Position },`},
			{"pipeline/apply.go", "w.lane, w.projected = row.Lane, false", `w.lane, w.projected = row.Lane, false
				if seen := a.transactions.seen[lane]; seen.After(stored) {
					stored = seen
				}`},
		},
		suites: []suite{named("^TestLossA", passedE), simulation(lostEvent)},
	},
	{
		name: "B: a BUSY span is acknowledged",
		edits: []edit{
			{"pipeline/apply.go", `return "", lockErr`, "return dedup.Applied, nil"},
			// Otherwise the next claim notices the missing span, and the stream reads it again.
			{"dedup/claim.go", "c.After.After(stored), ", ""},
		},
		// A schedule that edits the file notices the lost change in the target's contents.
		suites: []suite{named("^TestLossB", passedE+"|gave up waiting until a claim is BUSY"), simulation("(" + lostEvent + `|after an edit, \w+ holds)`)},
	},
	{
		name:   "B across lanes: the mark follows the lane that is furthest ahead",
		edits:  []edit{{"checkpoint/ledger.go", "slices.MinFunc(l, byPosition)", "slices.MaxFunc(l, byPosition)"}},
		suites: []suite{named("^TestLossB", passedE), simulation(lostEvent)},
	},
	{
		name: "C: when the source fails, what it has delivered is stored as done",
		edits: []edit{
			{"pipeline/internal/lanes/lanes.go", "// Reading returns", "func (l *Lanes[E, T]) Abort() { l.stopWorking() }\n// Reading returns"},
			{"pipeline/session.go", "type session struct {", "type session struct {\ndelivered checkpoint.Checkpoint"},
			{"pipeline/session.go", "return s.putInLogOrder(ctx, from, span)", "s.delivered = span.Checkpoint\nreturn s.putInLogOrder(ctx, from, span)"},
			{"pipeline/session.go", finishCall, `if !waitIfBusy && s.queue.lanes.Reading().Err() == nil {
					s.queue.lanes.Abort()
					_ = s.queue.lanes.Finish(false)
					if record, err := s.stream.read(context.Background()); err == nil {
						_ = rewriteLedger(context.Background(), s.loader.lease, record.Ledger, record.Ledger.Advance(s.delivered), nil)
					}
					return err
				}
				` + finishCall},
		},
		suites: []suite{named("^TestLossC", passedE), simulation(lostEvent)},
	},
	{
		name:  "D: the request is not checked",
		edits: []edit{{"pipeline/holder_sessions.go", checkCall, "_ = again"}},
		suites: []suite{
			named("^TestLossDResumeAfter", "opened with resumeAfter on an invalidate"),
			named("^TestLossDStaleToken", "opened with the token"),
			named(staleFirst, wrongOpen),
			simulation(wrongOpen),
		},
	},
	{
		name:   "D: the request is checked against the reading that it was made from",
		edits:  []edit{{"pipeline/holder_sessions.go", checkCall, "_, err = again, recovery.Check(reader.Opening(), checkpoint.NewLedger(mark, 1))"}},
		suites: []suite{named(staleFirst, wrongOpen), simulation(wrongOpen)},
	},
	{
		name:   "fence: a claim does not compare epochs",
		edits:  []edit{{"dedup/claim.go", "c.Epoch.Admit(row.Epoch)", "error(nil)"}},
		suites: []suite{named("^TestFencedHolder", "had fenced it"), simulation(".* had fenced it")},
	},
	{
		name:   "replay: a lane that stands inside a span applies all of it",
		edits:  []edit{{"pipeline/apply.go", "events[i].Position.After(stored)", "!stored.IsZero()"}},
		suites: []suite{simulation(".* (was applied twice|its sequence does not rise)")},
	},
	{
		name:   "barrier: it does not wait for the other lanes",
		edits:  []edit{{"pipeline/internal/lanes/lanes.go", "slices.ContainsFunc(l.queues, ", "slices.ContainsFunc(l.queues[:1], "}},
		suites: []suite{named("^TestBarrier", "the barrier drop was applied before E"), simulation("the barrier")},
	},
	{
		name:   "memory: the reader does not wait for room",
		edits:  []edit{{"pipeline/internal/lanes/lanes.go", "l.bytes == 0 ||", "true ||"}},
		suites: []suite{named("^TestSlowSink", "bytes in flight"), simulation(".* bytes in flight")},
	},
	{
		name:   "once: the run ends when all is read, applied or not",
		edits:  []edit{{"pipeline/session.go", "if unfinished == nil ||", "if unfinished == nil || err == nil ||"}},
		suites: []suite{named("^TestOnceApplies", "returned nil before E"), simulation("the Once run")},
	},
	{
		name:   "copy: changes beyond its cursor are not deferred to it",
		edits:  []edit{{"pipeline/walk_chunks.go", "case !beyond[i] || ", "case true || !beyond[i] || "}},
		suites: []suite{named("^TestCopyGivesEachDocumentOnce", "beyond its copy's cursor"), simulation(".* (beyond its copy's cursor|twice|fell from)")},
	},
	{
		name:   "copy: a claim ignores the revision and the plan",
		edits:  []edit{{"dedup/claim.go", "row.Lane.Revision != c.Revision, ", ""}, anyPlan},
		suites: []suite{named("^TestChunkThatLandsAfterItWasGivenUp", wrongTarget), simulation(wrongTarget)},
	},
	{
		name:   "copy: a claim accepts any plan that has its revision number",
		edits:  []edit{anyPlan},
		suites: []suite{named("^TestHoldersOfOneEpoch", wrongTarget)},
	},
	{
		name:   "copy: a step's claim ignores the exact position",
		edits:  []edit{{"dedup/claim.go", "c.Exact && stored != c.After", "false"}},
		suites: []suite{named("^TestStepHoldsOnlyAtItsOwnPosition", "(before the copy had ended|"+wrongTarget+")")},
	},
	{
		name:   "copy: a chunk is read with several lanes",
		edits:  []edit{{"pipeline/walk.go", "if laneCount > 1 {", "if false {"}},
		suites: []suite{simulation("the plan has changed in one of")},
	},
	{
		name:   "copy: it expects to return to a name that it has passed",
		edits:  []edit{{"pipeline/internal/plan/walk.go", "collection > max(w.Passed, w.Collection)", "collection > w.Passed"}},
		suites: []suite{named("^TestPatternCopy", "was never given"), simulation(".* was never given")},
	},
	{
		name:   "verify: Met is not called",
		edits:  []edit{{"pipeline/apply.go", "ok && len(changes) > 0", "ok && false"}},
		suites: []suite{named("^TestVerifyUnderWrites", "which nothing has touched"), simulation("(a verify found fault|(mirror|after an edit, table) holds nothing)")},
	},
	{
		name:   "deploy: an outdated process is let in",
		edits:  []edit{{"pipeline/internal/reconcile/decide.go", "case was.outdates(t) && !t.RebuildRequested:", "case false:"}},
		suites: []suite{named("^TestOutdatedProcess", "back to its own mapping"), simulation("the outdated")},
	},
	{
		name: "edit: a changed database goes unnoticed",
		edits: []edit{
			{"pipeline/internal/reconcile/decide.go", `was == "" || now == "" || was == now`, `was == "" || true`},
			{"pipeline/internal/plan/target.go", `return database + "." + name`, `return "shop." + name`},
			{"pipeline/stream_targets.go", "Database: scope.Database, Match", `Database: strings.Replace(scope.Database, "staging", "shop", 1), Match`},
		},
		suites: []suite{simulation("after an edit, .* and the source has nothing")},
	},
	{
		name:   "edit: a collection is known by its spelling",
		edits:  []edit{{"pipeline/stream_targets.go", `s.needs[t.Name][0].Target == "" &&`, "false &&"}},
		suites: []suite{simulation("after an edit, .* holds")},
	},
	{
		name:   "edit: a truncated table is not rebuilt",
		edits:  []edit{{"pipeline/internal/reconcile/decide.go", "why := t.Found.Damage", `why := ""`}},
		suites: []suite{simulation("after an edit, table holds nothing")},
	},
	{
		name:   "transaction: its batches commit one by one",
		edits:  []edit{{"pipeline/apply_transaction.go", "canContinue && d.Batch.Partial", "canContinue && false"}},
		suites: []suite{named("^TestLargeTransactionCommitsOnce", "one lane committed"), simulation("one lane committed")},
	},
	{
		name:   "transaction: a BUSY attempt is made again without the batches that it had already freed",
		edits:  []edit{{"pipeline/internal/lanes/subscriber.go", "!busy || d.continued", "!busy"}},
		suites: []suite{named("^TestSinkThatIsBusyAfterTheFirstBatch", "the mark passed B")},
	},
	{
		name:   "rebuild: it waits for a walk that has missed changes",
		edits:  []edit{{"pipeline/internal/plan/request.go", " && !w.Missed", ""}},
		suites: []suite{named("^TestRebuildDoesNotJoin", "what the rebuild has left")},
	},
	{
		name:   "middleware: one that never calls its handler moves the mark",
		edits:  []edit{{"pipeline/apply_middleware.go", "case !p.called:", "case false:"}},
		suites: []suite{named("^TestMiddlewareThatDoesNot", "")},
	},
	{
		name:   "lease: a holder that cannot advance keeps it",
		edits:  []edit{{"pipeline/holder_giveway.go", "h.stop(&gaveWayError{fault})", "_ = fault"}},
		suites: []suite{named("^TestHolderThatCannotAdvanceGivesWay", "")},
	},
	{
		name:   "Kafka: the first broker to answer is believed",
		edits:  []edit{{"internal/kafkawire/cluster.go", "best := newest(answers)", "best := answers[0]"}},
		suites: []suite{{packages: []string{"./internal/kafkawire"}, run: "^TestACutOffBrokerIsLeftWithoutAnyError"}},
	},
	{
		name:   "tenants: a repair of one removes another's row",
		edits:  []edit{{"sinks/postgres/internal/write/evict.go", "!table.Covers(walk.Origins, h.id) || ", ""}},
		suites: []suite{{packages: []string{"./sinks/postgres"}, run: "^TestOrigins$"}},
	},
	{
		name:   "soft deletes: a document's last state is folded away",
		edits:  []edit{{"sinks/postgres/internal/write/call.go", " || marksAny(m, events)", ""}},
		suites: []suite{{packages: []string{"./sinks/postgres"}, run: "^TestSoftDeletesAndHistories$"}},
	},
	{
		name:   "conversions: a local time that occurs twice is guessed",
		edits:  []edit{{"internal/mapper/convert_zone.go", "return 0, errRepeatedTime", "return before, nil"}},
		suites: []suite{{packages: []string{"./internal/mapper"}, run: "^TestPostgresReadsBack$"}},
	},
	{
		name:   "views: a changed row leads only to the keys of its new values",
		edits:  []edit{{"sinks/postgres/internal/viewcompile/bykey.go", "having sum(%s) <> 0", "having sum(%s) > 0"}},
		suites: []suite{drawnViews},
	},
	{
		name:   "views: the preserved side of a left join is thought to need a match",
		edits:  []edit{{"sinks/postgres/internal/viewcompile/graph.go", "aliases(join.Rarg), optional", "aliases(item), optional"}},
		suites: []suite{drawnViews},
	},
	{
		name:   "views: a fill that fails is not tried again at the source's head",
		edits:  []edit{{"pipeline/views_walk.go", "if r.head.After(at.Position) {", "if false {"}},
		suites: []suite{named("^TestAFillThatFailsHalts", "")},
	},
	{
		name:   "routes: a repair's tombstone removes another document with the key",
		edits:  []edit{{"sinks/kafka/internal/verify/removal.go", "if use != keyUnused {", "if false {"}},
		suites: []suite{{packages: []string{"./sinks/kafka"}, run: "^TestOnARealBroker$/^routes$"}},
	},
	{
		name:   "cursors: a slice takes over although it lacks the last event",
		edits:  []edit{{"internal/timeslice/timeslice.go", "return rest, false, errDisagree", "return reply.From(i), true, nil"}},
		suites: []suite{{packages: []string{"./internal/timeslice"}, run: "^TestAnyLog", evidence: "events came those from"}},
	},
	{
		name:  "cursors: the event at which a slice takes over is followed by a gap",
		edits: []edit{{"internal/timeslice/timeslice.go", "reply.From(i + 1)", "reply.From(min(i+2, reply.Count()))"}},
		suites: []suite{
			simulation(lostEvent),
			{packages: []string{"./sources/mongodb/internal/changestream"}, run: "^TestSeveralCursors", evidence: "unlike that of one cursor|has passed event"},
		},
	},
	{
		name:   "one round trip: the server does not compare the lane",
		edits:  []edit{{"sinks/postgres/internal/ledger/assumed.go", "state::text = $4", "$4 = $4"}},
		suites: []suite{{packages: []string{"./sinks/postgres"}, run: "^TestRoundTrips$"}},
	},
	{
		name:   "one round trip: a deposed holder commits",
		edits:  []edit{{"sinks/postgres/internal/ledger/assumed.go", "epoch = $3", "epoch >= $3"}},
		suites: []suite{{packages: []string{"./sinks/postgres"}, run: "^TestOneRoundTripUnderFaults$"}},
	},
}
