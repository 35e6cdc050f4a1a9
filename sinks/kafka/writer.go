package kafka

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

const (
	// firstTimeout is how long a dead holder's transaction holds up readers if nobody takes over.
	firstTimeout = time.Minute
	// longestTimeout is the most that a broker allows by default.
	longestTimeout = 15 * time.Minute
	abortTimeout   = 2 * time.Second // the next epoch aborts it otherwise
	// topicsMaxAge is how soon added partitions are used. The Java client takes as long.
	topicsMaxAge = 5 * time.Minute
	// noEvent tags the batches that no event made.
	noEvent = -1
)

// writer is a lease's producer, with the ledger that it last committed.
type writer struct {
	config     *Config
	member     *member
	journal    *journal
	client     *kafkawire.Client
	producer   *kafkawire.Producer
	buffer     *kafkawire.Buffer
	projectors []running
	checkpoint *kafkawire.Topic

	topics      map[string]*kafkawire.Topic
	topicsSince time.Time
	owners      owners
	usages      usages
	stage       stage
	lot         *lot // nil until it has been read
	maxParked   int
	comparisons *comparisons

	timeout time.Duration
	opened  time.Time // when the open transaction began, if there is one
	fenced  bool
	state   state // true only while the writer is sound
}

func (s *Sink) newWriter(m *member, checkpoint *kafkawire.Topic) (*writer, error) {
	id := m.transactionalID()
	w := &writer{
		member: m, journal: m.journal,
		config: &s.config, client: s.client, producer: s.client.NewProducer(id), buffer: kafkawire.NewBuffer(codecs[s.config.Compression]),
		checkpoint: checkpoint, timeout: firstTimeout, maxParked: maxParked, comparisons: newComparisons(s.projectors),
	}
	for _, p := range s.projectors {
		project, err := p.start(w)
		if err != nil {
			return nil, err
		}
		if !p.bridge {
			project = w.redactingErrors(project)
		}
		r := running{
			needs: p.needs, project: w.recordingUsage(p.kind(), project), bridge: p.bridge, noCopy: p.kind() == kindChanges,
			decodesDifferently: p.decodesDifferently,
		}
		if len(p.format.ExcludeFields) > 0 {
			r.excluder, err = format.New(p.format)
			if err != nil {
				return nil, err
			}
		}
		w.projectors = append(w.projectors, r)
	}
	return w, nil
}

// sound reports whether every write since the last Fence has a known outcome.
func (w *writer) sound() bool { return w.fenced && w.producer.Ready() }

// heading begins the values that the writer stores beside its ledger.
func (w *writer) heading() heading {
	return heading{Format: storedFormat, Stream: w.state.Stream, Epoch: w.state.Epoch}
}

func (w *writer) forgetTopics() {
	w.topics, w.topicsSince, w.usages = map[string]*kafkawire.Topic{}, time.Now(), usages{}
}

// describe asks about a topic, and creates it if it is missing.
func (w *writer) describe(ctx context.Context, name string) (*kafkawire.Topic, error) {
	return w.client.Ensure(ctx, w.config.topicSpec(name))
}

func (c *Config) topicSpec(name string) kafkawire.TopicSpec {
	return kafkawire.TopicSpec{Name: name, Partitions: cmp.Or(c.Partitions, defaultPartitions), Replicas: c.ReplicationFactor, Config: c.TopicConfig}
}

// flush sends what is buffered, and waits until it is acknowledged.
func (w *writer) flush(ctx context.Context) error {
	batches, err := w.buffer.Take()
	if err != nil || len(batches) == 0 {
		return err
	}
	if w.opened.IsZero() {
		w.opened = time.Now()
	}
	defer heartbeat.From(ctx).Beat()
	return w.producer.Send(ctx, batches)
}

// commit stores a ledger, and the records that follow it in the checkpoint topic, with all that is buffered.
func (w *writer) commit(ctx context.Context, next state, after []kafkawire.Record) error {
	next.Format = storedFormat
	if next.Parked.Count > 0 {
		next.Format = parkingFormat
	}
	record, err := encode(kindLedger, next.Epoch, next)
	if err != nil {
		return err
	}
	if err := w.bufferUpkeep(); err != nil {
		return err
	}
	if w.config.AtLeastOnce {
		// With no transaction, only this order keeps the checkpoint behind its records.
		if err := w.flush(ctx); err != nil {
			return err
		}
	}
	var removals []kafkawire.Record
	if w.lot != nil {
		removals = w.lot.removals
	}
	for _, r := range slices.Concat(removals, []kafkawire.Record{record}, after) {
		if err := w.buffer.Add(w.checkpoint, 0, r, noEvent); err != nil {
			return err
		}
	}
	if err := w.flush(ctx); err != nil {
		return err
	}
	if err := w.producer.Commit(ctx); err != nil {
		return err
	}
	w.state, w.opened, w.owners.pending, w.usages.uncommitted = next, time.Time{}, nil, false
	if w.lot != nil {
		w.lot.changed, w.lot.removals = false, nil
	}
	return nil
}

// rollback drops what is not committed.
func (w *writer) rollback(ctx context.Context) {
	w.buffer.Reset()
	w.owners.rollback()
	if w.usages.uncommitted {
		w.usages = usages{}
	}
	if w.lot != nil && w.lot.changed {
		w.lot = nil
	}
	if w.opened.IsZero() {
		return
	}
	if time.Since(w.opened) >= w.timeout {
		// A span too large for the buffer is sent as it is projected, and would time out on every try.
		w.timeout = min(4*w.timeout, longestTimeout)
	}
	w.opened = time.Time{}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer cancel()
	_ = w.producer.Abort(ctx) // if it fails, the producer is not ready and Fence ends the transaction
}
