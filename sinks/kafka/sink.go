// Package kafka is the sink that publishes MongoDB's changes to Kafka topics, exactly once.
//
// Make a sink with [New] and one or more projectors, and pass it to pipeline.Run. [Bridge] publishes each collection's
// changes to a topic of its own, in tidemark's format or in that of Debezium or of MongoDB's connector. [Project] turns
// each change into records of your own, as for an outbox. A new stream first publishes the documents that exist.
//
// A span's records and its checkpoint commit in one Kafka transaction, so a consumer with
// isolation.level=read_committed gets each change once. Each stream keeps its lease, its checkpoint and its parked
// events (the dead letter queue) in a compacted topic of its own. [Sink.Script] lists the ACLs that a stream needs.
//
// Adding a projector to a collection, or removing one, changes that collection's mapping. By default the stream then
// halts until it is rebuilt. It cannot see that a projector's function has changed, so call pipeline.Rebuild then.
package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

var (
	_ pipeline.Checker   = (*Sink)(nil)
	_ pipeline.Inspector = (*Sink)(nil)
	_ pipeline.Mailbox   = (*Sink)(nil)
	_ pipeline.Parker    = (*Sink)(nil)
	_ pipeline.Reserver  = (*Sink)(nil)
	_ pipeline.Verifier  = (*Sink)(nil)
)

// Sink is a pipeline.Sink in one Kafka cluster. Each of its streams has one lane.
type Sink struct {
	config     Config
	projectors projectorList
	cluster    *ledger.Cluster
	registry   *avro.Registry // nil for none
	invalid    error          // what is wrong with the configuration or with a projector

	mu      sync.Mutex
	ledgers map[string]*ledger.Topic // by stream
}

// New returns a sink that gives each change to the projectors that select it, in the order given here.
// It does no I/O. A mistake in the configuration is returned by the first call that can fail.
func New(config Config, projectors ...Projector) *Sink {
	s := &Sink{config: config, ledgers: map[string]*ledger.Topic{}}
	for _, p := range projectors {
		s.projectors = append(s.projectors, p.spec)
	}
	client := config.Client
	if client == nil {
		client = NewClient(config)
	}
	s.cluster = &ledger.Cluster{
		Client: client.wire, Brokers: config.Brokers, Routes: s.projectors,
		NewTopics: kafkawire.TopicSpec{Partitions: cmp.Or(config.Partitions, defaultPartitions), Replicas: config.ReplicationFactor, Config: config.TopicConfig},
	}
	var registryErr error
	if config.SchemaRegistry != nil {
		s.registry, registryErr = avro.NewRegistry(*config.SchemaRegistry)
	} else if slices.ContainsFunc(s.projectors, func(p publisher.Projector) bool { return p.Format.UsesAvro() }) {
		registryErr = errors.New("a bridge writes Avro, so Config.SchemaRegistry must be set")
	}
	if err := errors.Join(config.validate(), registryErr, s.projectors.validate()); err != nil {
		s.invalid = &recovery.Fault{Cause: recovery.Misconfigured, Err: err}
	}
	return s
}

// Close closes the sink's connections, and frees its topics for the process's other sinks. Call it once its
// streams have stopped.
func (s *Sink) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, topic := range s.ledgers {
		topic.Close()
	}
	if s.config.Client == nil {
		s.cluster.Client.Close()
	}
	s.registry.Close()
}

