// Package kafka is the sink that publishes changes to Kafka topics. A span's records and its
// checkpoint commit in one Kafka transaction, so a consumer with isolation.level=read_committed gets
// each change once.
//
// Each stream keeps its lease and its ledger in a compacted topic of its own, and has one lane.
package kafka

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Sink is a pipeline.Sink in one Kafka cluster.
type Sink struct {
	config     Config
	projectors []Projector
	client     *kafkawire.Client
	invalid    error // what is wrong with the configuration or a projector

	mu       sync.Mutex
	journals map[string]*journal // by stream
}

// New returns a sink that gives each change to the projectors that want it, in the order given here.
// It does no I/O. A mistake in the configuration is returned by the first call that can fail.
func New(config Config, projectors ...Projector) *Sink {
	s := &Sink{
		config: config, projectors: slices.Clone(projectors), journals: map[string]*journal{},
		client: kafkawire.NewClient(config.Brokers, config.TLS, config.SASL),
	}
	err := errors.Join(config.validate(), validateKeys(projectors))
	for _, p := range projectors {
		if p.start == nil {
			err = errors.Join(err, errors.New("a projector was not made by Bridge or Project"))
		} else if _, startErr := p.start(nil); startErr != nil {
			err = errors.Join(err, startErr)
		}
	}
	if err != nil {
		s.invalid = &recovery.Fault{Cause: recovery.Misconfigured, Err: err}
	}
	return s
}

// Close closes the sink's connections, and frees its topics for the process's other sinks. Call it once its
// streams have stopped.
func (s *Sink) Close() {
	s.leave()
	s.client.Close()
}

// Needs implements pipeline.Sink. Each collection is a target, and the changes that are wanted of it with no
// copy are another, so that none of them is left to a copy.
func (s *Sink) Needs() []pipeline.Need {
	var needs []pipeline.Need
	for _, p := range s.projectors {
		for _, need := range p.needs {
			need.Refill = s.refill(need)
			if need.NoCopy {
				need.Target = changesTarget(need.Collection)
			}
			needs = append(needs, need)
		}
	}
	return withWholeMappings(needs)
}

func changesTarget(collection string) string { return "changes(" + collection + ")" }

// Prepare checks the configuration. The checkpoint topic is created when its stream first bids for
// the lease, and every other topic with its first record.
func (s *Sink) Prepare(context.Context) error { return s.invalid }

// Fit implements pipeline.Fitter. Without transactions a chunk can be published and its cursor not stored, so
// a topic counts as occupied: a delete that was left to the copy would never follow its document.
func (s *Sink) Fit(context.Context, string, bool) (pipeline.Shape, error) {
	return pipeline.Shape{Occupied: s.config.AtLeastOnce}, s.invalid
}

// Create makes a stream's checkpoint topic, or checks that the one which exists will do.
func (s *Sink) Create(ctx context.Context, stream string) error {
	j, err := s.journal(stream)
	if err != nil {
		return err
	}
	if _, err = j.ensure(ctx); err == nil {
		_, err = j.read(ctx)
	}
	return fault(err)
}

// Read implements pipeline.Sink. It takes a holder for dead when the broker's timestamp on its last
// heartbeat is one lease behind this machine's clock. No takeover depends on that comparison.
func (s *Sink) Read(ctx context.Context, stream string) (pipeline.Record, error) {
	j, err := s.journal(stream)
	if err != nil {
		return pipeline.Record{}, err
	}
	if exists, err := s.client.Exists(ctx, j.partition.Topic); err != nil || !exists {
		return pipeline.Record{}, fault(err)
	}
	v, silent, err := j.watch(ctx)
	if err != nil {
		return pipeline.Record{}, fault(err)
	}
	record := pipeline.Record{Ledger: v.state.ledger(), Gaps: v.state.Gaps, Report: v.holder.Report, Parked: v.state.Parked.Count}
	if v.held() && !silent && time.Since(v.holder.at) < v.holder.lease() {
		record.Owner = v.holder.Owner
	}
	return record, nil
}

func (s *Sink) journal(stream string) (*journal, error) {
	if s.invalid != nil {
		return nil, s.invalid
	}
	topic := s.config.checkpointTopic(stream)
	if err := validateTopic(topic); err != nil {
		return nil, &recovery.Fault{Cause: recovery.Misconfigured, Err: err, Remedy: "Set checkpoint_topic to a name that Kafka takes"}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.journals[stream] == nil {
		s.journals[stream] = &journal{config: &s.config, client: s.client, stream: stream, partition: kafkawire.Partition{Topic: topic}}
		s.journals[stream].member = s.join(s.journals[stream])
	}
	return s.journals[stream], nil
}
