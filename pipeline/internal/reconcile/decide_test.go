package reconcile

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func table(name, from, mapping string) Target {
	return Target{Name: name, Mapping: mapping, Source: Source{Names: []string{from}}, Rebuilder: Stream}
}

func topic(name, from string) Target {
	t := table(name, from, "k1")
	t.PerCollection, t.Publishes = true, true
	return t
}

func topics(database, match string) Target {
	t := topic(PatternTarget, "")
	t.Source = Source{Patterns: []Pattern{{Database: database, Match: match}}}
	return t
}

func with(t Target, change func(*Target)) Target {
	change(&t)
	return t
}

func in(database string, targets ...Target) Process {
	return Process{Database: database, Targets: targets, Copies: true, Existing: []string{"shop.a", "shop.b"}}
}

// after returns the ledger that some processes leave, each as an operator's rebuild and through its stored form.
func after(t *testing.T, processes ...Process) (ledger Ledger) {
	t.Helper()
	for _, p := range processes {
		p.Targets = append([]Target(nil), p.Targets...)
		for i := range p.Targets {
			p.Targets[i].RebuildRequested = true
		}
		data, err := json.Marshal(Decide(ledger, p).Targets)
		ledger = Ledger{Resolved: true, Database: p.Database}
		if err != nil || json.Unmarshal(data, &ledger.Targets) != nil {
			t.Fatalf("the targets cannot be stored: %v", err)
		}
	}
	return ledger
}

func summary(d Decision) string {
	verdicts := d.Stops()
	if len(verdicts) == 0 {
		verdicts = d.Verdicts
	}
	var all []string
	for _, v := range verdicts {
		text := strings.TrimSpace(string(v.Action) + " " + v.Target)
		if len(v.Except) > 0 {
			text += fmt.Sprint(" except ", v.Except)
		}
		if v.Reason == Outdated {
			text += " as outdated"
		}
		if v.Gap != "" && v.Action != RecordGap {
			text += " with a gap"
		}
		all = append(all, text)
	}
	return strings.Join(all, "; ")
}

func TestEachEditHasItsDecision(t *testing.T) {
	orders, a := table("orders", "shop.orders", "m1"), topic("a", "shop.a")
	remapped := table("orders", "shop.orders", "m2")
	mailer := with(table("mailer", "shop.orders", ""), func(t *Target) { t.NoCopy = true })
	scrub := func(collection string) func(*Target) {
		return func(t *Target) { t.Excluded = []Exclusion{{Collection: collection, Paths: []string{"ssn"}}} }
	}
	rebuilding, command := in("shop", remapped), in("shop", orders)
	rebuilding.RebuildsOnChange, command.Command = true, true
	for name, c := range map[string]struct {
		before []Process
		now    Process
		want   string
	}{
		"nothing":            {[]Process{in("shop", a, orders)}, in("shop", a, orders), ""},
		"another database":   {[]Process{in("shop", orders)}, in("prod", table("orders", "prod.orders", "m1")), "refuse"},
		"qualified names":    {[]Process{in("shop", a, orders)}, in("", orders, topic("shop.a", "shop.a")), ""},
		"another collection": {[]Process{in("", orders)}, in("", table("orders", "prod.orders", "m1")), "halt orders"},
		"a new table":        {[]Process{in("shop", a)}, in("shop", a, orders), "copy orders"},
		"a new mapping":      {[]Process{in("shop", orders)}, in("shop", remapped), "halt orders"},
		"the policy":         {[]Process{in("shop", orders)}, rebuilding, "rebuild orders"},
		"an old mapping":     {[]Process{in("shop", orders), in("shop", remapped)}, in("shop", orders), "halt orders as outdated"},
		"a table returns":    {[]Process{in("shop", a, orders), in("shop", a)}, in("shop", a, orders), "rebuild orders"},
		"a truncated table": {
			[]Process{in("shop", orders)}, in("shop", with(orders, func(t *Target) { t.Found = &DestinationState{Damage: "truncated"} })), "rebuild orders",
		},
		"a run drops what takes no copy": {[]Process{in("shop", mailer, orders)}, in("shop", orders), "record a gap mailer"},
		"a command lacks it":             {[]Process{in("shop", mailer, orders)}, command, "refuse mailer"},
		"it returns":                     {[]Process{in("shop", mailer, orders), in("shop", orders)}, in("shop", mailer, orders), "record a gap mailer"},

		"a name becomes a pattern": {[]Process{in("shop", a)}, in("shop", topics("shop", "")), "copy * except [shop.a]"},
		"a pattern becomes a name": {[]Process{in("shop", topics("shop", ""))}, in("shop", a), "go on *"},
		"a pattern widens":         {[]Process{in("shop", topics("shop", "^a"))}, in("shop", topics("shop", "")), "copy * except [/^a/ in shop]"},
		"a collection returns": {
			[]Process{in("shop", topics("shop", "")), in("shop", topics("shop", "^a"))}, in("shop", topics("shop", "")), "rebuild * except [/^a/ in shop]",
		},
		"a field is excluded":         {[]Process{in("shop", a)}, in("shop", with(a, scrub("a"))), "halt a"},
		"that of another collection":  {[]Process{in("shop", a)}, in("shop", with(a, scrub("b"))), ""},
		"an exclusion is respelled":   {[]Process{in("shop", with(a, scrub("a")))}, in("shop", with(a, scrub("shop.a"))), ""},
		"the file without it is back": {[]Process{in("shop", a), in("shop", with(a, scrub("a")))}, in("shop", a), "halt a as outdated"},
		"a format changes with the spelling": {
			[]Process{in("shop", a)}, in("shop", with(topics("shop", ""), func(t *Target) { t.Mapping = "k2" })), "halt *",
		},
	} {
		t.Run(name, func(t *testing.T) {
			ledger := after(t, c.before...)
			if got := summary(Decide(ledger, c.now)); got != c.want {
				t.Errorf("the decision is %q, want %q", got, c.want)
			}
			if !reflect.DeepEqual(ledger, after(t, c.before...)) {
				t.Error("Decide has changed the ledger that it was given")
			}
			for i := range c.now.Targets {
				c.now.Targets[i].Found = nil
			}
			if again := Decide(after(t, append(c.before, c.now)...), c.now); len(again.Verdicts) > 0 {
				t.Errorf("once the edit is stored, the same process still gets %q", summary(again))
			}
		})
	}
}

func TestLedgerOfFormat1GainsItsFactsWithNoCopy(t *testing.T) {
	old := func(database string) Ledger {
		return Ledger{Database: database, Targets: map[string]TargetState{"orders": {MappingVersion: MappingVersion{Mapping: "m1"}}, "a": {}, PatternTarget: {}}}
	}
	process := in("shop", topics("shop", "^b"), topic("a", "shop.a"), table("orders", "shop.orders", "m1"))
	decision := Decide(old("shop"), process)
	if got := summary(decision); got != "" {
		t.Errorf("an upgrade alone gives %q", got)
	}
	if !reflect.DeepEqual(decision.Targets, after(t, process).Targets) {
		t.Errorf("the upgraded ledger has %+v, which a new one would not", decision.Targets)
	}
	if got := summary(Decide(old("staging"), process)); got != "refuse" {
		t.Errorf("a checkpoint that was read in another database gives %q", got)
	}
}
