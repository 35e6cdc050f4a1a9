package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// target is what is copied, rebuilt and parked as one: a mirror's table, or what Go projectors fill.
type target struct {
	name    string
	version int
	noCopy  bool
	mirror  *mirror // nil for Go projectors
	resets  []func(context.Context, Tx) error
	// collections are those that it is filled from.
	collections []string
}

// route leads one collection's events to one target.
type route struct {
	target     *target
	collection string
}

// routed is a projector in a sink.
type routed struct {
	Projector
	route *route
}

func (r *route) need(own pipeline.Need) pipeline.Need {
	t := r.target
	own.Target, own.Version, own.NoCopy = t.name, t.version, t.noCopy
	switch {
	case t.mirror != nil:
		own.Mapping, own.Refill = t.fingerprint(), pipeline.RefillCompare
		own.DocumentKey = t.byDocumentKey()
		if paths := t.mirror.mapping.MaskedPaths(); len(paths) > 0 {
			own.Exclusions = []pipeline.Exclusion{{Setting: "mask", Collection: r.collection, Paths: slices.Clone(paths)}}
		}
	case len(t.resets) > 0:
		own.Refill = pipeline.RefillReset
	}
	return own
}

func (t *target) byDocumentKey() bool {
	return t.mirror != nil && t.mirror.mapping.ID() == mapping.IDDocumentKey
}

// checkKeys refuses a route whose target knows documents by another key than the collection's first target does.
// Both get the same events, and an event has one key.
func (s *Sink) checkKeys(way *route) error {
	first := s.routes[way.collection][0].target
	if first.byDocumentKey() == way.target.byDocumentKey() {
		return nil
	}
	return fmt.Errorf("it and %q are both filled from %s, and only one has id: document_key; give it to both, or put one into a sink of its own",
		first.name, way.collection)
}

// fingerprint is that of a mirror's mapping and of its collections, unless it has just the table's namesake.
func (t *target) fingerprint() string {
	name, own := t.mirror.name(), t.mirror.mapping.Fingerprint()
	if len(name) > 0 && slices.Equal(t.collections, name[len(name)-1:]) {
		return own
	}
	return fmt.Sprintf("%s from %+q", own, slices.Sorted(slices.Values(t.collections)))
}

// add gives a projector its target and its route, even if something is wrong with it.
func (s *Sink) add(p Projector) error {
	name, m, err := p.fills()
	t := s.targets[name]
	if t == nil {
		t = &target{name: name, mirror: m}
		s.targets[name] = t
		if m != nil {
			s.mirrors = append(s.mirrors, m)
		}
	}
	var way *route
	for _, r := range s.routes[p.need.Collection] {
		if r.target == t {
			way = r
		}
	}
	if way == nil {
		way = &route{target: t, collection: p.need.Collection}
		s.routes[way.collection] = append(s.routes[way.collection], way)
		t.collections = append(t.collections, way.collection)
	}
	s.projectors = append(s.projectors, routed{p, way})
	if p.one != nil {
		s.perChange[way.collection] = append(s.perChange[way.collection], routed{p, way})
	}
	if err = cmp.Or(err, t.join(p, m), s.checkKeys(way)); err != nil {
		return &recovery.Fault{Cause: recovery.Misconfigured, Err: fmt.Errorf("the target %q: %w", name, err)}
	}
	return nil
}

// fills returns the name of the projector's target, and its mirror if it is one.
func (p Projector) fills() (name string, m *mirror, err error) {
	if p.mirrors {
		m, err = newMirror(p.into, p.mapping)
		if err == nil && (p.named || p.reset != nil) {
			err = errors.New("a Mirror is named after its table and is rebuilt in place, so it takes neither Named nor OnReset")
		}
		return m.target, m, err
	}
	name = p.need.Target
	if !p.named {
		name = "projector(" + p.need.Collection + ")"
	}
	switch {
	case p.mapping != nil:
		err = errors.New("only a Mirror can be Mapped")
	case name == "" || name == "*" || len(name) > maxTargetBytes || strings.ContainsRune(name, 0) || !utf8.ValidString(name):
		err = fmt.Errorf("a name has from 1 to %d bytes of UTF-8 and no NUL, and is not *", maxTargetBytes)
	}
	return name, nil, err
}

const maxTargetBytes = 300 // it is part of an index's entries

// join makes a projector's options count for the whole target.
func (t *target) join(p Projector, m *mirror) error {
	if p.reset != nil {
		t.resets = append(t.resets, p.reset)
	}
	version := p.need.Version
	t.version, t.noCopy = cmp.Or(t.version, version), t.noCopy || p.need.NoCopy
	switch {
	case (m == nil) != (t.mirror == nil):
		return errors.New("a Mirror's table and a projector have that name")
	case m != nil && (m.name().String() != t.mirror.name().String() || m.mapping.Fingerprint() != t.mirror.mapping.Fingerprint()):
		return errors.New("two Mirrors have that name, and differ in their table or their mapping")
	case version < 0:
		return fmt.Errorf("its Version is %d, which is below zero", version)
	case version != 0 && version != t.version:
		return fmt.Errorf("its projectors have the Versions %d and %d", t.version, version)
	case t.noCopy && len(t.resets) > 0:
		return errors.New("it has both OnReset and NoCopy, so nothing would fill it again after a reset")
	}
	return nil
}

// checkTables refuses a table that two targets would fill, since each would remove the other's rows.
func (s *Sink) checkTables() error {
	for _, m := range s.mirrors {
		for _, r := range m.relations {
			if s.fills[r.name.String()] {
				return &recovery.Fault{Cause: recovery.Misconfigured, Err: fmt.Errorf("the table %s is mapped twice", r.name)}
			}
			s.fills[r.name.String()] = true
		}
	}
	return nil
}

func (s *Sink) target(name string) (*target, error) {
	if t := s.targets[name]; t != nil {
		return t, s.invalid
	}
	return nil, &recovery.Fault{Cause: recovery.Misconfigured, Err: fmt.Errorf("this sink has no target %q", name)}
}
