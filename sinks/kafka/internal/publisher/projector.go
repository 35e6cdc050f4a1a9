package publisher

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
)

// Projector is what kafka.Bridge or kafka.Project has made. The streams of a sink share it, so it has no state.
type Projector struct {
	Needs []pipeline.Need
	// Bridge says that the projector encodes events in Format. For a bridge, a document's current state can replace
	// the changes that it has missed. The last two fields are set only if Bridge is false.
	Bridge       bool
	Format       format.Options
	Destinations format.Destinations
	// Project emits an event's records, whose bytes need to stay valid only until emit returns.
	Project func(ctx context.Context, e *pipeline.Event, emit func(format.Record) error) error
	// DecodesDifferently reports whether Project is known to read a field that the redacted event lacks.
	DecodesDifferently func(e, redacted *pipeline.Event) bool

	// named holds the needs that name a collection, by that name, and patterns holds the others. Indexed sets them.
	named    map[string][]pipeline.Need
	patterns []pipeline.Need
}

// Indexed returns the projector with an index of its needs, which its methods use. The needs must not change afterwards.
func (p *Projector) Indexed() Projector {
	indexed := *p
	indexed.named, indexed.patterns = map[string][]pipeline.Need{}, nil
	for _, need := range p.Needs {
		if need.Pattern != nil {
			indexed.patterns = append(indexed.patterns, need)
		} else {
			indexed.named[need.Collection] = append(indexed.named[need.Collection], need)
		}
	}
	return indexed
}

// Naming returns the needs that name a collection.
func (p *Projector) Naming(collection string) []pipeline.Need { return p.named[collection] }

// Patterns returns the needs that have a pattern.
func (p *Projector) Patterns() []pipeline.Need { return p.patterns }

// HasNeed reports whether one of the needs selects a name, whatever they exclude.
func (p *Projector) HasNeed(name string) bool {
	return len(p.named[name]) > 0 || slices.ContainsFunc(p.patterns, func(n pipeline.Need) bool { return n.Selects(name) })
}

// Kind returns the kind under which the projector's routes are stored.
func (p *Projector) Kind() ledger.ProjectorKind {
	switch {
	case p.Bridge:
		return ledger.KindBridge
	case slices.ContainsFunc(p.Needs, func(n pipeline.Need) bool { return n.NoCopy }):
		return ledger.KindChanges
	}
	return ledger.KindProject
}

// Selects reports whether the projector takes a collection, which its needs would call name.
func (p *Projector) Selects(ns pipeline.Namespace, name string) bool {
	takes := func(n pipeline.Need) bool { return n.Selects(name) && !n.Excludes(ns, name) }
	return slices.ContainsFunc(p.named[name], takes) || slices.ContainsFunc(p.patterns, takes)
}

// IsDefaultTopic reports whether the projector is a bridge that would give a collection this topic if it had no route.
func (p *Projector) IsDefaultTopic(name string, ns pipeline.Namespace) bool {
	return p.Bridge && name == format.TopicOf(p.Format.TopicPrefix, ns)
}

// activeProjector is a projector with the state that it has under one lease.
type activeProjector struct {
	spec    Projector
	kind    ledger.ProjectorKind
	encoder *format.Encoder // set only for a bridge
	// ownersLoaded says that the encoder knows which collections the stream's topics belong to.
	ownersLoaded bool
	// hasOutbox says that one of its routes has an outbox, and outboxTopicsLoaded that the encoder knows their topics.
	hasOutbox, outboxTopicsLoaded bool
	// These cache the last answer of selects. Events come in runs of one collection, and patterns are slow.
	lastMatch    string
	lastSelected bool
	// lastNoCopy says that the projector takes only the changes of that collection, as a target of its own.
	lastNoCopy bool
	// selections holds those answers for each collection so far, since finding one goes through all the patterns and routes.
	selections map[string]selection
	ahead      encodedAhead
}

type selection struct{ selected, noCopy bool }

// maxSelections bounds the memory of a stream whose collections come and go.
const maxSelections = 100_000

func (p *activeProjector) excludesFields() bool { return p.spec.Format.HidesFields() }

func (p *activeProjector) selects(e *pipeline.Event) bool {
	if e.Match != p.lastMatch {
		s := p.selectionOf(e)
		p.lastMatch, p.lastSelected, p.lastNoCopy = e.Match, s.selected, s.noCopy
	}
	return p.lastSelected
}

func (p *activeProjector) selectionOf(e *pipeline.Event) selection {
	s, known := p.selections[e.Match]
	if known {
		return s
	}
	if p.selections == nil || len(p.selections) >= maxSelections {
		p.selections = map[string]selection{}
	}
	s.selected = p.spec.Selects(format.PublishedNamespace(e), e.Match)
	s.noCopy = p.kind == ledger.KindChanges || !p.spec.Destinations.Copies(e.Match)
	p.selections[e.Match] = s
	return s
}

// needsWhole reports whether a retry needs the event as it was. For a bridge, the document's current state will do, unless
// the document is an outbox's event.
func (p *activeProjector) needsWhole(e *pipeline.Event) bool {
	return !p.spec.Bridge || p.outboxOf(e) != nil
}

// wants reports whether the projector takes a change to a document.
func (p *activeProjector) wants(e *pipeline.Event) bool {
	switch {
	case !p.selects(e):
		return false
	case p.lastNoCopy:
		return e.Walk == nil && e.Op != pipeline.OpCopy
	}
	return len(e.Except) == 0
}

// filter returns the event as the source would give it to this projector alone, or nil if the source would not.
func (p *activeProjector) filter(e *pipeline.Event) *pipeline.Event {
	switch {
	case e.Op == pipeline.OpDropDatabase:
		if len(p.spec.patterns) > 0 {
			return e
		}
	case p.wants(e):
		return e
	case e.Op == pipeline.OpRename:
		// Match is the old name, because another projector selects that. This one may select the new name.
		renamed := *e
		_, renamed.Match = e.Names()
		if p.selects(&renamed) {
			return &renamed
		}
	}
	return nil
}
