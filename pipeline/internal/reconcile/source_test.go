package reconcile

import (
	"fmt"
	"slices"
	"testing"
)

func TestIndexFindsTheTargetsThatShareACollection(t *testing.T) {
	var x index
	x.add("a", topic("a", "shop.a").Source)
	x.add("b", topic("b", "shop.b").Source)
	x.add(PatternTarget, topics("shop", "^c").Source)
	for _, c := range []struct {
		source Source
		want   []string
	}{
		{topic("", "shop.a").Source, []string{"a"}},
		{topic("", "shop.c").Source, []string{PatternTarget}},
		{topic("", "prod.a").Source, nil},
		{topics("prod", "").Source, []string{PatternTarget}}, // nobody can tell what two patterns share
		{topics("shop", "^b").Source, []string{PatternTarget, "b"}},
	} {
		if got := x.overlapping(c.source); !slices.Equal(got, c.want) {
			t.Errorf("%s overlaps %v, want %v", c.source, got, c.want)
		}
	}
}

// manyTopics returns a ledger of n named collections, and a process that spells them with their database.
func manyTopics(n int) (Ledger, Process) {
	var bare, qualified []Target
	for i := range n {
		name := fmt.Sprintf("c%05d", i)
		bare, qualified = append(bare, topic(name, "shop."+name)), append(qualified, topic("shop."+name, "shop."+name))
	}
	return Ledger{Resolved: true, Database: "shop", Targets: Decide(Ledger{}, in("shop", bare...)).Targets}, in("", qualified...)
}

// A walk consults its Except for every collection, and the plan stores it with every chunk.
func TestCopyOfAPatternOmitsManyNamesWithOneSource(t *testing.T) {
	ledger, _ := manyTopics(100)
	verdicts := Decide(ledger, in("shop", topics("shop", ""))).Verdicts
	if len(verdicts) != 1 || len(verdicts[0].Except) != 1 {
		t.Fatalf("the verdicts are %+v", verdicts)
	}
	if except := verdicts[0].Except[0]; !except.Selects("shop.c00042") || except.Selects("shop.c00100") {
		t.Errorf("the copy omits %s", except)
	}
}

func BenchmarkDecide(b *testing.B) {
	for _, n := range []int{1000, 4000} {
		ledger, process := manyTopics(n)
		b.Run(fmt.Sprint(n, " topics"), func(b *testing.B) {
			for b.Loop() {
				Decide(ledger, process)
			}
		})
	}
}
