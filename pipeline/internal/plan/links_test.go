package plan

import (
	"fmt"
	"strings"
	"testing"
)

// linkedTargets has a chain whose alphabetical order is wrong, a plain table, a table with a trigger, and a projector.
func linkedTargets() (Targets, Links) {
	targets := Targets{{Name: "audit", Refill: RefillReset}}
	for _, name := range []string{"invoices", "items", "orders", "rates", "users"} {
		targets = append(targets, &Target{Name: name, Refill: RefillCompare})
	}
	return targets, NewLinks(targets, map[string]Link{
		"invoices": {OneLane: true},
		"items":    {OneLane: true, Linked: true, RefersTo: []string{"orders"}},
		"orders":   {OneLane: true, Linked: true, RefersTo: []string{"users"}},
		"users":    {OneLane: true, Linked: true, RefersTo: []string{"users"}},
	})
}

func TestParentsAreFilledFirstAndSweptLast(t *testing.T) {
	targets, links := linkedTargets()
	p := new(Plan)
	p.Take(NewRequest(KindRebuild, targets), targets)
	var steps []string
	for len(p.Walks) > 0 {
		p.NoteLinkedWalks(links) // as after a restart at any step
		switch stage, w := p.Next(links); {
		case stage == Settling:
			steps, p.Unsettled = append(steps, "settle"), false
		case stage == Removing:
			steps, w.Removed = append(steps, "sweep "+w.Target), true
		case !w.Read:
			steps, w.Read = append(steps, "fill "+w.Target), true
		default:
			steps = append(steps, "end "+w.Target)
			p.End(w.Target)
		}
	}
	const want = "fill rates, end rates, fill invoices, end invoices, fill users, fill orders, fill items, " +
		"sweep items, sweep orders, sweep users, settle, end users, end orders, end items, fill audit, end audit"
	if got := strings.Join(steps, ", "); got != want {
		t.Fatalf("the steps are\n%s, want\n%s", got, want)
	}
}

func TestVerifyWaitsUntilThePlanIsSettled(t *testing.T) {
	_, links := linkedTargets()
	p := &Plan{Unsettled: true, Walks: []Walk{{Target: "users", Mode: Verify}}}
	if stage, _ := p.Next(links); stage != Settling {
		t.Fatalf("the stage is %d", stage)
	}
}

func TestRepairExtendsToRelatedTables(t *testing.T) {
	targets, links := linkedTargets()
	for _, c := range []struct {
		mode            Mode
		writes, deletes []string
		want            string
	}{
		{Repair, []string{"orders"}, nil, "repeat users;"},
		{Repair, nil, []string{"orders"}, "repair items;"},
		{Repair, nil, nil, ""},
		{Copy, []string{"orders"}, []string{"orders"}, ""},
	} {
		p, got := &Plan{Walks: []Walk{{Target: "orders", Mode: c.mode, Read: true}}}, ""
		for _, w := range p.Related(links, targets, c.writes, c.deletes) {
			got += fmt.Sprintf("%s %s;", w.Mode, w.Target)
			p.StartRelated(w)
		}
		if again := p.Related(links, targets, c.writes, c.deletes); got != c.want || len(again) > 0 {
			t.Errorf("%+v: got %q, and then %v", c, got, again)
		}
	}
}

func TestReferencedTableIsFilledBeforeAProjector(t *testing.T) {
	targets := Targets{{Name: "audit", Refill: RefillReset}, {Name: "orders", Refill: RefillCompare}}
	p := &Plan{Walks: []Walk{{Target: "audit", Mode: Copy}, {Target: "orders", Mode: Copy}}}
	for referenced, want := range map[bool]string{false: "audit", true: "orders"} {
		if _, w := p.Next(NewLinks(targets, map[string]Link{"orders": {Referenced: referenced}})); w.Target != want {
			t.Errorf("with Referenced %t, the first walk is of %s", referenced, w.Target)
		}
	}
}
