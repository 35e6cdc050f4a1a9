package pipeline

import (
	"bytes"
	"context"
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// load fences earlier holders and returns the ledger, which it starts, replans or reshapes if that is
// due. It reports whether it has started it.
func (t *term) load(ctx context.Context) (next checkpoint.Ledger, fresh bool, err error) {
	record, err := t.fence(ctx, t.held)
	if err != nil {
		return nil, false, err
	}
	stored := record.Ledger
	next, fresh = stored, len(stored) == 0
	if fresh && (t.sawLedger || t.lostLedger) {
		return nil, false, t.ledgerGone(ctx)
	}
	if fresh {
		start, err := t.feed.Start(ctx)
		if err != nil {
			return nil, false, sourceFault(err)
		}
		next = checkpoint.NewLedger(start, 1)
	}
	t.established = t.established || !fresh
	record.Ledger = next
	p, gap, err := t.replan(ctx, record, fresh)
	if err != nil {
		return nil, false, err
	}
	if encoded := p.encode(); !bytes.Equal(encoded, planOf(next).encode()) {
		next = next.Replan(encoded)
	}
	if n := t.lanesFor(p); len(next) != n {
		next, _ = next.Reshape(n)
	}
	if !next.Same(stored) {
		if err := rewrite(ctx, t.held, stored, next, gap); err != nil {
			return nil, false, err
		}
		t.established = true
	}
	t.walkLost = false
	return next, fresh, nil
}

// lanesFor returns how many lanes the stream should have now. Walks go on in one.
func (t *term) lanesFor(p *plan) int {
	if len(p.Walks) > 0 && !t.behind {
		return 1
	}
	for _, shape := range t.shapes {
		if shape.OneLane {
			return 1
		}
	}
	return t.Lanes
}

// fence returns the record as it stands once no earlier holder can change it.
func (s *stream) fence(ctx context.Context, lease Lease) (Record, error) {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	if err := lease.Fence(ctx); err != nil {
		return Record{}, fmt.Errorf("fence earlier holders: %w", err)
	}
	return s.read(ctx)
}

func rewrite(ctx context.Context, lease Lease, from, to checkpoint.Ledger, gap *checkpoint.Gap) error {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	if err := lease.Rewrite(ctx, from, to, gap); err != nil {
		return fmt.Errorf("write the ledger: %w", err)
	}
	return nil
}
