package reconcile

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// maxFormer bounds the replaced mappings that are remembered for a target. Every commit stores them.
const maxFormer = 32

// state returns what the ledger would store about the target if only this process had ever filled it.
func (t Target) state() TargetState {
	f := TargetState{MappingVersion: t.mappingVersion(), Source: t.Source, PerCollection: t.PerCollection, NoCopy: t.NoCopy, Origins: t.Origins}
	f.Excluded, f.View, f.Full = StoredExclusions(t.Source, t.Excluded), t.View, t.Full
	return f
}

// StoredExclusions returns a target's exclusions as the ledger stores them. Without patterns, that is by collection.
func StoredExclusions(source Source, excluded []Exclusion) (stored []Exclusion) {
	if len(source.Patterns) > 0 {
		return excluded
	}
	for _, name := range source.Names {
		if paths := excludedPaths(excluded, name); len(paths) > 0 {
			stored = append(stored, Exclusion{Collection: name, Paths: paths})
		}
	}
	return stored
}

// mapping returns the mapping without the collection names that a Postgres table appends to it. Those are spelled as in
// the configuration, so the resolved names in Source are compared instead.
func (d MappingVersion) mapping() string {
	mapping, _, _ := strings.Cut(d.Mapping, " from [")
	return mapping
}

func (d MappingVersion) same(other MappingVersion) bool {
	return d.Version == other.Version && d.mapping() == other.mapping()
}

func remapped(name string) string {
	return fmt.Sprintf("the mapping or version of %s has changed since it was filled", name)
}

// difference says how a target that is filled as a whole would now be filled differently, or returns "".
func (f TargetState) difference(t Target) string {
	switch {
	case !f.same(t.mappingVersion()), f.Source.IsZero() && f.MappingVersion != t.mappingVersion():
		return remapped(t.Name)
	case f.Origins != t.Origins:
		return remapped(t.Name)
	case !f.Source.IsZero() && !f.Source.equal(t.Source) && !t.Origins:
		return fmt.Sprintf("%s: it was filled from %s, and this process fills it from %s", remapped(t.Name), f.Source, t.Source)
	case f.NoCopy && !t.NoCopy && t.Rebuilder != Nobody:
		return remapped(t.Name) + ": it has had no copy until now"
	}
	return ""
}

// outdates reports whether t has an older version, or a mapping that the stored one has replaced.
func (f TargetState) outdates(t Target) bool {
	replaced := slices.Contains(f.Former, t.Mapping) || slices.Contains(f.Former, t.state().variant())
	return t.Version < f.Version || (t.Version == f.Version && replaced)
}

// Replaces reports whether the stored mapping has replaced this one.
func (f TargetState) Replaces(other MappingVersion) bool {
	return f.outdates(Target{Mapping: other.Mapping, Version: other.Version})
}

// formerAfter returns the mappings that have been replaced once the target is filled as t says.
func (f TargetState) formerAfter(t Target) []string {
	next := t.state()
	former := slices.DeleteFunc(slices.Clone(f.Former), func(m string) bool { return m == t.Mapping || m == next.variant() })
	switch {
	case f.mapping() != t.mappingVersion().mapping() && f.Mapping != "", f.Source.IsZero() && f.Mapping != t.Mapping && f.Mapping != "":
		former = append(former, f.Mapping)
	case !f.Source.IsZero() && f.variant() != next.variant() && f.Version == t.Version:
		former = append(former, f.variant())
	}
	return former[max(0, len(former)-maxFormer):]
}

// variant distinguishes configurations that share a Mapping: by the excluded fields for a PerCollection target, and by
// the source for any other target. One with origins may return to an earlier source, so it has no variants.
func (f TargetState) variant() string {
	source := f.Source
	if f.PerCollection || f.Origins {
		source = Source{}
	}
	data, _ := json.Marshal(TargetState{MappingVersion: MappingVersion{Mapping: f.mapping()}, Source: source, Excluded: f.Excluded}) // none of its types can fail to encode
	sum := sha256.Sum256(data)
	return "#" + hex.EncodeToString(sum[:6])
}
