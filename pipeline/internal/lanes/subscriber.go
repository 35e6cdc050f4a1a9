package lanes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cenkalti/backoff/v4"
	"github.com/google/uuid"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

// A batch whose lane is BUSY is delivered again after firstBusyWait, and each further wait is twice as long.
const (
	firstBusyWait = 10 * time.Millisecond
	maxBusyWait   = 250 * time.Millisecond
)

// ErrTransactionCut says that reading stopped in the middle of a source transaction, so its attempt must roll back.
var ErrTransactionCut = errors.New("the source was closed in the middle of a transaction")

// Delivery is the content of a message. It travels in the message's context, because a payload would have to be
// encoded.
type Delivery[E, T any] struct {
	Lane  int
	Batch Batch[E, T]
	// Err must be set before the message is nacked. If it is a *dedup.BusyError, the batch is delivered again.
	Err error

	lanes     *Lanes[E, T]
	continued bool // Continue has freed the first batch, so the delivery cannot be repeated
}

type deliveryKey struct{}

// DeliveryOf returns the content of a message from the lanes.
func DeliveryOf[E, T any](msg *message.Message) *Delivery[E, T] {
	d, _ := msg.Context().Value(deliveryKey{}).(*Delivery[E, T])
	return d
}

// ID identifies the batch by its lane and its positions. It is a hash, because a position can spell a document's key.
func (d *Delivery[E, T]) ID() string {
	return uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%d %s %s", d.Lane, d.Batch.After, d.Batch.End.Position)).String()
}

// Upcoming returns the events of the next batch that waits in the lane, if there is one. The caller must not change them.
func (d *Delivery[E, T]) Upcoming() []E {
	d.lanes.mu.Lock()
	defer d.lanes.mu.Unlock()
	if waiting := d.lanes.queues[d.Lane].batches; len(waiting) > 0 {
		return waiting[0].Events
	}
	return nil
}

// Continued reports whether Continue has replaced the first batch.
func (d *Delivery[E, T]) Continued() bool { return d.continued }

// Continue frees the memory of a Partial batch and replaces it with the lane's next batch, so that one attempt can
// apply a transaction of any size. It returns ErrTransactionCut if no batch will come.
func (d *Delivery[E, T]) Continue() error {
	d.lanes.update(func() { d.lanes.free(d.Batch) })
	next, ok := d.lanes.next(d.Lane, true)
	if !ok {
		return ErrTransactionCut
	}
	d.Batch, d.continued = next, true
	return nil
}

// subscriber is one lane as a message.Subscriber. The router handles each message in its own goroutine, so order is
// kept only because the next message is not sent until the last one is acknowledged.
type subscriber[E, T any] struct {
	lanes *Lanes[E, T]
	lane  int
}

// Subscribe implements message.Subscriber. The channel closes when the lane stops.
func (s subscriber[E, T]) Subscribe(context.Context, string) (<-chan *message.Message, error) {
	out := make(chan *message.Message)
	go func() {
		defer close(out)
		for {
			b, ok := s.lanes.next(s.lane, false)
			if !ok || !s.deliver(out, b) {
				return
			}
		}
	}()
	return out, nil
}

// Close implements message.Subscriber.
func (subscriber[E, T]) Close() error { return nil }

// deliver sends a batch, again and again while its lane is BUSY, and reports whether it was acknowledged.
func (s subscriber[E, T]) deliver(out chan<- *message.Message, b Batch[E, T]) bool {
	retry := backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstBusyWait), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(maxBusyWait), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
	for {
		d := &Delivery[E, T]{Lane: s.lane, Batch: b, lanes: s.lanes}
		msg := message.NewMessageWithContext(context.WithValue(s.lanes.working, deliveryKey{}, d), d.ID(), nil)
		out <- msg
		select {
		case <-msg.Acked():
			s.lanes.done(s.lane, d.Batch)
			return true
		case <-msg.Nacked():
		}
		if errors.Is(d.Err, ErrTransactionCut) {
			return false // the session ends with whatever error stopped the reading
		}
		if _, busy := errors.AsType[*dedup.BusyError](d.Err); !busy || d.continued {
			s.lanes.config.Failed(d.Batch, d.Err)
			s.lanes.fail(d.Err)
			return false
		}
		if sleep.For(s.lanes.waiting, retry.NextBackOff()) != nil {
			s.lanes.update(func() { s.lanes.abandoned = true })
			return false
		}
	}
}
