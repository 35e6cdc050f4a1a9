package watermill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// courier calls the publisher. Only the messages carry a context, which many publishers do not heed, so
// a call may have to be left behind.
type courier struct {
	publisher message.Publisher
	timeout   time.Duration

	mu sync.Mutex
	// strays are the calls that were left behind. They outlast leases.
	strays []*call
}

// call is one call of Publish.
type call struct {
	stream, topic string
	began         time.Time
	done          chan struct{}
	err           error // set before done is closed
}

func (c *call) returned() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// deliver publishes letters of one topic. After an error any of them may have been published.
func (c *courier) deliver(ctx context.Context, stream string, letters []letter) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, fmt.Errorf("the publisher has not answered in %s", c.timeout))
	defer cancel()
	messages := make([]*message.Message, len(letters))
	for i, l := range letters {
		messages[i] = l.message.Copy()
		messages[i].SetContext(ctx)
	}
	this := &call{stream: stream, topic: letters[0].topic, began: time.Now(), done: make(chan struct{})}
	go func() {
		defer close(this.done)
		defer func() {
			if value := recover(); value != nil {
				this.err = fmt.Errorf("the publisher panicked: %v", value)
			}
		}()
		this.err = errors.New("the publisher ended its goroutine") // stands if Publish never returns
		this.err = c.publisher.Publish(this.topic, messages...)
	}()

	var err error
	select {
	case <-this.done:
		if err = this.err; err == nil {
			return nil
		}
	case <-ctx.Done():
		c.mu.Lock()
		c.strays = append(c.strays, this)
		c.mu.Unlock()
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx) // and no bad event, even if the publisher calls it permanent
	}
	if bad := decoding.AsBadEvent(err); bad != nil {
		return &recovery.Fault{Cause: recovery.BadEvent, Err: fmt.Errorf("publish to %s: %w", this.topic, bad.Err)}
	}
	return &recovery.Fault{
		Cause: recovery.SinkFailed, Err: fmt.Errorf("publish to %s: %w", this.topic, err),
		Remedy: "Check the broker. If it can never take the message, have the publisher mark its error with pipeline.Permanent",
	}
}

// busy returns a *dedup.BusyError while a call that was left behind could still publish. Its messages
// would otherwise land after newer ones, and each retry would leave one more goroutine behind.
func (c *courier) busy(stream string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.strays = slices.DeleteFunc(c.strays, (*call).returned)
	for _, stray := range c.strays {
		if stray.stream == stream {
			return &dedup.BusyError{Holder: fmt.Sprintf("this process's call of Publish to %s at %s, which has not returned (a restart ends it)",
				stray.topic, stray.began.UTC().Format(time.RFC3339))}
		}
	}
	return nil
}
