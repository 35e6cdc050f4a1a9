package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// patternTarget is the target of the unnamed needs that have patterns.
const patternTarget = "*"

// target is all the needs that are copied and rebuilt together.
type target struct {
	name   string
	needs  []Need
	design reconcile.Design
	refill Refill
	noCopy bool
	// replays says that it is filled from one partition of a log, and by the others' streams too.
	replays bool
}

// targets are in the order of their names.
type targets []*target

func targetsOf(needs []Need) (targets, error) {
	var named []*regexp.Regexp
	for _, need := range needs {
		if need.Target == "" && need.Pattern == nil && slices.ContainsFunc(needs, Need.isPattern) {
			named = append(named, regexp.MustCompile("^"+regexp.QuoteMeta(strings.ToValidUTF8(need.Collection, "\uFFFD"))+"$"))
		}
	}
	var all targets
	for _, need := range needs {
		name := cmp.Or(need.Target, need.Collection)
		if need.Target == "" && need.isPattern() {
			name, need.Except = patternTarget, slices.Concat(need.Except, named)
		}
		t := &target{name: name, design: reconcile.Design{Mapping: need.Mapping, Version: need.Version}, refill: need.Refill, noCopy: true}
		i, found := slices.BinarySearchFunc(all, name, byName)
		if !found {
			all = slices.Insert(all, i, t)
		}
		if need.Target == "" { // several projectors may publish one collection, each in its own way
			t.design.Mapping = joinMappings(append(slices.Clone(all[i].needs), need))
			all[i].design.Mapping = t.design.Mapping
		}
		if all[i].design != t.design || all[i].refill != t.refill {
			return nil, fmt.Errorf("the sink's needs for %s differ in their mapping, version or refill", name)
		}
		all[i].needs, all[i].noCopy = append(all[i].needs, need), all[i].noCopy && need.NoCopy
	}
	return all, nil
}

func joinMappings(needs []Need) string {
	var mappings []string
	for _, need := range needs {
		if need.Mapping != "" {
			mappings = append(mappings, need.Mapping)
		}
	}
	return strings.Join(distinct(mappings), "+")
}

func byName(t *target, name string) int { return cmp.Compare(t.name, name) }

// publishes reports whether the target is a log, which keeps what it was given.
func (t *target) publishes() bool { return t.refill == RefillRepeat || t.refill == RefillPublish }

// perCollection reports whether the target only selects collections, each of which has a destination of its own.
func (t *target) perCollection() bool {
	return t.needs[0].Target == "" && t.refill != RefillReset && t.refill != RefillCompare
}

func (t *target) selects(collection string) bool {
	return slices.ContainsFunc(t.needs, func(n Need) bool { return n.Selects(collection) })
}

// find returns nil if there is no such target.
func (ts targets) find(name string) *target {
	if i, found := slices.BinarySearchFunc(ts, name, byName); found {
		return ts[i]
	}
	return nil
}

func (ts targets) where(holds func(*target) bool) targets {
	return slices.DeleteFunc(slices.Clone(ts), func(t *target) bool { return !holds(t) })
}

// replaying returns the targets as the stream of one partition has them.
func (ts targets) replaying(p Partition) (own targets) {
	for _, t := range ts.where(func(t *target) bool { return t.selects(p.Collection) }) {
		share := *t
		share.replays = true
		own = append(own, &share)
	}
	return own
}

// replay reports whether they are the targets of one partition's stream.
func (ts targets) replay() bool { return len(ts) > 0 && ts[0].replays }

func (ts targets) String() string {
	names := make([]string, len(ts))
	for i, t := range ts {
		names[i] = t.name
	}
	return strings.Join(names, ", ")
}

// choose returns the named targets, or all of them if none is named.
func (ts targets) choose(names []string) (targets, error) {
	for _, name := range names {
		if ts.find(name) == nil {
			return nil, fmt.Errorf("it has nothing called %q; it has %s", name, ts)
		}
	}
	return ts.where(func(t *target) bool { return len(names) == 0 || slices.Contains(names, t.name) }), nil
}

// canRebuild returns why the targets cannot be rebuilt, if that is so.
func (s *stream) canRebuild(ts targets) error {
	if s.documents == nil {
		return errors.New("the source cannot read the documents that exist")
	}
	return ts.canRefill()
}

// canRebuildAlone is canRebuild for a stream that has no operator's rebuild beside it.
func (s *stream) canRebuildAlone(ts targets) error {
	p := s.Policy
	if ts.replay() && slices.Contains([]recovery.Action{p.OnInvalidate, p.OnHistoryLost, p.OnShardRemoved}, recovery.Rebuild) {
		return errors.New("replaying a log cannot make up for what it lacks; only a changed mapping may be rebuilt")
	}
	if shared := ts.where(func(t *target) bool { return t.replays && t.refill == RefillReset && !t.noCopy }); len(shared) > 0 {
		return fmt.Errorf("every partition fills %s, so only an operator's rebuild can empty it", shared)
	}
	return s.canRebuild(ts)
}

func (ts targets) canRefill() error {
	if lacking := ts.where(func(t *target) bool { return t.refill == "" && !t.noCopy }); len(lacking) > 0 {
		return fmt.Errorf("%s cannot be emptied for a new copy: give it a reset hook, or fill new tables under a new stream name", lacking)
	}
	return nil
}
