package plan

import (
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

func TestAHistoryIsRebuiltWithItsTableAndIsReplayedOnlyOnce(t *testing.T) {
	history := &Target{Name: "past", Refill: RefillCompare, KeepsPast: true, HistoryOf: "orders", Replayed: true}
	targets := Targets{{Name: "orders", Refill: RefillCompare, Replayed: true}, {Name: "other"}, history}
	chosen, err := targets.Choose([]string{"orders"})
	if err != nil || chosen.String() != "orders, past" {
		t.Fatalf("chose %s, %v", chosen, err)
	}
	p := Of(nil)
	p.Take(NewRequest(KindRebuild, chosen), targets)
	p.Apply(reconcile.Verdict{Action: reconcile.Rebuild}, history, false)
	if p.WalkOf("orders") == nil || p.WalkOf("past") != nil {
		t.Errorf("a rebuild has started %+v", p.Walks)
	}
	p.Apply(reconcile.Verdict{Action: reconcile.Copy}, history, false)
	if p.WalkOf("past") == nil {
		t.Error("a new history gets no replay")
	}
}
