package reconcile

import (
	"slices"
	"testing"
)

func TestAReselectionRepairsOnlyTheOriginsThatChange(t *testing.T) {
	names := func(database string, names ...string) Selection { return Selection{database, Source{Names: names}} }
	pattern := func(matches ...string) Selection {
		s := Selection{Database: "db"}
		for _, match := range matches {
			s.Source.Patterns = append(s.Source.Patterns, Pattern{Database: "db", Match: match})
		}
		return s
	}
	existing, stored := []string{"db.t_a", "db.t_b", "db.u_a"}, []string{"a", "b", "dropped"}
	for name, c := range map[string]struct {
		change Reselection
		want   []string
	}{
		"another list":        {Reselection{names("db", "db.x", "db.y"), names("db", "db.y", "db.z")}, []string{"x", "z"}},
		"another spelling":    {Reselection{names("db", "db.x"), names("", "db.x")}, []string{"db.x", "x"}},
		"a narrower pattern":  {Reselection{pattern(`^t_(.)$`), pattern(`^t_(a)$`)}, []string{"b", "dropped"}},
		"a new last pattern":  {Reselection{pattern(`^t_(.+)$`), pattern(`^t_(.+)$`, `^u_a$`)}, []string{"u_a"}},
		"a new first pattern": {Reselection{pattern(`^t_(.+)$`), pattern(`^t_(d)ropped$`, `^t_(.+)$`)}, []string{"dropped"}},
		"one of two":          {Reselection{pattern(`^._(.)$`), pattern(`^t_(.)$`)}, []string{"a", "dropped"}},
	} {
		var known []string
		if c.change.NeedsStored() {
			known = stored
		}
		if got := c.change.Origins(existing, known); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAnOlderProcessDoesNotUndoAReselection(t *testing.T) {
	with := func(names ...string) Target {
		return Target{Name: "orders", Mapping: "m", Origins: true, Source: Source{Names: names}}
	}
	old, newer := with("db.a"), with("db.a", "db.b")
	first := map[string]TargetState{"orders": old.state()}
	widened := Decide(Ledger{Targets: first, Resolved: true}, Process{Targets: []Target{newer}, FirstSeen: first})
	ledger := Ledger{Targets: widened.Targets, Resolved: true}
	for want, process := range map[Action]Process{
		Halt:          {Targets: []Target{old}, FirstSeen: first},
		Refuse:        {Targets: []Target{old}, Command: true},
		RepairOrigins: {Targets: []Target{old}, FirstSeen: widened.Targets}, // it was started later, so the tenant was removed
	} {
		if got := Decide(ledger, process).Verdicts; len(got) != 1 || got[0].Action != want {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
}
