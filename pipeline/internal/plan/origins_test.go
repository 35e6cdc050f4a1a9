package plan

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/origins"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

func tenantsTarget() *Target {
	rules := origins.New(nil, []*regexp.Regexp{regexp.MustCompile(`^t_(\w+)$`)})
	return &Target{Name: "orders", Refill: RefillCompare, Origins: rules, Selects: rules.Selects}
}

func wantWalks(t *testing.T, p *Plan, want string) {
	t.Helper()
	var walks []string
	for _, w := range p.AllWalks() {
		walks = append(walks, fmt.Sprint(w.Mode, w.Origins))
	}
	if got := strings.Join(walks, " "); got != want {
		t.Fatalf("the walks are %s, want %s", got, want)
	}
}

func TestOriginsJoinARepairOnlyUntilItBegins(t *testing.T) {
	p, orders := Of(nil), tenantsTarget()
	p.RepairOrigins(orders, []string{"b"})
	p.RepairOrigins(orders, []string{"a", "b"})
	if next := p.NextCollection(&p.Walks[0], orders, map[string]int64{"t_0": 1, "t_b": 1}); next != "t_b" {
		t.Errorf("the repair reads %s", next)
	}
	p.Walks[0].Begun = true
	p.RepairOrigins(orders, []string{"a"})
	wantWalks(t, p, "repair[a b] repair[a]")
	if !p.WillRepair("orders", "a") || p.WillRepair("orders", "b") {
		t.Error("only the queued repair can make up for a change that is skipped now")
	}
	p.End("orders")
	wantWalks(t, p, "repair[a]")
}

func TestARepairOfOriginsDoesNotStandInForARebuild(t *testing.T) {
	p, orders := Of(nil), tenantsTarget()
	limited := NewRequest(KindRebuild, Targets{orders}).Limit([]string{"a"})
	p.Take(limited, Targets{orders})
	if limited.Rebuilds(orders) || p.Rebuilding(orders) {
		t.Error("it counts as a rebuild of the whole target")
	}
	p.Take(NewRequest(KindRebuild, Targets{orders}), Targets{orders})
	wantWalks(t, p, "repair[]")
	if !p.Serving(limited.ID) {
		t.Error("the first request no longer waits")
	}
}

func TestAVerifyWaitsForRepairsButStillEnds(t *testing.T) {
	p, orders := Of(nil), tenantsTarget()
	verify := NewRequest(KindVerify, Targets{orders})
	p.Take(verify, Targets{orders})
	for range maxPostponed {
		p.Walks[0].Begun = true
		p.RepairOrigins(orders, []string{"a"})
		wantWalks(t, p, "repair[a] verify[]")
		if p.Served(verify.ID) || p.Queued[0].Begun {
			t.Fatal("the verify must start over")
		}
		p.End("orders")
	}
	p.RepairOrigins(orders, []string{"a"})
	wantWalks(t, p, "verify[] repair[a]")
	if !p.Copying() || !p.Incomplete(Targets{orders}) {
		t.Error("the queued repair is not waited for")
	}
}

// Otherwise the rows of a dropped collection would make bad events of a new collection's documents.
func TestTheRepairOfALinkedTargetNeverWaitsForAVerify(t *testing.T) {
	p, orders := Of(nil), tenantsTarget()
	p.Walks = []Walk{{Target: "orders", Mode: Verify, Begun: true, Postponed: maxPostponed}}
	p.RepairOrigins(orders, []string{"a"})
	p.NoteLinkedWalks(NewLinks(Targets{orders}, map[string]Link{"orders": {Linked: true, OneLane: true}}))
	wantWalks(t, p, "repair[a] verify[]")
	if !p.Unsettled {
		t.Error("changes may not wait for the repair")
	}
}

func TestAStreamDoesNotSettleBeforeAQueuedRepair(t *testing.T) {
	p, orders := Of(nil), tenantsTarget()
	links := NewLinks(Targets{orders}, map[string]Link{"orders": {Linked: true, OneLane: true}})
	p.Walks = []Walk{{Target: "orders", Mode: Copy, Begun: true, Read: true}}
	p.RepairOrigins(orders, []string{"a"})
	p.NoteLinkedWalks(links)
	if stage, _ := p.Next(links); stage != Walking || !p.Unsettled {
		t.Errorf("the next stage is %d, and Unsettled is %t", stage, p.Unsettled)
	}
}

func TestAPlanWithOriginsHasAFormatOfItsOwn(t *testing.T) {
	p := Of(nil)
	p.SetTargets("", map[string]reconcile.TargetState{"orders": {Origins: true}}, nil)
	if encoded := string(p.Encode()); !strings.HasPrefix(encoded, `{"format":4,`) {
		t.Errorf("an earlier release would accept %s", encoded)
	}
}
