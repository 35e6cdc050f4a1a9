package kafka

import (
	"context"
	"errors"
	"fmt"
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
	// pending holds the newest assignment until runAssignments takes it.
	pending chan assignment

	topics        map[string]int // the number of partitions of each
	assigned      assignment
	lastHeartbeat time.Time // when the coordinator last accepted this member
}

// assignment is the partitions that a member should read. An empty set is passed to the pipeline like any other.
type assignment struct {
	partitions []pipeline.Partition
	// lost says why the member is out of the group. Such an assignment only stops the current one.
	lost error
}

var errNotJoined = errors.New("it has not joined yet")

// Share implements pipeline.Splitter.
func (s *Source) Share(ctx context.Context, request pipeline.Request, hold func(context.Context, []pipeline.Partition)) error {
	watched, err := s.watchlist(request.Needs)
	if err != nil {
		return err
	}
	m := &member{watched: watched, group: s.newGroup(request.Stream), log: logger(request), pending: make(chan assignment, 1), assigned: assignment{lost: errNotJoined}}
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
	release := func(error) {}
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-m.pending:
			release(next.lost)
			holding.Wait()
			if next.lost == nil && len(m.pending) == 0 {
				held, cancel := context.WithCancelCause(ctx)
				release = cancel
				holding.Go(func() { hold(held, next.partitions) })
			}
		}
	}
}

// giveUp stops reading, because the member is out of the group.
func (m *member) giveUp(why error) {
	problem := recovery.Classify(classify(why), recovery.SourceFailed)
	m.assign(assignment{lost: &recovery.Fault{
		Cause: problem.Cause, Remedy: problem.Remedy, Err: fmt.Errorf("this process is out of its consumer group, and so reads nothing: %w", problem.Err),
	}})
}

func (m *member) assign(next assignment) {
	if slices.Equal(next.partitions, m.assigned.partitions) && (next.lost == nil) == (m.assigned.lost == nil) {
		return
	}
	select {
	case <-m.pending:
	default:
	}
	m.assigned = next
	m.pending <- next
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
				m.giveUp(err)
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
			m.giveUp(err) // other members have been assigned its partitions, and are waiting for the leases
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
	partitions := make([]pipeline.Partition, len(assigned))
	for i, p := range assigned {
		partitions[i] = m.watched.describe(p)
	}
	m.topics, m.lastHeartbeat = topics, time.Now()
	m.assign(assignment{partitions: partitions})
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

// Check implements pipeline.Checker. It checks the consumer group and the schema registry, and each partition's feed checks the rest.
func (s *Source) Check(ctx context.Context, c *pipeline.Checkup) {
	if !c.Failed(classify(s.newGroup(c.Stream).Probe(ctx))) {
		c.OK("may join the consumer group " + s.groupID(c.Stream))
	}
	s.registry.Report(ctx, c)
}
