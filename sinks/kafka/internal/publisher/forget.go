package publisher

import (
	"context"
	"slices"
)

// tombstonesAtOnce bounds the tombstones that are buffered.
const tombstonesAtOnce = 10_000

// Forget removes the stream's ledger, as pipeline.Forgetter describes. The fence before it has given the producer a new
// epoch, so no earlier holder can commit.
func (p *Publisher) Forget(ctx context.Context) error {
	if !p.writing.TryLock() {
		return errAttemptOpen
	}
	defer p.writing.Unlock()
	return p.classify(ctx, p.forget(ctx))
}

func (p *Publisher) forget(ctx context.Context) error {
	defer p.rollback(ctx)
	topic := p.lease.Topic
	keys, err := topic.ForgottenKeys(ctx)
	if err != nil {
		return err
	}
	if err := p.lease.Heartbeat(ctx); err != nil { // the scan may have taken long
		return err
	}
	if !p.ready() {
		return errNotFenced
	}
	for some := range slices.Chunk(keys, tombstonesAtOnce) {
		if err := p.Ledger.DeleteForgotten(some); err != nil {
			return err
		}
		if err := p.Flush(ctx); err != nil {
			return err
		}
	}
	if err := p.store(ctx, p.state.Forgotten()); err != nil {
		return err
	}
	topic.Reservations.Clear()
	return nil
}
