package lanes

import (
	"context"
	"log/slog"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
)

// newRouterLogger returns the logger for a router, and a function that turns it off. Some of the router's goroutines
// log after it has stopped, by when the stream's caller may have closed the log.
func newRouterLogger(logger *slog.Logger) (_ watermill.LoggerAdapter, turnOff func()) {
	s := &logSwitch{}
	// The router takes a BUSY lane and the end of every session for errors, and the stream logs real faults itself.
	levels := map[slog.Level]slog.Level{slog.LevelInfo: slog.LevelDebug, slog.LevelError: slog.LevelDebug}
	switched := slog.New(switchedHandler{logger.With("component", "watermill").Handler(), s})
	return watermill.NewSlogLoggerWithLevelMapping(switched, levels), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.off = true
	}
}

type logSwitch struct {
	mu  sync.RWMutex
	off bool
}

// switchedHandler drops the records that come once its switch is off. Watermill uses no groups.
type switchedHandler struct {
	slog.Handler
	*logSwitch
}

func (h switchedHandler) Handle(ctx context.Context, record slog.Record) error {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if h.off {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

func (h switchedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return switchedHandler{h.Handler.WithAttrs(attrs), h.logSwitch}
}
