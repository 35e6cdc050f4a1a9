package plan

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/origins"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

// Refill says how a target is rebuilt. pipeline.Refill documents the values.
type Refill string

// These are the ways to rebuild a target.
const (
	RefillReset   Refill = "reset"
	RefillCompare Refill = "compare"
	RefillRepeat  Refill = "repeat"
	RefillPublish Refill = "publish"
	// RefillView is that of a view, which the sink computes from its other targets. No Need has it.
	RefillView Refill = "view"
)

// Target is something that a process fills, and that is copied and rebuilt as a unit.
type Target struct {
	Name    string
	Mapping reconcile.MappingVersion
	// Refill is empty if the target cannot be rebuilt.
	Refill Refill
	NoCopy bool
	// FirstCopy is that of pipeline.Need.
	FirstCopy bool
	// Swaps says that a copy fills new tables, which then replace the old ones.
	Swaps bool
	// Replayed says that the target's walks read a log's changes again, and not the documents that exist.
	Replayed bool
	// ReadsLog says that one of its collections is an event log, which it must receive in order even when it is rebuilt.
	ReadsLog bool
	// KeepsPast and HistoryOf are those of pipeline.Need.
	KeepsPast bool
	HistoryOf string
	// Origins is nil unless the target keeps its collections apart by their origin.
	Origins *origins.Rules
	// Selects reports whether the target receives the changes of a collection.
	Selects func(collection string) bool
	// Named, if it is not nil, lists all the collections that Selects can accept, so that nobody has to try the others.
	Named []string
}

// Candidates returns those of the collections that the target may select.
func (t *Target) Candidates(collections map[string]int64) iter.Seq[string] {
	if t.Named == nil {
		return maps.Keys(collections)
	}
	return slices.Values(slices.DeleteFunc(slices.Clone(t.Named), func(name string) bool {
		_, listed := collections[name]
		return !listed
	}))
}

// Publishes reports whether the target is a log, which keeps everything that it has received.
func (t *Target) Publishes() bool { return t.Refill == RefillRepeat || t.Refill == RefillPublish }

// NeedsEveryChange reports whether a copy cannot replace the changes that the target has missed.
func (t *Target) NeedsEveryChange() bool { return t.NoCopy || t.Publishes() || t.KeepsPast }

// Targets is a list of targets, sorted by name.
type Targets []*Target

// Search returns where the target with this name is or belongs.
func (ts Targets) Search(name string) (i int, found bool) {
	return slices.BinarySearchFunc(ts, name, func(t *Target, name string) int { return cmp.Compare(t.Name, name) })
}

// Find returns the target with this name, or nil.
func (ts Targets) Find(name string) *Target {
	i, found := ts.Search(name)
	if !found {
		return nil
	}
	return ts[i]
}

// Where returns the targets for which keep reports true.
func (ts Targets) Where(keep func(*Target) bool) Targets {
	return slices.DeleteFunc(slices.Clone(ts), func(t *Target) bool { return !keep(t) })
}

// Selecting returns the targets that receive the changes of a collection.
func (ts Targets) Selecting(collection string) Targets {
	return ts.Where(func(t *Target) bool { return t.Selects(collection) })
}

// In returns the targets that the verdicts are about.
func (ts Targets) In(verdicts []reconcile.Verdict) Targets {
	named := map[string]bool{}
	for _, v := range verdicts {
		named[v.Target] = true
	}
	return ts.Where(func(t *Target) bool { return named[t.Name] })
}

// Choose returns the named targets and their histories, or all of them if names is empty.
func (ts Targets) Choose(names []string) (Targets, error) {
	for _, name := range names {
		if ts.Find(name) == nil {
			return nil, fmt.Errorf("it has no target called %q; its targets are %s", name, ts)
		}
	}
	return ts.Where(func(t *Target) bool {
		return len(names) == 0 || slices.Contains(names, t.Name) || slices.Contains(names, t.HistoryOf)
	}), nil
}

// CheckRefill returns an error if the sink cannot rebuild one of the targets.
func (ts Targets) CheckRefill() error {
	if lacking := ts.Where(func(t *Target) bool { return t.Refill == "" && !t.NoCopy }); len(lacking) > 0 {
		return fmt.Errorf("%s cannot be emptied for a new copy: give it Tables or a reset hook, or fill new tables under a new stream name", lacking)
	}
	return nil
}

// Names returns the targets' names.
func (ts Targets) Names() (names []string) {
	for _, t := range ts {
		names = append(names, t.Name)
	}
	return names
}

func (ts Targets) String() string { return strings.Join(ts.Names(), ", ") }

// Qualify turns a collection's name into DATABASE.COLLECTION. If database is empty, the name has that form already.
func Qualify(database, name string) string {
	if database != "" {
		return database + "." + name
	}
	return name
}
