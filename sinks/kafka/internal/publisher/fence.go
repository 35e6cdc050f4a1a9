package publisher

import (
	"context"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
)

var (
	errAttemptOpen = &dedup.BusyError{Holder: "an attempt of this process that has not ended"}
	errNotFenced   = errors.New("the stream must fence again before it writes")
)

// Fence reads the ledger again. Unless the publisher is ready, it also starts a new producer epoch, and stores the
// ledger under the lease's epoch.
func (p *Publisher) Fence(ctx context.Context) error {
	if !p.writing.TryLock() {
		return errAttemptOpen
	}
	defer p.writing.Unlock()
	return p.classify(ctx, p.fence(ctx))
}

func (p *Publisher) fence(ctx context.Context) error {
	wasReady := p.ready()
	p.fenced = false
	p.forgetTopics()
	p.fitRequests()
	readState := p.lease.ReadState
	if !wasReady {
		if err := p.initProducer(ctx); err != nil {
			return err
		}
		readState = p.lease.RenewAndReadState // It sees everything that the last holder committed before it was fenced.
	}
	state, err := readState(ctx)
	if err != nil {
		return err
	}
	if p.state.Parked != state.Parked {
		p.parked = nil
	}
	if !p.state.Ledger().Same(state.Ledger()) { // a commit whose outcome was unknown has taken effect
		p.numbers.Forget()
	}
	p.state = state
	if !wasReady {
		err = p.store(ctx, state)
	}
	p.fenced = err == nil
	return err
}

// initProducer starts a new producer epoch.
//
// InitProducerId fences whichever producer has the transactional id, even the rightful holder's, and always aborts
// its open transaction. So it is sent only right after a successful heartbeat. If it still arrives after a successor's,
// fence's read keeps this holder from writing, and the successor's next Fence repairs its own producer.
func (p *Publisher) initProducer(ctx context.Context) error {
	return p.producer.Init(ctx, p.Timeout, func() error { return p.lease.RenewUnlessRecent(ctx) })
}

// AbortAbandoned ends a transaction that the producer could not end, as when the stream was stopped in the middle of
// a write. Readers would otherwise wait for the next holder, or for the transaction's timeout.
func (p *Publisher) AbortAbandoned(ctx context.Context) {
	if !p.writing.TryLock() {
		return
	}
	defer p.writing.Unlock()
	if p.producer.Abandoned() {
		ctx, cancel := context.WithTimeout(ctx, p.ReleaseTimeout)
		defer cancel()
		p.fenced = false
		_ = p.initProducer(ctx) // If this fails, readers only wait longer.
	}
}

// Rewrite replaces the ledger if it is still from, as pipeline.Lease describes.
func (p *Publisher) Rewrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error {
	if len(to) > 1 {
		return &recovery.Fault{
			Cause: recovery.Misconfigured, Err: fmt.Errorf("lanes is %d, but a Kafka sink has one lane, because it has one producer", len(to)),
			Remedy: "Set lanes to 1; for more throughput, share the collections among several sinks",
		}
	}
	if !p.writing.TryLock() {
		return errAttemptOpen
	}
	defer p.writing.Unlock()
	if _, err := p.lease.Read(ctx); err != nil {
		return Fault(err)
	}
	if !p.ready() {
		return errNotFenced
	}
	next := p.state
	if !next.Ledger().Same(from) {
		return errors.New("the ledger has changed since it was read")
	}
	next.Lane = nil
	if len(to) == 1 {
		next.Lane = new(to[0])
	}
	next.AddGap(gap)
	return p.classify(ctx, p.store(ctx, next))
}

// store commits a ledger with no events, and returns once a read would find it.
func (p *Publisher) store(ctx context.Context, next ledger.State) error {
	defer p.rollback(ctx)
	if err := p.producer.Urgently(func() error { return p.commit(ctx, next) }); err != nil {
		return err
	}
	_, err := p.lease.Topic.ReadStable(ctx)
	return err
}

// classify is Fault for an error of the producer. A broker gives a replaced producer the same error as one whose
// transaction timed out, so only the lease shows which has happened.
func (p *Publisher) classify(ctx context.Context, err error) error {
	if kafkawire.Fenced(err) {
		if _, readErr := p.lease.Read(ctx); errors.Is(readErr, dedup.ErrDeposed) {
			return dedup.ErrDeposed
		}
	}
	return Fault(err)
}
