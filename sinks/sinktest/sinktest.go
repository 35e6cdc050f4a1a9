// Package sinktest checks that a pipeline.Sink keeps the rules that the pipeline relies on. Call Run from a test, as
// examples/filesink does. The suite needs no source: it calls the sink as several competing processes would, and waits
// for leases of one second to expire. It cannot crash a store or cut its network, so it does not show that a commit is
// durable. Each rule is a subtest:
//
//   - ReadBeforePrepare: Read works before Prepare, and finds nothing of a stream that has never run.
//   - PrepareKeepsAll: Prepare can be called again, and changes nothing that is stored.
//   - OneHolder: One of several competing bids wins, and the others get a HeldError that names its owner.
//   - RenewExtends: A lease lasts for the holder's Bid.Lease from its last renewal.
//   - ReleaseFrees: A released lease can be taken at once, and its old holder cannot renew it.
//   - LeaseExpires: A silent holder's lease runs out, and can then be taken.
//   - EpochRises: Each holder has a higher epoch, which Fence stamps on every lane.
//   - Reports: Acquire, Renew and Release store their reports.
//   - RenewDoesNotWait: Renew and Read do not wait for attempts.
//   - StreamsAreIndependent: Each stream has its own lease and ledger.
//   - DeposedCommitsNothing: A deposed holder's new attempts end in ErrDeposed, and have no effect.
//   - FenceEndsAttempts: An attempt that began before a successor's Fence can neither commit nor keep its lane locked.
//   - DeposedRewritesNothing: A deposed holder's Rewrite returns ErrDeposed, and changes nothing.
//   - DeposedRenewsNothing: A deposed holder's Renew, Fence and Release return ErrDeposed, and do not affect its successor.
//   - CommitsTogether: Commit stores the lane and the effects.
//   - RollsBackTogether: Rollback frees the lane without moving it, and undoes the effects unless the sink is AtLeastOnce.
//   - FailureCommitsNothing: An effect that fails also fails its attempt, and is not a bad event.
//   - BadEventIsAFault: Without Bid.Park, a Permanent error fails its attempt with the cause BadEvent.
//   - Order: Effects are in the order of their events, within attempts and across them.
//   - Progress: A commit without events is stored, by the next Renew at the latest.
//   - LaneComesBack: Read and Begin return every field of a Lane as Commit or Rewrite stored it.
//   - Busy: Of two attempts on one lane, the second gets a BusyError or only one commits.
//   - LanesAreIndependent: Attempts on different lanes are open together, and each moves only its own.
//   - RewriteCompares: Rewrite changes nothing unless each stored lane has the position and revision of from.
//   - RewriteIsWhole: Rewrite replaces all lanes, or fails and stores neither a lane nor the gap.
//   - Gaps: Read returns the latest gaps as they were given, oldest first.
//   - Mailbox: Posted returns the last request that any process has posted to the stream.
//   - ParksBadEvents: With Bid.Park, bad events are listed and counted, and the others take effect.
//   - ParksDefects: An event with a Defect is parked as it is, not Whole, and has no effect.
//   - ParksWithItsSpan: Parking, Retry and Drop take effect only on Commit.
//   - ParksNoOutage: An error that is not Permanent parks nothing.
//   - ParkKeepsOrder: A document's later change waits behind a Whole entry, and removes an entry that is not Whole.
//   - Retry: Retry applies and removes the entries that are good now, and keeps the others with their new reasons.
//   - Drop: Drop removes the given entries, and their numbers are not used again.
package sinktest

