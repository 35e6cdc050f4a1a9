package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	settleInterval = 5 * time.Millisecond
	settlePatience = 5 * time.Second // the markers of a transaction that has ended come long before
	maxSwept       = 1000            // epochs whose keys one stamp removes; more would only be left over
)

var (
	errOwnAttempt = &dedup.BusyError{Holder: "an attempt of this process that has not ended"}
	errUnfenced   = errors.New("the stream must fence again before it writes")
)

// Fence gives the producer a new epoch, unless the one it has is sound, and stamps the ledger.
//
// InitProducerID fences whoever has the id, rightful or not, and no form of it spares an open
// transaction. So it is sent only straight after a heartbeat that counted. Should it still arrive
// after a successor's, the look that follows keeps this holder from writing, and the successor's
// next Fence mends its producer.
func (l *lease) Fence(ctx context.Context) error {
	if !l.writing.TryLock() {
		return errOwnAttempt
	}
	defer l.writing.Unlock()
	return l.explain(ctx, l.fence(ctx))
}

func (l *lease) fence(ctx context.Context) error {
	w := l.writer
	sound := w.sound()
	w.fenced = false
	w.forgetTopics()
	if !sound {
		if err := w.producer.Init(ctx, w.timeout, func() error { return l.beat(ctx) }); err != nil {
			return err
		}
		// Only the real leader can acknowledge a write, so the look that follows reaches past whatever
		// the last holder committed before it was fenced.
		if err := l.beat(ctx); err != nil {
			return err
		}
	}
	v, err := l.look(ctx)
	if err == nil {
		v, err = l.journal.settle(ctx, v, settlePatience)
	}
	if err != nil {
		return err
	}
	if !v.heldBy(l.ours.Token) {
		return dedup.ErrDeposed
	}
	if w.state.Parked != v.state.Parked {
		w.lot = nil
	}
	w.state = v.state
	if !sound {
		err = l.store(ctx, v.state, l.tombstones(v))
	}
	w.fenced = err == nil
	return err
}

// abortAbandoned ends a transaction that the producer had to leave open, as when the stream was stopped in the
// middle of a write. Readers would otherwise wait for the next holder, or for the transaction's timeout.
func (l *lease) abortAbandoned(ctx context.Context) {
	if !l.writing.TryLock() {
		return
	}
	defer l.writing.Unlock()
	w := l.writer
	if !w.producer.Abandoned() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, releaseAborting)
	defer cancel()
	w.fenced = false
	_ = w.producer.Init(ctx, w.timeout, func() error { return l.beat(ctx) }) // if it fails, readers only wait longer
}

// tombstones remove the keys of the epochs since the last stamp, which compaction would keep for ever.
func (l *lease) tombstones(v *view) []kafkawire.Record {
	var records []kafkawire.Record
	for epoch := max(v.ledger.Epoch, l.Epoch()-maxSwept, 1); epoch < l.Epoch(); epoch++ {
		for _, k := range []kind{kindHeartbeat, kindRelease, kindLedger} {
			records = append(records, kafkawire.Record{Key: k.key(epoch)})
		}
	}
	return records
}

// settle returns a view in which every transaction that was open in v has ended.
func (j *journal) settle(ctx context.Context, v *view, patience time.Duration) (_ *view, err error) {
	for end, began := v.End, time.Now(); v.Stable < end; {
		if time.Since(began) > patience {
			return nil, &dedup.BusyError{Holder: fmt.Sprintf(
				"a Kafka transaction that is open in the topic %s at offset %d, until its producer ends it or it times out",
				j.partition.Topic, v.Stable)}
		}
		if err := sleep.For(ctx, settleInterval+time.Since(began)/4); err != nil {
			return nil, err
		}
		v, err = j.read(ctx)
		if err != nil {
			return nil, err
		}
	}
	return v, nil
}

// store commits a ledger with no events, and returns once a Read would find it.
func (l *lease) store(ctx context.Context, next state, after []kafkawire.Record) error {
	defer l.writer.rollback(ctx)
	next.heading = l.ours.heading
	if err := l.writer.commit(ctx, next, after); err != nil {
		return err
	}
	v, err := l.journal.read(ctx)
	if err == nil {
		_, err = l.journal.settle(ctx, v, settlePatience)
	}
	return err
}

func (l *lease) Rewrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error {
	if len(to) > 1 {
		return &recovery.Fault{
			Cause: recovery.Misconfigured, Err: fmt.Errorf("%d lanes were asked for, but a Kafka sink has one, as it has one producer", len(to)),
			Remedy: "Leave lanes at 1; for more throughput, share the collections among several sinks",
		}
	}
	if !l.writing.TryLock() {
		return errOwnAttempt
	}
	defer l.writing.Unlock()
	if _, err := l.look(ctx); err != nil {
		return fault(err)
	}
	if !l.writer.sound() {
		return errUnfenced
	}
	next := l.writer.state
	if !next.ledger().Same(from) {
		return errors.New("the ledger has changed since it was read")
	}
	next.Lane = nil
	if len(to) == 1 {
		next.Lane = new(to[0])
	}
	next.addGap(gap)
	return l.explain(ctx, l.store(ctx, next, nil))
}

// explain gives an error its cause. A broker answers a replaced producer as it does one whose
// transaction timed out, so only the lease can tell them apart.
func (l *lease) explain(ctx context.Context, err error) error {
	if kafkawire.Fenced(err) {
		if _, lookErr := l.look(ctx); errors.Is(lookErr, dedup.ErrDeposed) {
			return dedup.ErrDeposed
		}
	}
	return fault(err)
}