// ledgerOf returns a stream's checkpoint topic, which may not exist yet.
func (s *Sink) ledgerOf(stream string) (*ledger.Topic, error) {
	if s.invalid != nil {
		return nil, s.invalid
	}
	name := s.config.checkpointTopic(stream)
	if err := publisher.ValidateTopic(name); err != nil {
		return nil, &recovery.Fault{Cause: recovery.Misconfigured, Err: err, Remedy: "Set checkpoint_topic to a name that Kafka accepts"}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ledgers[stream] == nil {
		s.ledgers[stream] = ledger.Open(s.cluster, stream, name, s.config.transactionalID(stream))
	}
	return s.ledgers[stream], nil
}

// Prepare checks the configuration. The checkpoint topic is created when its stream first bids for
// the lease, and every other topic with its first record.
func (s *Sink) Prepare(context.Context) error { return s.invalid }

// Fit implements pipeline.Fitter. Without transactions, a chunk can be published although its cursor is not stored.
// The topics then count as occupied, because a delete that the stream skips for the copy's sake would never follow
// its document.
func (s *Sink) Fit(context.Context, string, bool) (pipeline.Shape, error) {
	return pipeline.Shape{Occupied: s.config.AtLeastOnce}, s.invalid
}

// Create creates a stream's checkpoint topic. If that exists, Create checks that the stream can use it.
func (s *Sink) Create(ctx context.Context, stream string) error {
	_, err := s.create(ctx, stream)
	return publisher.Fault(err)
}

func (s *Sink) create(ctx context.Context, stream string) (*ledger.Topic, error) {
	topic, err := s.ledgerOf(stream)
	if err == nil {
		_, err = topic.Ensure(ctx)
	}
	if err == nil {
		_, err = topic.Read(ctx)
	}
	return topic, err
}

// Read implements pipeline.Sink. It reports no holder if the broker's timestamp on the last heartbeat is one lease
// behind this machine's clock. No takeover depends on that comparison.
func (s *Sink) Read(ctx context.Context, stream string) (pipeline.Record, error) {
	topic, err := s.ledgerOf(stream)
	if err != nil {
		return pipeline.Record{}, err
	}
	record, err := topic.Status(ctx)
	return record, publisher.Fault(err)
}

// Post implements pipeline.Mailbox. It creates the checkpoint topic if that is missing.
func (s *Sink) Post(ctx context.Context, stream string, request json.RawMessage) error {
	topic, err := s.create(ctx, stream)
	if err == nil {
		err = topic.Post(ctx, request)
	}
	return publisher.Fault(err)
}

// Posted implements pipeline.Mailbox.
func (s *Sink) Posted(ctx context.Context, stream string) (json.RawMessage, error) {
	topic, err := s.ledgerOf(stream)
	if err != nil {
		return nil, err
	}
	request, err := topic.Posted(ctx)
	return request, publisher.Fault(err)
}

// Parked implements pipeline.Parker.
func (s *Sink) Parked(ctx context.Context, stream string, after int64) ([]pipeline.Parked, error) {
	topic, err := s.ledgerOf(stream)
	if err != nil {
		return nil, err
	}
	page, err := topic.Parked(ctx, after)
	return page, publisher.Fault(err)
}

// Findings implements pipeline.Verifier. A rebuild's walk may have no ID, which stands for the target's last rebuild.
// If the walk could not read the topics, the error says why.
func (s *Sink) Findings(ctx context.Context, stream string, walk pipeline.Walk) (pipeline.Findings, bool, error) {
	topic, err := s.ledgerOf(stream)
	if err != nil {
		return pipeline.Findings{}, false, err
	}
	found, ended, err := topic.Findings(ctx, walk)
	return found, ended, publisher.Fault(err)
}

// Reserve implements pipeline.Reserver, for the topics of bridges and among the sinks of this process. The topic of a
// collection that only a pattern selects is reserved with its first record. Reservations last until Close.
func (s *Sink) Reserve(ctx context.Context, r pipeline.Reservation) error {
	topic, err := s.ledgerOf(r.Stream)
	if err != nil || r.DryRun { // Check does the dry run, and includes the collections that patterns select.
		return err
	}
	if err := topic.Reservations.LoadClusterID(ctx); err != nil {
		return publisher.Fault(err)
	}
	topic.Reservations.SetSource(r.Group, r.Cluster)

	var routes []ledger.Route
	for target, namespaces := range r.Sources {
		for _, ns := range namespaces {
			routes = append(routes, s.projectors.bridgeRoutes(ns, target)...)
		}
	}
	slices.SortFunc(routes, func(a, b ledger.Route) int { return strings.Compare(a.Topic, b.Topic) })
	for _, route := range routes {
		err := topic.Reservations.Reserve(ctx, route)
		if taken, ok := errors.AsType[*recovery.Fault](err); ok && r.New {
			taken.Cause = recovery.Misconfigured
		}
		if err != nil {
			return publisher.Fault(err)
		}
	}
	return nil
}
