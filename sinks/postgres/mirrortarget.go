package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/compare"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

type mirrorTarget struct {
	common targetOptions
	mirror *table.Mirror
	from   Collections
}

func newMirrorTarget(p Projector) (target, error) {
	m, err := newTableMirror(p)
	if err == nil && (p.named || p.reset != nil) {
		err = errors.New("a Mirror is named after its table and is rebuilt in place, so it takes neither Named nor OnReset")
	}
	m.OriginOf = p.collections().rules().Of
	return &mirrorTarget{common: targetOptions{name: m.Target}, mirror: m, from: p.collections()}, err
}

func (t *mirrorTarget) options() *targetOptions { return &t.common }

func (t *mirrorTarget) join(_ Projector, own target, tables *table.Set) error {
	t.mirror.NoCopy = t.common.noCopy
	other, ok := own.(*mirrorTarget)
	switch {
	case !ok:
		return errMixedTarget
	case other == t:
		return tables.Add(t.mirror)
	case other.mirror.Name().String() != t.mirror.Name().String() || other.mirror.Mapping.Fingerprint() != t.mirror.Mapping.Fingerprint():
		return errors.New("two Mirrors have that name, and differ in their table or their mapping")
	case !other.from.equal(t.from):
		return &recovery.Fault{Cause: recovery.Misconfigured, Remedy: ledger.RemedyOwnTable, Err: fmt.Errorf(
			"the Mirror of %s fills the table %s, and so would that of %s, so documents with equal _ids would overwrite each other",
			t.from, t.mirror.Name(), other.from)}
	}
	return nil
}

func (t *mirrorTarget) complete(need pipeline.Need) pipeline.Need {
	compiled := t.mirror.Mapping
	need.Mapping, need.Refill, need.DocumentKey = compiled.Fingerprint(), pipeline.RefillCompare, compiled.ID() == mapping.IDDocumentKey
	need.IgnoresDelta, need.KeepsPast, need.HistoryOf = true, t.mirror.KeepsPast(), t.mirror.HistoryOf
	need.Origins = t.mirror.HasOrigin() && !need.NoCopy
	// The fingerprint omits a collection that has the table's name, and collections that may change without a rebuild.
	if name := t.mirror.Name(); !need.Origins && (len(name) == 0 || name.Bare() != need.Collection) {
		need.Mapping += fmt.Sprintf(" from [%+q]", need.Collection)
	}
	if paths := compiled.MaskedPaths(); len(paths) > 0 {
		need.Exclusions = []pipeline.Exclusion{{Setting: "mask", Collection: need.Collection, Pattern: need.Pattern, Paths: slices.Clone(paths)}}
	}
	if compiled.IsHistory() { // its table's need has the same fields
		return need
	}
	for _, field := range compiled.Fields(t.common.name) {
		need.Fields = append(need.Fields, pipeline.Field(field))
	}
	return need
}

func (t *mirrorTarget) fit(ctx context.Context, s *Sink, alter bool) (pipeline.Shape, error) {
	shapes, err := s.fitMirrors(ctx, []*table.Mirror{t.mirror}, []bool{alter})
	if err != nil {
		return pipeline.Shape{}, err
	}
	return shapes[0], nil
}

// apply folds the events if it can. Otherwise the pass writes them in order, together with those of other mirrors.
func (t *mirrorTarget) apply(ctx context.Context, p *pass, events []*pipeline.Event) error {
	switch {
	case p.call.comparison != nil:
		return p.call.comparison.Compare(ctx, events)
	case t.mirror.Mapping.IsHistory():
		return t.appendVersions(ctx, p, events)
	}
	folded, err := p.call.write.Fold(ctx, t.mirror, events)
	if !folded {
		p.ordered[p.remaining[0].route] = t.mirror
	}
	return err
}

// reject queues the event, since it may need a row that a later delivery writes. A chunk that is compared has no later
// deliveries, so its event is queued only if it may wait beyond the attempt.
func (t *mirrorTarget) reject(ctx context.Context, c *call, d delivery, rejection error) error {
	switch {
	case t.parksWhole():
		return c.parkRejected(ctx, d, rejection)
	case c.comparison == nil:
	case !c.write.MayWait(t.mirror, rejection):
		return c.parkRejected(ctx, d, rejection)
	default: // the rollback has undone its verdict, without which the sweep would take its row for an extra one
		if err := c.comparison.Record(ctx, ledger.Different, d.event); err != nil {
			return err
		}
	}
	return c.write.Postpone(ctx, t.mirror, d.event, rejection)
}

func (t *mirrorTarget) parksWhole() bool { return t.mirror.Mapping.IsHistory() }

func (t *mirrorTarget) beginWalk(ctx context.Context, c *call, walk pipeline.Walk) error {
	if err := c.ledger.BeginWalk(ctx, walk, false); err != nil {
		return err
	}
	return t.prepareForWalk(ctx, c, walk)
}

// prepareForWalk is what remains of beginWalk once the walk is recorded.
func (t *mirrorTarget) prepareForWalk(ctx context.Context, c *call, walk pipeline.Walk) error {
	if walk.Mode == pipeline.WalkRepair && !walk.Row.Only && !t.mirror.Mapping.IsHistory() { // no repair replaces a parked version
		if err := c.write.BlankWaiting(ctx, t.mirror, walk); err != nil {
			return err
		}
		if err := t.mirror.DropReplaced(ctx, c.ledger, walk.Origins); err != nil {
			return err
		}
	}
	if err := t.excludeParkedVersions(ctx, c, walk); err != nil {
		return err
	}
	return t.mirror.BeginWalk(ctx, c.ledger, walk)
}

func (t *mirrorTarget) afterChunk(ctx context.Context, c *call, chunk []pipeline.Event) error {
	events := make([]*pipeline.Event, len(chunk))
	for i := range chunk {
		events[i] = &chunk[i]
	}
	return t.mirror.BlankParked(ctx, c.write.Layouts, *chunk[0].Walk, events)
}

func (t *mirrorTarget) openWalk(ctx context.Context, c *call, walk pipeline.Walk) (*compare.Walk, error) {
	return compare.Open(ctx, c.write, t.mirror, walk)
}
