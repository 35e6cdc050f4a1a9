package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/compare"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/write"
)

const maxTargetBytes = 300 // a target's name is part of the entries of an index

// goTarget is whatever the Go projectors of one name fill. The sink does not know what they write, so it can neither check
// nor compare it.
type goTarget struct {
	common targetOptions
	resets []func(context.Context, Tx) error
}

func newGoTarget(p Projector) (t target, err error) {
	name := p.need.Target
	if !p.named {
		name = "projector(" + p.need.Collection + ")"
	}
	switch {
	case p.mapping != nil:
		err = errors.New("only a Mirror can be Mapped")
	case name == "" || name == "*" || len(name) > maxTargetBytes || strings.ContainsRune(name, 0) || !utf8.ValidString(name):
		err = fmt.Errorf("a name has from 1 to %d bytes of UTF-8 and no NUL, and is not *", maxTargetBytes)
	}
	return &goTarget{common: targetOptions{name: name}}, err
}

func (t *goTarget) options() *targetOptions { return &t.common }

func (t *goTarget) join(p Projector, _ target, tables *table.Set) error {
	tables.HasProjectors = true
	if p.mirrors {
		return errMixedTarget
	}
	if p.reset != nil {
		t.resets = append(t.resets, p.reset)
	}
	if t.common.noCopy && len(t.resets) > 0 {
		return errors.New("it has both OnReset and NoCopy, so nothing would fill it again after a reset")
	}
	return nil
}

func (t *goTarget) complete(need pipeline.Need) pipeline.Need {
	if len(t.resets) > 0 {
		need.Refill = pipeline.RefillReset
	}
	return t.common.completeFold(t.common.completeTables(need))
}

func (*goTarget) fit(context.Context, *Sink, bool) (pipeline.Shape, error) {
	return pipeline.Shape{}, nil
}

// apply runs a projector made by ProjectBatch. Those made by Project run after the pass, in call.applyEach.
func (*goTarget) apply(ctx context.Context, p *pass, events []*pipeline.Event) error {
	c, batch := p.call, p.remaining[0].projector.batch
	if batch == nil {
		return nil
	}
	if err := p.writeOrdered(ctx); err != nil {
		return err
	}
	if err := c.session.Exec(ctx); err != nil {
		return err
	}
	for part := range slices.Chunk(events, c.session.Rows(len(events))) {
		if err := c.afterProjector(batch(ctx, c.tx, part)); err != nil {
			c.failedAt = guessFailedEvent(part, err)
			return err
		}
		c.session.Heartbeat.Beat()
	}
	return nil
}

// guessFailedEvent returns the event of a batch that a projector's error seems to be about, or nil.
func guessFailedEvent(events []*pipeline.Event, err error) *pipeline.Event {
	position := recovery.Classify(err, recovery.ProjectorFailed).Event
	values := write.FailingRow(err)
	for _, e := range events {
		if (!position.IsZero() && !position.After(e.Position)) || slices.Contains(values, e.Key) {
			return e
		}
	}
	return nil
}

func (*goTarget) reject(ctx context.Context, c *call, d delivery, rejection error) error {
	return c.parkRejected(ctx, d, rejection)
}

func (*goTarget) parksWhole() bool { return true }

func (t *goTarget) beginWalk(ctx context.Context, c *call, walk pipeline.Walk) error {
	if walk.Staged {
		return c.beginStagedWalk(ctx, t, walk, func() error { return t.reset(ctx, c, walk) })
	}
	resets := walk.Mode == pipeline.WalkCopy && len(t.resets) > 0
	if err := c.ledger.BeginWalk(ctx, walk, resets); err != nil || !resets {
		return err
	}
	return t.reset(ctx, c, walk)
}

func (t *goTarget) reset(ctx context.Context, c *call, walk pipeline.Walk) error {
	for _, reset := range t.resets {
		if err := c.afterProjector(reset(ctx, c.tx)); wire.IsBadEvent(err) { // no event is to blame
			return &recovery.Fault{Cause: recovery.ProjectorFailed, Err: fmt.Errorf("reset %s: %s", walk.Target, parking.Reason(err))}
		} else if err != nil {
			return fmt.Errorf("reset %s: %w", walk.Target, err)
		}
	}
	return nil
}

func (*goTarget) afterChunk(context.Context, *call, []pipeline.Event) error { return nil }

func (*goTarget) openWalk(_ context.Context, _ *call, walk pipeline.Walk) (*compare.Walk, error) {
	return nil, ledger.WalkLost(walk)
}

// afterProjector returns a projector's error, or an error for the state in which it has left the transaction.
func (c *call) afterProjector(err error) error {
	c.projectorFailed = err != nil || !c.session.Usable() || c.session.Aborted()
	switch {
	case !c.session.Usable():
		if err == nil {
			return errors.New("a projector returned with rows or batch results still open, or hid a broken connection")
		}
	case !c.session.InTransaction():
		return wire.ErrTransactionEnded
	case c.session.Aborted() && err == nil:
		return errors.New("a projector returned no error though one of its statements failed")
	}
	return err
}
