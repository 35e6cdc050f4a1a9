package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/compare"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// mirrorTarget is the tables of a Mirror.
type mirrorTarget struct {
	common targetOptions
	mirror *table.Mirror
}

func newMirrorTarget(p Projector) (target, error) {
	m, err := table.NewMirror(p.into, *cmp.Or(p.mapping, &mapping.Spec{}))
	if err == nil && (p.named || p.reset != nil) {
		err = errors.New("a Mirror is named after its table and is rebuilt in place, so it takes neither Named nor OnReset")
	}
	return &mirrorTarget{common: targetOptions{name: m.Target}, mirror: m}, err
}

// collectMirrors sets s.tables once all the projectors have been added. It returns a fault if a table would be filled twice.
func (s *Sink) collectMirrors() error {
	var mirrors []*table.Mirror
	var sharedErr error
	seen := map[target]bool{}
	for _, p := range s.projectors {
		t, ok := p.route.target.(*mirrorTarget)
		if !ok || seen[t] {
			continue
		}
		seen[t], mirrors = true, append(mirrors, t.mirror)
		if from := t.common.collections; len(from) > 1 && sharedErr == nil {
			sharedErr = &recovery.Fault{Cause: recovery.Misconfigured, Remedy: ledger.RemedyOwnTable, Err: fmt.Errorf(
				"the Mirror of %s fills the table %s, and so would that of %s, so documents with equal _ids would overwrite each other",
				from[0], t.mirror.Name(), from[1])}
		}
	}
	var err error
	s.tables, err = table.NewSet(mirrors, len(s.targets) > len(mirrors))
	return cmp.Or(err, sharedErr)
}

func (t *mirrorTarget) options() *targetOptions { return &t.common }

func (t *mirrorTarget) join(_ Projector, own target) error {
	t.mirror.NoCopy = t.common.noCopy
	other, ok := own.(*mirrorTarget)
	switch {
	case !ok:
		return errMixedTarget
	case other.mirror.Name().String() != t.mirror.Name().String() || other.mirror.Mapping.Fingerprint() != t.mirror.Mapping.Fingerprint():
		return errors.New("two Mirrors have that name, and differ in their table or their mapping")
	}
	return nil
}

func (t *mirrorTarget) complete(need pipeline.Need) pipeline.Need {
	compiled := t.mirror.Mapping
	need.Mapping, need.Refill, need.DocumentKey = t.fingerprint(), pipeline.RefillCompare, compiled.ID() == mapping.IDDocumentKey
	if paths := compiled.MaskedPaths(); len(paths) > 0 {
		need.Exclusions = []pipeline.Exclusion{{Setting: "mask", Collection: need.Collection, Paths: slices.Clone(paths)}}
	}
	return need
}

// fingerprint identifies the mapping and the collection. It omits a collection that has the same name as the table.
func (t *mirrorTarget) fingerprint() string {
	name, own := t.mirror.Name(), t.mirror.Mapping.Fingerprint()
	if len(name) > 0 && slices.Equal(t.common.collections, name[len(name)-1:]) {
		return own
	}
	return fmt.Sprintf("%s from %+q", own, slices.Sorted(slices.Values(t.common.collections)))
}

func (t *mirrorTarget) fit(ctx context.Context, s *Sink, alter bool) (shape pipeline.Shape, err error) {
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	err = s.withSession(ctx, func(session *wire.Session) error {
		fitted, err := t.mirror.Fit(ctx, session, alter)
		if err != nil {
			return wire.WithRemedy(fmt.Errorf("fit the table %s: %w", t.mirror.Name(), err))
		}
		shape = fitted
		return nil
	})
	return shape, err
}

// apply folds the events if it can. Otherwise the pass writes them in order, together with those of other mirrors.
func (t *mirrorTarget) apply(ctx context.Context, p *pass, events []*pipeline.Event) error {
	if p.call.comparison != nil {
		return p.call.comparison.Compare(ctx, events)
	}
	folded, err := p.call.write.Fold(ctx, t.mirror, events)
	if !folded {
		p.ordered[p.remaining[0].route] = t.mirror
	}
	return err
}

// reject queues the event, since it may need a row that a later delivery writes. A chunk that is compared has no queue.
func (t *mirrorTarget) reject(ctx context.Context, c *call, d delivery, rejection error) error {
	if c.comparison != nil {
		return c.parkRejected(ctx, d, rejection)
	}
	return c.write.Postpone(ctx, t.mirror, d.event, rejection)
}

func (*mirrorTarget) parksWhole() bool { return false }

func (t *mirrorTarget) beginWalk(ctx context.Context, c *call, walk pipeline.Walk) error {
	if err := c.ledger.BeginWalk(ctx, walk, false); err != nil {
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
