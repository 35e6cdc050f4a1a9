package pipeline

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Option changes how a stream runs.
type Option func(*runconfig.Settings[Status])

// WithLanes applies changes in n parallel lanes, from 1 (the default) to 64. With more than one, each
// document's changes stay in order, but the source's transactions are no longer applied whole.
// The number may change between runs.
func WithLanes(n int) Option { return func(s *runconfig.Settings[Status]) { s.Lanes = n } }

// WithLease sets how long a silent process keeps the stream from a standby: 10 s by default, and at
// least 1 s.
func WithLease(d time.Duration) Option { return func(s *runconfig.Settings[Status]) { s.Lease = d } }

// WithPolicy says which losses the stream may accept instead of halting. By default it accepts none.
func WithPolicy(p recovery.Policy) Option {
	return func(s *runconfig.Settings[Status]) { s.Policy = p }
}

// WithCopyRate limits how many documents a second a copy, a verify or a rebuild reads, to spare a busy
// source. Zero, the default, is no limit.
func WithCopyRate(documents int) Option {
	return func(s *runconfig.Settings[Status]) { s.CopyRate = documents }
}

// WithLogger replaces slog.Default.
func WithLogger(l *slog.Logger) Option { return func(s *runconfig.Settings[Status]) { s.Logger = l } }

// WithObserver has f called with the stream's status when its state changes, and every few seconds,
// while this process holds the lease. It works while the sink is down, as ReadStatus cannot.
// Calls do not overlap, and f must return quickly.
func WithObserver(f func(Status)) Option {
	return func(s *runconfig.Settings[Status]) { s.Observer = f }
}

// Once makes Run return when all that the source had committed at the start is applied, and any
// copy or rebuild has ended.
func Once() Option { return func(s *runconfig.Settings[Status]) { s.Once = true } }

func newSettings(options []Option) (runconfig.Settings[Status], error) {
	host, err := os.Hostname()
	if err != nil {
		host = "unknown"
	}
	s := runconfig.Settings[Status]{Lanes: 1, Lease: 10 * time.Second, Owner: fmt.Sprintf("%s/%d", host, os.Getpid())}
	for _, option := range options {
		if option == nil {
			return s, errors.New("an option is nil")
		}
		option(&s)
	}
	if s.Logger == nil {
		s.Logger = slog.Default()
	}
	switch {
	case s.Lanes < 1 || s.Lanes > limits.MaxLanes:
		return s, fmt.Errorf("%d lanes were asked for; a stream has from 1 to %d", s.Lanes, limits.MaxLanes)
	case s.Lease < limits.MinLease:
		return s, fmt.Errorf("a lease of %s was asked for; the least is %s", s.Lease, limits.MinLease)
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
			return fmt.Errorf("the policy holds %q for %s; it may hold one of %q", choice.action, choice.field, allowed)
		}
	}
	return nil
}
