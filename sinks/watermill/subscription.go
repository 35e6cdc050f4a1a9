package watermill

import (
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// ackGrace is how long a handler may still acknowledge its message after its subscription has ended. It spares most
// orderly stops a repeated message.
const ackGrace = time.Second

// subscription is the result of one call of Subscribe.
type subscription struct {
	ctx context.Context // ends with the subscription
	out chan *message.Message
	// sending is read-locked during a send, so that the channel is not closed under it.
	sending sync.RWMutex
}

// active reports whether the subscription exists and has not ended.
func (s *subscription) active() bool { return s != nil && s.ctx.Err() == nil }

// closeChannel may be called once the context has ended.
func (s *subscription) closeChannel() {
	s.sending.Lock()
	defer s.sending.Unlock()
	close(s.out)
}

// send delivers a copy of a message, and reports whether it was acknowledged. When ctx ends, so does the message's
// context, but send still waits for the handler. The stream is BUSY meanwhile, so no other message overtakes this one.
func (s *subscription) send(ctx context.Context, m addressed) (acked bool) {
	messageCtx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	msg := m.copyWith(messageCtx)
	if ctx.Err() != nil || !s.offer(messageCtx, msg) {
		return false
	}
	ended := s.ctx.Done()
	var graceOver <-chan time.Time
	for {
		select {
		case <-msg.Acked():
			return true
		case <-msg.Nacked():
			return false
		case <-ended:
			ended, graceOver = nil, time.After(ackGrace)
		case <-graceOver:
			return false
		}
	}
}

// offer reports whether the channel has taken the message before ctx has ended.
func (s *subscription) offer(ctx context.Context, msg *message.Message) bool {
	s.sending.RLock()
	defer s.sending.RUnlock()
	if !s.active() {
		return false
	}
	select {
	case s.out <- msg:
		return true
	case <-ctx.Done():
		return false
	}
}
