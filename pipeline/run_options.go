package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Option changes how a stream runs.
type Option func(*runconfig.Settings[Status])

// WithLanes applies changes in n parallel lanes, from 1 (the default) to 64. With more than one lane, each document's
// changes stay in order, but the source's transactions are no longer applied atomically. The number may change between
// runs. While a copy, a verify or a rebuild runs, the stream uses one lane.
func WithLanes(n int) Option { return func(s *runconfig.Settings[Status]) { s.Lanes = n } }

// WithLease sets how long the holder may be silent before a standby takes over. The default is 10 s, and the minimum is
// 1 s.
func WithLease(d time.Duration) Option { return func(s *runconfig.Settings[Status]) { s.Lease = d } }

// WithPolicy says which losses the stream may accept instead of halting. By default it accepts none.
func WithPolicy(p recovery.Policy) Option {
	return func(s *runconfig.Settings[Status]) { s.Policy = p }
}

// WithCopyRate limits how many documents a second a copy, a verify or a rebuild reads, to protect a busy source. The
// default is 0, which means no limit. Either way, a copy nearly pauses once the stream is 15 s behind.
func WithCopyRate(documents int) Option {
	return func(s *runconfig.Settings[Status]) { s.CopyRate = documents }
}

// WithLogger sets the logger. The default is slog.Default.
func WithLogger(l *slog.Logger) Option { return func(s *runconfig.Settings[Status]) { s.Logger = l } }

// WithObserver calls f with the stream's status when its state changes, and every few seconds, while this process holds
// the lease. Unlike ReadStatus, that works while the sink is down. Calls do not overlap, and f must return quickly.
func WithObserver(f func(Status)) Option {
	return func(s *runconfig.Settings[Status]) { s.Observer = f }
}

// Once makes Run return when everything that the source had committed at the start is applied, and any copy or rebuild
// has ended.
func Once() Option { return func(s *runconfig.Settings[Status]) { s.Once = true } }

func newSettings(options []Option) (runconfig.Settings[Status], error) {
	host, _ := os.Hostname() // it is empty after an error
	s := runconfig.Settings[Status]{Lanes: 1, Lease: 10 * time.Second, Owner: fmt.Sprintf("%s/%d", cmp.Or(host, "unknown"), os.Getpid())}
	for _, option := range options {
		if option == nil {
			return s, errors.New("an option is nil")
		}
		option(&s)
	}
	s.Logger = cmp.Or(s.Logger, slog.Default())
	switch {
	case s.Lanes < 1 || s.Lanes > limits.MaxLanes:
		return s, fmt.Errorf("%d lanes were asked for; a stream has from 1 to %d", s.Lanes, limits.MaxLanes)
	case s.Lease < limits.MinLease:
		return s, fmt.Errorf("a lease of %s was asked for; the minimum is %s", s.Lease, limits.MinLease)
	case slices.ContainsFunc(s.Middleware, func(m message.HandlerMiddleware) bool { return m == nil }):
		return s, errors.New("a middleware is nil")
	case s.CopyRate < 0:
		return s, fmt.Errorf("a copy rate of %d was asked for; it is a number of documents a second, or 0 for no limit", s.CopyRate)
	}
	return s, checkPolicy(s.Policy)
}

func checkPolicy(p recovery.Policy) error {
	for _, choice := range []struct {
		field  string
		action recovery.Action
		others []recovery.Action
	}{
		{"OnInvalidate", p.OnInvalidate, []recovery.Action{recovery.Continue, recovery.Rebuild}},
		{"OnShardRemoved", p.OnShardRemoved, []recovery.Action{recovery.Continue, recovery.Rebuild}},
		{"OnHistoryLost", p.OnHistoryLost, []recovery.Action{recovery.Rebuild}},
		{"OnMappingChange", p.OnMappingChange, []recovery.Action{recovery.Rebuild}},
		{"OnBadEvent", p.OnBadEvent, []recovery.Action{recovery.Park}},
	} {
		if allowed := slices.Concat(choice.others, []recovery.Action{recovery.Halt}); choice.action != "" && !slices.Contains(allowed, choice.action) {
			return fmt.Errorf("the policy has %q for %s; it must be one of %q", choice.action, choice.field, allowed)
		}
	}
	return nil
}
