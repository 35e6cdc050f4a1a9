package kafka

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	beatEvery    = 500 * time.Millisecond // which is also how soon a member learns of a rebalance
	listEvery    = 2 * time.Second
	leaveTimeout = time.Second
)

// member is this process's part in a stream's group. The group only suggests who reads what, and the sink's
// leases decide. So a member goes on with its partitions during a rebalance, and stops only if they change.
type member struct {
	watched *watchlist
	group   *kafkawire.Group
	log     *slog.Logger
	// shares holds the newest share until it is taken up. A nil one is to hold nothing, and not to say so.
	shares chan []pipeline.Partition

	topics map[string]int
	share  []pipeline.Partition
	heard  time.Time // when the group last knew this member
}

// Share implements pipeline.Splitter.
func (s *Source) Share(ctx context.Context, request pipeline.Request, hold func(context.Context, []pipeline.Partition)) error {
	watched, err := s.watchlist(request.Needs)
	if err != nil {
		return err
	}
	m := &member{watched: watched, group: s.newGroup(request.Stream), log: logger(request), shares: make(chan []pipeline.Partition, 1)}
	s.mu.Lock()
	s.groups[request.Stream] = m.group
	s.mu.Unlock()

	// The membership outlasts ctx by as long as hold takes to release its leases.
	belonging, leave := context.WithCancel(context.WithoutCancel(ctx))
	holding, stop := context.WithCancel(ctx)
	go func() {
		defer leave()
		m.holdShares(holding, hold)
	}()
	err = m.belong(belonging)
	stop()
	<-belonging.Done()

	s.mu.Lock()
	if s.groups[request.Stream] == m.group {
		delete(s.groups, request.Stream)
	}
	s.mu.Unlock()
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	_ = m.group.Leave(leaving) // or else its session ends
	return err
}

func (m *member) holdShares(ctx context.Context, hold func(context.Context, []pipeline.Partition)) {
	release := func() {}
	for {
		select {
		case <-ctx.Done():
			release()
			return
		case share := <-m.shares:
			release()
			if share == nil || len(m.shares) > 0 {
				continue
			}
			held, cancel := context.WithCancel(ctx)
			done := make(chan struct{})
			go func() {
				defer close(done)
				hold(held, share)
			}()
			release = func() {
				cancel()
				<-done
			}
		}
	}
}

func (m *member) take(share []pipeline.Partition) {
	if slices.Equal(share, m.share) && (share == nil) == (m.share == nil) {
		return
	}
	select {
	case <-m.shares:
	default:
	}
	m.share = share
	m.shares <- share
}

// belong returns nil when ctx ends, and an error only if it has never been a member.
func (m *member) belong(ctx context.Context) error {
	var warned time.Time
	for retry := recovery.NewBackOff(); ; {
		err := m.join(ctx)
		if err == nil {
			retry.Reset()
			if err = m.stay(ctx); kafkawire.Expelled(err) {
				m.take(nil)
			}
			if _, refused := errors.AsType[*kafkawire.Error](err); err == nil || refused {
				continue // joining again settles it, or says more
			}
		}
		problem := recovery.Classify(fault(err), recovery.SourceFailed)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // it was asked to stop
		case m.heard.IsZero() && problem.Cause != recovery.SourceFailed:
			return problem
		case time.Since(m.heard) > m.group.Session():
			m.take(nil) // the others have been given its partitions, and wait for their leases
		}
		wait := retry.NextBackOff()
		if wait > time.Second && time.Since(warned) > 10*time.Second {
			warned = time.Now()
			m.log.Warn("cannot join the consumer group, and so reads nothing; trying again", "runbook", problem.Error())
		}
		if sleep.For(ctx, min(wait, 2*time.Second)) != nil {
			return nil //nolint:nilerr // it was asked to stop
		}
	}
}

func (m *member) join(ctx context.Context) error {
	topics, err := m.list(ctx)
	if err != nil {
		return err
	}
	assigned, err := m.group.Join(ctx, topics)
	if err != nil {
		return err
	}
	for topic := range m.topics {
		if topics[topic] == 0 {
			m.log.Warn("a topic has been deleted; if it is created again, its streams halt", "topic", topic)
		}
	}
	share := make([]pipeline.Partition, len(assigned))
	for i, p := range assigned {
		share[i] = m.watched.describe(p)
	}
	m.topics, m.heard = topics, time.Now()
	m.take(share)
	return nil
}

func (m *member) list(ctx context.Context) (map[string]int, error) {
	if !m.heard.IsZero() { // a member has heartbeats to send
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, m.group.Session()/2)
		defer cancel()
	}
	return m.watched.topics(ctx)
}

// stay returns when it is time to join again.
func (m *member) stay(ctx context.Context) error {
	for listed := time.Now(); sleep.For(ctx, beatEvery) == nil; {
		if err := m.group.Beat(ctx); err != nil {
			return err
		}
		m.heard = time.Now()
		if time.Since(listed) >= listEvery {
			if topics, err := m.list(ctx); err == nil && !maps.Equal(topics, m.topics) {
				return nil
			}
			listed = time.Now()
		}
	}
	return ctx.Err()
}
