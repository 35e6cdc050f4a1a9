package kafka

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	heartbeatInterval = 500 * time.Millisecond // this is also how soon a member learns of a rebalance
	listInterval      = 2 * time.Second
	leaveTimeout      = time.Second
)

// member is this process's membership in a stream's consumer group. The group only suggests who reads a partition, and
// the sink's leases decide. So a member keeps reading during a rebalance, and stops only if its assignment changes.
type member struct {
	watched *watchlist
	group   *kafkawire.Group
	log     *slog.Logger
	// pending holds the newest assignment until runAssignments takes it. An empty one is passed to the pipeline like
	// any other. A nil one means that the member is out of the group, and only stops the current one.
	pending chan []pipeline.Partition

	topics        map[string]int // the number of partitions of each
	assignment    []pipeline.Partition
	lastHeartbeat time.Time // when the coordinator last accepted this member
}

// Share implements pipeline.Splitter.
func (s *Source) Share(ctx context.Context, request pipeline.Request, hold func(context.Context, []pipeline.Partition)) error {
	watched, err := s.watchlist(request.Needs)
	if err != nil {
		return err
	}
	m := &member{watched: watched, group: s.newGroup(request.Stream), log: logger(request), pending: make(chan []pipeline.Partition, 1)}
	s.mu.Lock()
	s.groups[request.Stream] = m.group
	s.mu.Unlock()

	// The membership outlasts ctx by as long as hold takes to release its leases.
	membership, leave := context.WithCancel(context.WithoutCancel(ctx))
	holding, stop := context.WithCancel(ctx)
	go func() {
		defer leave()
		m.runAssignments(holding, hold)
	}()
	err = m.keepMembership(membership)
	stop()
	<-membership.Done()

	s.mu.Lock()
	if s.groups[request.Stream] == m.group {
		delete(s.groups, request.Stream)
	}
	s.mu.Unlock()
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	_ = m.group.Leave(leaving) // if this fails, the session times out
	return err
}

// runAssignments calls hold for each assignment, after the call for the previous one has returned.
func (m *member) runAssignments(ctx context.Context, hold func(context.Context, []pipeline.Partition)) {
	var holding sync.WaitGroup
	defer holding.Wait()
	release := func() {}
	for {
		select {
		case <-ctx.Done():
			return
		case assignment := <-m.pending:
			release()
			holding.Wait()
			if assignment != nil && len(m.pending) == 0 {
				held, cancel := context.WithCancel(ctx)
				release = cancel
				holding.Go(func() { hold(held, assignment) })
			}
		}
	}
}

func (m *member) assign(assignment []pipeline.Partition) {
	if slices.Equal(assignment, m.assignment) && (assignment == nil) == (m.assignment == nil) {
		return
	}
	select {
	case <-m.pending:
	default:
	}
	m.assignment = assignment
	m.pending <- assignment
}

// keepMembership joins the group, and joins it again whenever it must. It returns nil when ctx ends. It returns an
// error only if the first join fails for a reason that retrying cannot fix.
func (m *member) keepMembership(ctx context.Context) error {
	var warned time.Time
	for retry := sleep.NewBackOff(); ; {
		err := m.join(ctx)
		if err == nil {
			retry.Reset()
			err = m.heartbeat(ctx)
			if kafkawire.Expelled(err) {
				m.assign(nil)
			}
			if _, rejected := errors.AsType[*kafkawire.Error](err); err == nil || rejected {
				continue // joining again either resolves it or gives a better error
			}
		}
		problem := recovery.Classify(classify(err), recovery.SourceFailed)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // it was asked to stop
		case m.lastHeartbeat.IsZero() && problem.Cause != recovery.SourceFailed:
			return problem
		case time.Since(m.lastHeartbeat) > m.group.Session():
			m.assign(nil) // other members have been assigned its partitions, and are waiting for the leases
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
	topics, err := m.listTopics(ctx)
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
	assignment := make([]pipeline.Partition, len(assigned))
	for i, p := range assigned {
		assignment[i] = m.watched.describe(p)
	}
	m.topics, m.lastHeartbeat = topics, time.Now()
	m.assign(assignment)
	return nil
}

func (m *member) listTopics(ctx context.Context) (map[string]int, error) {
	if !m.lastHeartbeat.IsZero() { // listing must not delay the next heartbeat past the session timeout
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, m.group.Session()/2)
		defer cancel()
	}
	return m.watched.topics(ctx)
}

// heartbeat sends heartbeats until the member must join again: after an error, or when the topics have changed.
func (m *member) heartbeat(ctx context.Context) error {
	for listed := time.Now(); sleep.For(ctx, heartbeatInterval) == nil; {
		if err := m.group.Heartbeat(ctx); err != nil {
			return err
		}
		m.lastHeartbeat = time.Now()
		if time.Since(listed) >= listInterval {
			if topics, err := m.listTopics(ctx); err == nil && !maps.Equal(topics, m.topics) {
				return nil
			}
			listed = time.Now()
		}
	}
	return ctx.Err()
}

// Check implements pipeline.Checker. It checks the consumer group, and each partition's feed checks the rest.
func (s *Source) Check(ctx context.Context, c *pipeline.Checkup) {
	if !c.Failed(classify(s.newGroup(c.Stream).Probe(ctx))) {
		c.OK("may join the consumer group " + s.groupID(c.Stream))
	}
}
