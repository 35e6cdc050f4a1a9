package timeslice

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

const (
	// maxReplies is the most that one slice reads ahead, however small they are.
	maxReplies = 64
	// maxOpening is how long a slice that was opened early keeps asking for its first event.
	maxOpening = 15 * time.Second
)

var errClosed = errors.New("the server closed the change stream's cursor")

// slice is a cursor that reads ahead, from start until it has an event at end or later.
type slice[C any, R Reply[R]] struct {
	start, end checkpoint.Time
	// replies has room for all of them, and is closed when the slice has stopped reading.
	replies   chan R
	discarded atomic.Bool
	// turn is closed, by proceed, when the slice may read more than its first reply.
	turn    chan struct{}
	proceed func()

	// These two are set before the first reply is sent, and err before replies is closed.
	cursor C
	opened bool
	err    error
}

// read stops early at the source's newest change, or once it has read maxBytes. If the slice is joined, its cursor
// goes on from there as the current one.
func (s *slice[C, R]) read(ctx context.Context, config *Config[C, R], pace pace, maxBytes int) (err error) {
	s.cursor, err = config.Open(ctx, s.start)
	if err != nil {
		return err
	}
	s.opened = true
	// The first reply is small, because the estimate may be wrong and the slice empty.
	size, bytes := config.smallReply(), 0
	for began, sent := time.Now(), 0; sent < maxReplies; {
		if s.discarded.Load() {
			return nil
		}
		reply, err := config.Read(ctx, s.cursor, size)
		switch {
		case err != nil:
			return err
		case reply.Count() == 0 && reply.Closed():
			return errClosed
		case reply.Count() == 0 && sent == 0 && config.OpenEarly > 0 && time.Since(began) < maxOpening:
			continue
		case reply.Count() == 0:
			return nil // by the slice's turn it would no longer be true that nothing follows, so this reply is not passed on
		}
		s.replies <- reply
		sent, bytes = sent+1, bytes+reply.Bytes()
		reached, _ := reply.Event(reply.Count() - 1)
		if reached >= s.end || bytes >= maxBytes || reply.Closed() {
			return nil
		}
		<-s.turn
		fitting := max(1, maxBytes/4/max(1, reply.Bytes()/reply.Count()))
		size = min(config.replyUntil(pace, reached, s.end), fitting)
	}
	return nil
}

// next returns the slice's next reply. After the last one it returns the error that ended the reading, if any.
func (s *slice[C, R]) next(ctx context.Context) (reply R, ok bool, err error) {
	select {
	case reply, ok = <-s.replies:
		if !ok {
			err = s.err
		}
		return reply, ok, err
	case <-ctx.Done():
		return reply, false, ctx.Err()
	}
}

// smallReply is the size below which a reply is not worth its round trip. A source that has no backlog sends smaller ones.
func (c *Config[C, R]) smallReply() int { return max(1, c.SliceEvents/64) }

// largeReply stays well below the size of a slice, because what a reply has beyond its slice's end is read twice.
func (c *Config[C, R]) largeReply() int { return max(1, c.SliceEvents/4) }

// replyUntil returns how many events to ask for, so as to get from one time to just past another.
func (c *Config[C, R]) replyUntil(pace pace, from, to checkpoint.Time) int {
	return int(min(pace.eventsBetween(from, to), float64(c.largeReply()))) + c.smallReply()
}