import (
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Collection is the collection of the suite's events. They insert and replace documents whose _id is a string, which is
// also their Key.
const Collection = "orders"

const rulesAtOnce = 8

// Store is the database or broker in which sinks keep their ledgers and have their effects.
type Store struct {
	// Open returns a sink that stands for a new process: it shares only the store with the others. It must need
	// Collection, and have one effect for each event.
	Open func() pipeline.Sink
	// Effects returns the Key of each event whose effect a reader can see, in the order of the effects.
	Effects func() ([]string, error)
}

// NewStore returns a store that has no effects yet. It may share its ledgers with other stores, since no
// two rules name the same stream.
//
// Its sinks must call reject with an event's Key before the event's effect. If that returns an error, they must fail as
// if the effect had returned it.
type NewStore func(t *testing.T, reject func(key string) error) Store

// Traits declare where a sink promises less than the Postgres sink does.
type Traits struct {
	// OneLane says that Rewrite rejects a ledger of several lanes.
	OneLane bool
	// AtLeastOnce says that an attempt may have effects even if it does not commit.
	AtLeastOnce bool
}

// Run checks each rule in a subtest of that name, with a new store. The first rule expects a store that no sink has
// prepared, and the others then run eight at a time. The rules for pipeline.Mailbox and pipeline.Parker are skipped if
// the sink does not implement them. Run returns when all rules have ended.
func Run(t *testing.T, traits Traits, newStore NewStore) {
	t.Helper()
	run := func(t *testing.T, r rule) {
		if err := r.check(t, traits, newStore); err != nil {
			t.Fatalf("%s\nbut %v", r.statement, err)
		}
	}
	var sink pipeline.Sink
	t.Run(rules[0].name, func(t *testing.T) {
		sink = newStore(t, func(string) error { return nil }).Open()
		run(t, rules[0])
	})
	// The rules spend their time waiting, and t.Parallel would limit them to the number of processors.
	var running errgroup.Group
	running.SetLimit(rulesAtOnce)
	for _, r := range rules[1:] {
		if sink == nil || r.applies(sink, traits) {
			running.Go(func() error {
				t.Run(r.name, func(t *testing.T) { run(t, r) })
				return nil
			})
		}
	}
	_ = running.Wait() // Failures are reported to t.
}

// rule is one thing that the pipeline relies on.
type rule struct {
	name, statement string
	test            func(*ruleTest)
	// condition says which sinks the rule applies to. If it is nil, the rule applies to all.
	condition func(pipeline.Sink, Traits) bool
}

func (r rule) applies(sink pipeline.Sink, traits Traits) bool {
	return r.condition == nil || r.condition(sink, traits)
}

func is[T any](sink pipeline.Sink, _ Traits) bool {
	_, ok := sink.(T)
	return ok
}

func hasLanes(_ pipeline.Sink, traits Traits) bool { return !traits.OneLane }

var rules = []rule{
	{"ReadBeforePrepare", "Read works before Prepare, and finds nothing of a stream that has never run", readBeforePrepare, nil},
	{"PrepareKeepsAll", "Prepare can be called again, and changes nothing that is stored", prepareKeepsAll, nil},

	{"OneHolder", "One of several competing bids wins, and the others get a HeldError that names its owner", oneHolder, nil},
	{"RenewExtends", "A lease lasts for the holder's Bid.Lease from its last renewal", renewExtends, nil},
	{"ReleaseFrees", "A released lease can be taken at once, and its old holder cannot renew it", releaseFrees, nil},
	{"LeaseExpires", "A silent holder's lease runs out, and can then be taken", leaseExpires, nil},
	{"EpochRises", "Each holder has a higher epoch, which Fence stamps on every lane", epochRises, nil},
	{"Reports", "Acquire, Renew and Release store their reports", reports, nil},
	{"RenewDoesNotWait", "Renew and Read do not wait for attempts", renewDoesNotWait, nil},
	{"StreamsAreIndependent", "Each stream has its own lease and ledger", streamsAreIndependent, nil},

	{"DeposedCommitsNothing", "A deposed holder's new attempts end in ErrDeposed, and have no effect", deposedCommitsNothing, nil},
	{"FenceEndsAttempts", "An attempt that began before a successor's Fence can neither commit nor keep its lane locked", fenceEndsAttempts, nil},
	{"DeposedRewritesNothing", "A deposed holder's Rewrite returns ErrDeposed, and changes nothing", deposedRewritesNothing, nil},
	{"DeposedRenewsNothing", "A deposed holder's Renew, Fence and Release return ErrDeposed, and do not affect its successor", deposedRenewsNothing, nil},

	{"CommitsTogether", "Commit stores the lane and the effects", commitsTogether, nil},
	{"RollsBackTogether", "Rollback frees the lane without moving it, and undoes the effects unless the sink is AtLeastOnce", rollsBackTogether, nil},
	{"FailureCommitsNothing", "An effect that fails also fails its attempt, and is not a bad event", failureCommitsNothing, nil},
	{"BadEventIsAFault", "Without Bid.Park, a Permanent error fails its attempt with the cause BadEvent", badEventIsAFault, nil},
	{"Order", "Effects are in the order of their events, within attempts and across them", order, nil},
	{"Progress", "A commit without events is stored, by the next Renew at the latest", progress, nil},
	{"LaneComesBack", "Read and Begin return every field of a Lane as Commit or Rewrite stored it", laneComesBack, nil},
	{"Busy", "Of two attempts on one lane, the second gets a BusyError or only one commits", busy, nil},
	{"LanesAreIndependent", "Attempts on different lanes are open together, and each moves only its own", lanesAreIndependent, hasLanes},

	{"RewriteCompares", "Rewrite changes nothing unless each stored lane has the position and revision of from", rewriteCompares, nil},
	{"RewriteIsWhole", "Rewrite replaces all lanes, or fails and stores neither a lane nor the gap", rewriteIsWhole, nil},
	{"Gaps", "Read returns the latest gaps as they were given, oldest first", gaps, nil},

	{"Mailbox", "Posted returns the last request that any process has posted to the stream", mailbox, is[pipeline.Mailbox]},

	{"ParksBadEvents", "With Bid.Park, bad events are listed and counted, and the others take effect", parksBadEvents, is[pipeline.Parker]},
	{"ParksDefects", "An event with a Defect is parked as it is, not Whole, and has no effect", parksDefects, is[pipeline.Parker]},
	{"ParksWithItsSpan", "Parking, Retry and Drop take effect only on Commit", parksWithItsSpan, is[pipeline.Parker]},
	{"ParksNoOutage", "An error that is not Permanent parks nothing", parksNoOutage, is[pipeline.Parker]},
	{"ParkKeepsOrder", "A document's later change waits behind a Whole entry, and removes an entry that is not Whole", parkKeepsOrder, is[pipeline.Parker]},
	{"Retry", "Retry applies and removes the entries that are good now, and keeps the others with their new reasons", retry, is[pipeline.Parker]},
	{"Drop", "Drop removes the given entries, and their numbers are not used again", drop, is[pipeline.Parker]},
}
