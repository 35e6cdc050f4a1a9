package pipeline

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

// A held claim is tried again after firstBusyWait, and then half as often each time.
const (
	firstBusyWait = 10 * time.Millisecond
	maxBusyWait   = 250 * time.Millisecond
)

// delivery is what a message stands for. It travels in the message's context, because a payload
// would have to be encoded.
type delivery struct {
	lane int
	part part
	// attempt and todo are set by the claim for the handler: the events that the lane has not applied.
	attempt Attempt
	todo    []Event
	// pieces says that the attempt holds a transaction of the source that is more than one part. Then part is the
	// latest of them, and earlier counts the events of the others.
	pieces  bool
	earlier int
	// continued says that it has taken a piece from the lane's queue, so it cannot be made again.
	continued bool
	// suspects are the events that are projected one at a time.
	suspects positions
	// parks says that the sink sets an event that cannot be read aside.
	parks bool
	// projected says that the handler succeeded.
	projected  bool
	commitTime time.Duration
	// err is why the message was not acknowledged.
	err error
}

// changes counts the changes to documents that a delivery without a step applies.
func (d *delivery) changes() int {
	if len(d.todo) > 0 && !d.todo[0].Op.OnDocument() {
		return 0
	}
	return d.earlier + len(d.todo)
}

type deliveryKey struct{}

func deliveryOf(msg *message.Message) *delivery {
	d, _ := msg.Context().Value(deliveryKey{}).(*delivery)
	return d
}

// subscriber is the Watermill face of one lane. The router handles each message in a goroutine of its
// own, so order holds only because the next is not sent until the last is acknowledged.
type subscriber struct {
	lanes  *lanes
	health *health
	lane   int
}

// Subscribe implements message.Subscriber. The channel closes when the lane stops.
func (s subscriber) Subscribe(context.Context, string) (<-chan *message.Message, error) {
	out := make(chan *message.Message)
	go func() {
		defer close(out)
		for {
			p, ok := s.lanes.next(s.lane)
			if !ok || !s.deliver(out, p) {
				return
			}
		}
	}()
	return out, nil
}

// Close implements message.Subscriber.
func (subscriber) Close() error { return nil }

// deliver sends a part until it is acknowledged, and reports whether it was.
func (s subscriber) deliver(out chan<- *message.Message, p part) bool {
	id := strconv.Itoa(s.lane) + "@" + p.end.Position.String()
	for wait := firstBusyWait; ; wait = min(2*wait, maxBusyWait) {
		d := &delivery{lane: s.lane, part: p}
		msg := message.NewMessageWithContext(context.WithValue(s.lanes.working, deliveryKey{}, d), id, nil)
		out <- msg
		select {
		case <-msg.Acked():
			s.lanes.done(s.lane, d.part)
			return true
		case <-msg.Nacked():
		}
		if errors.Is(d.err, errTransactionCut) {
			return false // whatever has ended the reading ends the session
		}
		if _, busy := errors.AsType[*dedup.BusyError](d.err); !busy || d.continued {
			s.health.laneFailed(d.part, sinkFault(d.err))
			s.lanes.fail(d.err)
			return false
		}
		if sleep.For(s.lanes.waiting, wait) != nil {
			s.lanes.abandon()
			return false
		}
	}
}
