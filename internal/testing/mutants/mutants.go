package main

// mutant is a fault that is put back into the code, with the tests that must notice it.
type mutant struct {
	name   string
	edits  []edit
	suites []suite
}

// edit replaces old, which must occur exactly once, in a file named from the module's root.
type edit struct{ file, old, new string }

// suite is a run of go test that must pass without the mutant and fail with it.
type suite struct {
	packages []string
	run      string
	// evidence is a pattern for what the failure must say. It tells the loss itself from a mutant that
	// only breaks something else.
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
	lostEvent   = `(the mark passed|.* was applied before|one lane committed)`
	wrongTarget = `(one walk gave|\w+ (holds|was never given|was given|was told of))`
	wrongOpen   = "the source was opened"
	checkCall   = "err = recovery.Check(reader.Opening(), again.Ledger)"
	staleFirst  = "^TestLossDStaleReading"
)

var anyPlan = edit{"pipeline/router.go", "!d.part.under.govern(row.Lane)", "false"}

var mutants = []mutant{
	{
		name: "A: an event that was BUSY when the source failed counts as seen after the reopen",
		edits: []edit{
			{"pipeline/health.go", "type health struct {", "type health struct {\nseen sync.Map"},
			{"pipeline/subscriber.go", "s.lanes.abandon()", "s.health.seen.Store(s.lane, p.end.Position)\ns.lanes.abandon()"},
			{"pipeline/router.go", "d.attempt = attempt", `d.attempt = attempt
				if seen, ok := c.health.seen.Load(d.lane); ok && seen.(checkpoint.Position).After(stored) {
					stored = seen.(checkpoint.Position)
				}`},
		},
		suites: []suite{named("^TestLossA", passedE), simulation(lostEvent)},
	},
	{
		name: "B: a BUSY span is acknowledged",
		edits: []edit{
			{"pipeline/router.go", "return lockErr", "c.health.attemptEnded(d.lane, lockErr)\nreturn nil"},
			// Otherwise the next claim finds the hole, and the replay fills it.
			{"dedup/claim.go", "c.After.After(stored), ", ""},
		},
		suites: []suite{named("^TestLossB", passedE), simulation(lostEvent)},
	},
	{
		name:   "B across lanes: the mark follows the lane that is furthest ahead",
		edits:  []edit{{"checkpoint/ledger.go", "slices.MinFunc(l, byPosition)", "slices.MaxFunc(l, byPosition)"}},
		suites: []suite{named("^TestLossB", passedE), simulation(lostEvent)},
	},
	{
		name: "C: when the source fails, what it has delivered is stored as done",
		edits: []edit{
			{"pipeline/session.go", "type session struct {", "type session struct {\ndelivered checkpoint.Checkpoint"},
			{"pipeline/session.go", "return s.lanes.put(ctx, after, span)", "s.delivered = span.Checkpoint\nreturn s.lanes.put(ctx, after, span)"},
			{"pipeline/session.go", "unfinished := s.lanes.finish(patient)", `if !patient && s.lanes.reading.Err() == nil {
					s.lanes.stopWorking()
					_ = s.lanes.finish(false)
					if record, err := t.read(ctx); err == nil {
						_ = rewrite(ctx, t.held, record.Ledger, record.Ledger.Advance(s.delivered), nil)
					}
					return err
				}
				unfinished := s.lanes.finish(patient)`},
		},
		suites: []suite{named("^TestLossC", passedE), simulation(lostEvent)},
	},
	{
		name:  "D: the request is not checked",
		edits: []edit{{"pipeline/session.go", checkCall, "_ = again"}},
		suites: []suite{
			named("^TestLossDResumeAfter", "opened with resumeAfter on an invalidate"),
			named("^TestLossDStaleToken", "opened with the token"),
			named(staleFirst, wrongOpen),
			simulation(wrongOpen),
		},
	},
	{
		name:   "D: the request is checked against the reading that it was made from",
		edits:  []edit{{"pipeline/session.go", checkCall, "_, err = again, recovery.Check(reader.Opening(), checkpoint.NewLedger(mark, 1))"}},
		suites: []suite{named(staleFirst, wrongOpen), simulation(wrongOpen)},
	},
	{
		name:   "fence: a claim does not compare epochs",
		edits:  []edit{{"dedup/claim.go", "c.Epoch.Admit(row.Epoch)", "error(nil)"}},
		suites: []suite{named("^TestFencedHolder", "had fenced it"), simulation(".* had fenced it")},
	},
	{
		name:   "replay: a lane that stands inside a span applies all of it",
		edits:  []edit{{"pipeline/router.go", "events[i].Position.After(stored)", "!stored.IsZero()"}},
		suites: []suite{simulation(".* was applied twice")},
	},
	{
		name:   "barrier: it does not wait for the other lanes",
		edits:  []edit{{"pipeline/lanes.go", "slices.ContainsFunc(l.queues, ", "slices.ContainsFunc(l.queues[:1], "}},
		suites: []suite{named("^TestBarrier", "the barrier drop was applied before E"), simulation("the barrier")},
	},
	{
		name:   "memory: the reader does not wait for room",
		edits:  []edit{{"pipeline/lanes.go", "l.bytes == 0 ||", "true ||"}},
		suites: []suite{named("^TestSlowSink", "bytes in flight"), simulation(".* bytes in flight")},
	},
	{
		name:   "once: the run ends when all is read, applied or not",
		edits:  []edit{{"pipeline/session.go", "if unfinished == nil ||", "if unfinished == nil || err == nil ||"}},
		suites: []suite{named("^TestOnceApplies", "returned nil before E"), simulation("the Once run")},
	},
	{
		name:   "copy: changes are not left to it",
		edits:  []edit{{"pipeline/leave.go", "if beyond[i] {", "if false && beyond[i] {"}},
		suites: []suite{named("^TestCopyGivesEachDocumentOnce", "beyond its copy's cursor"), simulation(".* (beyond its copy's cursor|twice)")},
	},
	{
		name:   "copy: a claim ignores the revision and the plan",
		edits:  []edit{{"dedup/claim.go", "row.Lane.Revision != c.Revision, ", ""}, anyPlan},
		suites: []suite{named("^TestChunkThatLandsAfterItWasGivenUp", wrongTarget), simulation(wrongTarget)},
	},
	{
		name:   "copy: a claim takes any plan of its revision for its own",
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
		edits:  []edit{{"pipeline/walker.go", "if len(s.ledger) > 1 {", "if false {"}},
		suites: []suite{named("^TestStreamThatIsBehind", "changed in one of"), simulation("the plan has changed in one of")},
	},
	{
		name:   "copy: it counts on coming back to a name that it has passed",
		edits:  []edit{{"pipeline/walk.go", "collection > max(w.Passed, w.Collection)", "collection > w.Passed"}},
		suites: []suite{named("^TestPatternCopy", "was never given"), simulation(".* was never given")},
	},
	{
		name:   "verify: Met is not called",
		edits:  []edit{{"pipeline/router.go", "ok && len(met) > 0", "ok && false"}},
		suites: []suite{named("^TestVerifyUnderWrites", "which nothing has touched"), simulation("(a verify found fault|mirror holds nothing)")},
	},
	{
		name:   "deploy: an outdated process is let in",
		edits:  []edit{{"pipeline/internal/reconcile/decide.go", "case was.outdates(t) && !t.Overruled:", "case false:"}},
		suites: []suite{named("^TestOutdatedProcess", "back to its own mapping"), simulation("the outdated")},
	},
	{
		name: "edit: a changed database goes unnoticed",
		edits: []edit{
			{"pipeline/internal/reconcile/decide.go", `was == "" || now == "" || was == now`, `was == "" || true`},
			{"pipeline/wanted.go", `return database + "." + name`, `return "shop." + name`},
			{"pipeline/wanted.go", "Database: scope.Database, Match", `Database: strings.Replace(scope.Database, "staging", "shop", 1), Match`},
		},
		suites: []suite{simulation("after an edit, .* and the source has nothing")},
	},
	{
		name:   "edit: a collection is known by its spelling",
		edits:  []edit{{"pipeline/targets.go", `return t.needs[0].Target == "" &&`, "return false &&"}},
		suites: []suite{simulation("after an edit, .* holds")},
	},
	{
		name:   "edit: a truncated table is not rebuilt",
		edits:  []edit{{"pipeline/internal/reconcile/decide.go", "why := t.Found.Damage", `why := ""`}},
		suites: []suite{simulation("after an edit, table holds nothing")},
	},
	{
		name:   "transaction: its pieces commit one by one",
		edits:  []edit{{"pipeline/transaction.go", "d.pieces = whole && d.part.partial", "d.pieces = whole && false"}},
		suites: []suite{named("^TestTransactionInPiecesCommitsOnce", "one lane committed"), simulation("one lane committed")},
	},
	{
		name:   "transaction: a BUSY attempt is made again without the pieces that it had taken",
		edits:  []edit{{"pipeline/subscriber.go", "!busy || d.continued", "!busy"}},
		suites: []suite{named("^TestSinkThatIsBusyAfterTheFirstPiece", "the mark passed B")},
	},
	{
		name:   "rebuild: it waits for a walk that has missed changes",
		edits:  []edit{{"pipeline/request.go", " && !w.Missed", ""}},
		suites: []suite{named("^TestRebuildDoesNotJoin", "what the rebuild has left")},
	},
}
