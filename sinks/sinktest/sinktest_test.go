package sinktest

import (
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

type defect int

const (
	none defect = iota
	needsPrepare
	prepareErasesEffects
	grantsEveryBid
	renewDoesNothing
	releaseKeepsLease
	neverExpires
	forgetsEpoch
	losesLastReport
	renewWaits
	sharesStreams
	commitsWhenDeposed
	checksOnlyAtBegin
	rewritesWhenDeposed
	renewsWhenDeposed
	losesEffects
	keepsEffectsOfRollback
	swallowsErrors
	hidesCause
	sortsEffects
	skipsEmptyCommits
	losesPlan
	locksNoLane
	storesAllLanes
	ignoresRevision
	keepsSurplusLanes
	listsNewestGapFirst
	keepsFirstRequest
	losesID
	appliesDefects
	parksAtOnce
	parksOutages
	overtakesParked
	retryLosesBad
	reusesNumbers
)

// defects holds for each rule a way to break it, and a part of the error that the rule must then report.
var defects = map[string]struct {
	defect defect
	want   string
}{
	"ReadBeforePrepare":      {needsPrepare, "Read failed"},
	"PrepareKeepsAll":        {prepareErasesEffects, "the effects are []"},
	"OneHolder":              {grantsEveryBid, "4 of 4 bids won"},
	"RenewExtends":           {renewDoesNothing, "after a renewal"},
	"ReleaseFrees":           {releaseKeepsLease, `the owner is "first"`},
	"LeaseExpires":           {neverExpires, `the owner is "first"`},
	"EpochRises":             {forgetsEpoch, "1 after a release"},
	"Reports":                {losesLastReport, `should be {"says":"halted"}`},
	"RenewDoesNotWait":       {renewWaits, ""}, // It reports either that the calls have not returned, or that they timed out.
	"StreamsAreIndependent":  {sharesStreams, "a stream that has never run has"},
	"DeposedCommitsNothing":  {commitsWhenDeposed, "attempt returned <nil>"},
	"FenceEndsAttempts":      {checksOnlyAtBegin, "its Commit returned nil"},
	"DeposedRewritesNothing": {rewritesWhenDeposed, "Rewrite returned <nil>"},
	"DeposedRenewsNothing":   {renewsWhenDeposed, "Renew returned <nil>"},
	"CommitsTogether":        {losesEffects, "the effects are []"},
	"RollsBackTogether":      {keepsEffectsOfRollback, `the effects are ["undone" "done"]`},
	"FailureCommitsNothing":  {swallowsErrors, "committed without one of its effects"},
	"BadEventIsAFault":       {hidesCause, "the error is"},
	"Order":                  {sortsEffects, "the effects are"},
	"Progress":               {skipsEmptyCommits, "the ledger is"},
	"LaneComesBack":          {losesPlan, "Begin found"},
	"Busy":                   {locksNoLane, "<nil> and <nil>"},
	"LanesAreIndependent":    {storesAllLanes, "the ledger is"},
	"RewriteCompares":        {ignoresRevision, "another revision"},
	"RewriteIsWhole":         {keepsSurplusLanes, "the ledger is"},
	"Gaps":                   {listsNewestGapFirst, "the gaps are"},
	"Mailbox":                {keepsFirstRequest, "the request is"},
	"ParksBadEvents":         {losesID, "came back as"},
	"ParksDefects":           {appliesDefects, "[] are parked"},
	"ParksWithItsSpan":       {parksAtOnce, `["a" "b"] are parked`},
	"ParksNoOutage":          {parksOutages, "committed without one of its effects"},
	"ParkKeepsOrder":         {overtakesParked, `["a"] are parked`},
	"Retry":                  {retryLosesBad, `["c"] are parked`},
	"Drop":                   {reusesNumbers, "the number 2 was given after 2"},
}

func storeWith(d defect) NewStore {
	return func(_ *testing.T, reject func(string) error) Store {
		m := &memory{defect: d, reject: reject, streams: map[string]*stream{}}
		return Store{
			Open: func() pipeline.Sink { return m },
			Effects: func() ([]string, error) {
				defer m.lock()()
				return slices.Clone(m.effects), nil
			},
		}
	}
}

func TestEachRulePassesACorrectSinkAndFailsABrokenOne(t *testing.T) {
	for _, r := range rules {
		t.Run(r.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if err := r.check(t, Traits{}, storeWith(none)); err != nil {
					t.Errorf("a correct sink fails: %v", err)
				}
				broken := defects[r.name]
				if err := r.check(t, Traits{}, storeWith(broken.defect)); err == nil || !strings.Contains(err.Error(), broken.want) {
					t.Errorf("a broken sink gives %v, want %q", err, broken.want)
				}
			})
		})
	}
}

func TestEveryRuleHasItsOwnDefectAndIsDocumented(t *testing.T) {
	source, err := os.ReadFile("sinktest.go")
	if err != nil {
		t.Fatal(err)
	}
	used := map[defect]bool{none: true}
	for _, r := range rules {
		if d := defects[r.name].defect; used[d] {
			t.Errorf("%s has no defect of its own", r.name)
		} else {
			used[d] = true
		}
		if item := "- " + r.name + ": " + r.statement + "."; !strings.Contains(string(source), item) {
			t.Errorf("the package comment lacks %s", item)
		}
	}
	if len(defects) != len(rules) {
		t.Errorf("there are %d defects for %d rules", len(defects), len(rules))
	}
}

func TestTraitsChangeWhatIsChecked(t *testing.T) {
	named := func(name string) rule {
		return rules[slices.IndexFunc(rules, func(r rule) bool { return r.name == name })]
	}
	synctest.Test(t, func(t *testing.T) {
		if named("RewriteIsWhole").check(t, Traits{OneLane: true}, storeWith(none)) == nil {
			t.Error("a sink with OneLane passes although it takes several lanes")
		}
		if err := named("RollsBackTogether").check(t, Traits{AtLeastOnce: true}, storeWith(keepsEffectsOfRollback)); err != nil {
			t.Errorf("a sink that is AtLeastOnce fails because it keeps a rollback's effects: %v", err)
		}
		if named("CommitsTogether").check(t, Traits{AtLeastOnce: true}, storeWith(losesEffects)) == nil {
			t.Error("a sink that is AtLeastOnce passes although it loses effects")
		}
	})
}
