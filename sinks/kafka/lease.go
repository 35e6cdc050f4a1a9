package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/renewal"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	watchInterval = 100 * time.Millisecond
	// bidTime is what Acquire keeps of its deadline for the bid itself.
	bidTime = 2 * time.Second
	// releaseSettling bounds the wait for the last commit's marker when a lease is released.
	releaseSettling = time.Second
	// releaseAborting bounds the abort of an abandoned transaction when a lease is released.
	releaseAborting = time.Second
)

// lease keeps processes from competing, by records outside any transaction. What keeps a deposed
// holder from writing is its writer's fence.
type lease struct {
	journal *journal
	ours    claim // without what changes from record to record
	park    bool
	deposed atomic.Bool
	// unreadable says that the last look at the topic failed.
	unreadable atomic.Bool
	report     atomic.Pointer[json.RawMessage]
	// renewed is the last heartbeat that counted. Nobody bids until one lease after it was sent.
	renewed renewal.Last

	writing sync.Mutex // held by Fence, by Rewrite, and from Begin to the attempt's end
	writer  *writer
}

// Acquire implements pipeline.Sink.
func (s *Sink) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	l, err := s.acquire(ctx, bid)
	if err != nil {
		return nil, fault(err)
	}
	return l, nil
}

func (s *Sink) acquire(ctx context.Context, bid pipeline.Bid) (*lease, error) {
	j, err := s.journal(bid.Stream)
	if err != nil {
		return nil, err
	}
	if bid.Partition && (s.config.TransactionalID != "" || s.config.CheckpointTopic != "") {
		return nil, &recovery.Fault{
			Cause:  recovery.Misconfigured,
			Err:    errors.New("a Kafka source has a stream for each partition, and these cannot share a sink's TransactionalID or CheckpointTopic"),
			Remedy: "Leave both out of the sink's kafka.Config, so that each stream gets its own",
		}
	}
	m := j.member
	if err := m.identify(ctx); err != nil {
		return nil, err
	}
	topic, err := j.ensure(ctx)
	if err != nil {
		return nil, err
	}
	v, err := j.awaitFree(ctx)
	if err != nil {
		return nil, err
	}
	l := &lease{journal: j, park: bid.Park, ours: claim{
		heading: heading{Format: storedFormat, Stream: bid.Stream, Epoch: max(v.holder.Epoch, v.ledger.Epoch) + 1},
		Owner:   bid.Owner, Token: rand.Text(), LeaseMillis: bid.Lease.Milliseconds(),
	}}
	l.report.Store(&bid.Report)
	l.writer, err = s.newWriter(m, topic)
	if err != nil {
		return nil, err
	}
	if err := m.addLease(l, bid); err != nil {
		return nil, err
	}
	j.inventory.forget()
	j.upkeep.Store(nil)
	v, err = l.assert(ctx, kindBid, v)
	if err == nil {
		v, err = l.assert(ctx, kindHeartbeat, v)
	}
	if err != nil {
		m.removeLease(l)
	}
	if errors.Is(err, dedup.ErrDeposed) {
		return nil, &dedup.HeldError{Owner: cmp.Or(v.holder.Owner, "another process")}
	}
	return l, err
}

// awaitFree returns a view in which the lease may be bid for. While the timestamps say that the
// holder is dead it stays to see for itself, so that a caller who has only Read's word gets the lease.
func (j *journal) awaitFree(ctx context.Context) (*view, error) {
	for first := int64(nowhere); ; {
		v, silent, err := j.watch(ctx)
		if err != nil || !v.held() || silent {
			return v, err
		}
		if first == nowhere {
			first = v.holder.offset
		}
		deadline, limited := ctx.Deadline()
		if v.holder.offset != first || time.Since(v.holder.at) < v.holder.lease() || (limited && time.Until(deadline) < bidTime) {
			return nil, &dedup.HeldError{Owner: v.holder.Owner}
		}
		if err := sleep.For(ctx, watchInterval); err != nil {
			return nil, err
		}
	}
}

func (l *lease) Epoch() dedup.Epoch { return l.ours.Epoch }

// look reads the topic, and returns dedup.ErrDeposed with the view if the lease is not ours.
func (l *lease) look(ctx context.Context) (*view, error) {
	if l.deposed.Load() {
		return nil, dedup.ErrDeposed
	}
	if l.unreadable.Load() {
		// A read waits for a missing topic until its time is up. If the topic was deleted, so was the lease, and
		// only a new bid makes a topic in which the stream can record that it has lost its ledger.
		exists, err := l.journal.client.Exists(ctx, l.journal.partition.Topic)
		if err == nil && !exists {
			l.deposed.Store(true)
			return nil, dedup.ErrDeposed
		}
	}
	v, err := l.journal.read(ctx)
	l.unreadable.Store(err != nil)
	if err == nil && !v.heldBy(l.ours.Token) {
		l.deposed.Store(true)
		return v, dedup.ErrDeposed
	}
	return v, err
}

// write appends a claim that follows the view.
func (l *lease) write(ctx context.Context, k kind, v *view) error {
	c := l.ours
	c.Report, c.After, c.Ledger, c.Settled = *l.report.Load(), v.holder.offset, v.ledger, v.Stable
	record, err := encode(k, c.Epoch, c)
	if err == nil {
		_, err = l.journal.client.Append(ctx, l.journal.partition, record)
	}
	return err
}

// assert writes a claim, and reads back whether it counted.
func (l *lease) assert(ctx context.Context, k kind, v *view) (*view, error) {
	sent := renewal.Now()
	if err := l.write(ctx, k, v); err != nil {
		return nil, err
	}
	v, err := l.look(ctx)
	if err == nil {
		l.renewed.Confirm(sent)
	}
	return v, err
}

// beat extends the lease. It looks first, so that a holder who was frozen writes nothing.
func (l *lease) beat(ctx context.Context) error {
	v, err := l.look(ctx)
	if err == nil {
		_, err = l.assert(ctx, kindHeartbeat, v)
	}
	return err
}

// stillHeld costs nothing while the heartbeats go through.
func (l *lease) stillHeld(ctx context.Context) error {
	if !l.deposed.Load() && l.renewed.Within(l.ours.lease()) {
		return nil
	}
	return l.beat(ctx)
}

func (l *lease) Renew(ctx context.Context, report json.RawMessage) error {
	l.report.Store(&report)
	if err := l.beat(ctx); err != nil {
		return fault(fmt.Errorf("renew the lease: %w", err))
	}
	return nil
}

func (l *lease) Release(ctx context.Context, report json.RawMessage) error {
	defer l.writer.comparisons.close()
	defer l.deposed.Store(true)
	defer l.writer.member.removeLease(l)
	l.report.Store(&report)
	l.abortAbandoned(ctx)
	v, err := l.look(ctx)
	if err == nil {
		err = l.write(ctx, kindRelease, v)
	}
	if err != nil {
		return fault(fmt.Errorf("release the lease: %w", err))
	}
	if v.Stable < v.End {
		// Whoever asks for the status next should see the last commit. Nothing else depends on it.
		_, _ = l.journal.settle(ctx, v, releaseSettling)
	}
	return nil
}
