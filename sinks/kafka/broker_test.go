package kafka_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// The subtests share one broker, since a JVM takes seconds to start.
func TestOnARealBroker(t *testing.T) {
	cluster := integration.StartKafka(t, integration.Auth(),
		integration.KafkaSetting("log.cleaner.backoff.ms", "200"),
		integration.KafkaSetting("listener.name.secure.oauthbearer.connections.max.reauth.ms", "4000"),
		integration.KafkaSetting("transaction.abort.timed.out.transaction.cleanup.interval.ms", "200"))
	mongo := integration.StartReplicaSet(t)
	run := func(t *testing.T, name string, parallel bool, test func(*rig)) {
		t.Run(name, func(t *testing.T) {
			if parallel {
				t.Parallel()
			}
			test(newRig(t, cluster.For(t), mongo, name))
		})
	}
	t.Run("together", func(t *testing.T) {
		for name, test := range map[string]func(*rig){
			"ReplacedHolderIsFenced":        func(r *rig) { replacedHolderWritesNothing(r, false) },
			"ReplacedHolderAtLeastOnce":     func(r *rig) { replacedHolderWritesNothing(r, true) },
			"DeadHolderIsWaitedOut":         deadHolderIsWaitedOut,
			"TimedOutTransactionRecovers":   timedOutTransactionRecovers,
			"LedgerSurvivesCompaction":      ledgerSurvivesCompaction,
			"LedgerOfFormat1IsUpgraded":     ledgerOfFormat1IsUpgraded,
			"ReadStaysCheap":                readStaysCheap,
			"LargeSpanTakesOneWrite":        largeSpanTakesOneWrite,
			"LargePlanIsNotRepeated":        func(r *rig) { largePlanIsNotRepeated(r, false) },
			"LargePlanAtLeastOnce":          func(r *rig) { largePlanIsNotRepeated(r, true) },
			"UnusableLedgersAreRejected":    unusableLedgersAreRejected,
			"OversizedSpanIsStillAtomic":    oversizedSpanIsStillAtomic,
			"LostCommitReplies":             lostCommitReplies,
			"StalledHolderIsReplaced":       stalledHolderIsReplaced,
			"SourceTransactionIsWhole":      sourceTransactionIsWhole,
			"TooLargeRecordHalts":           tooLargeRecordHalts,
			"BridgeUsesTopicsAsTheyAre":     bridgeUsesTopicsAsTheyAre,
			"TopicKeepsItsOwner":            topicKeepsItsOwner,
			"OwnerCommitsWithItsRecord":     ownerCommitsWithItsRecord,
			"RequestsDoNotAffectTheLease":   requestsDoNotAffectTheLease,
			"BridgeParksOnlyTheKey":         bridgeParksOnlyTheKey,
			"ProjectorParksWhole":           func(r *rig) { projectorParksWhole(r, false) },
			"ProjectorParksAtLeastOnce":     func(r *rig) { projectorParksWhole(r, true) },
			"EventLogKeepsItsOrder":         eventLogKeepsItsOrder,
			"OutboxParksAnAggregate":        outboxParksAnAggregate,
			"OutboxTopicsAreChecked":        outboxTopicsAreCheckedAndCounted,
			"OutboxChoosesTimes":            outboxChoosesTimesAndPartitions,
			"BadEventPublishesNothing":      badEventPublishesNothing,
			"RejectedRecordIsParked":        rejectedRecordIsParked,
			"ParkingCommitsWithItsSpan":     parkingCommitsWithItsSpan,
			"HugeEventsComeBackInPages":     hugeEventsComeBackInPages,
			"ParkSurvivesCompaction":        parkSurvivesCompaction,
			"LostTopicsAreReportedOnce":     lostTopicsAreReportedOnce,
			"EveryProjectorIsMapped":        everyProjectorCountsInTheMapping,
			"LostChangesAreAGap":            lostTopicOfChangesIsAGap,
			"OnlyUsedTopicsAreWatched":      onlyUsedTopicsAreWatched,
			"TopicWithOnlyAnOwnerIsWatched": topicWithOnlyAnOwnerIsWatched,
			"TopicHasOneStream":             topicHasOneStream,
			"TransactionalIDHasOneStream":   transactionalIDHasOneStream,
			"SuspendedHolderChecksItsLease": suspendedHolderChecksItsLease,
			"ExcludedFieldIsNotParked":      excludedFieldIsNotParked,
			"NeededExcludedFieldHalts":      neededExcludedFieldHalts,
			"NewExclusionReachesParked":     newExclusionReachesParkedEvents,
			"ReleaseAbortsUnanswered":       releaseAbortsAnUnansweredWrite,
			"CompactionCommandRuns":         compactionCommandRuns,
			"BadLoginsNameTheRemedy":        badLoginsNameTheRemedy,
			"StreamOutlivesItsTokens":       streamOutlivesItsTokens,
			"QuotaIsHeededAndNamed":         func(r *rig) { publishesUnderAQuota(r, 135) },
			"InvalidRecordIsABadEvent":      invalidRecordIsABadEvent,
			"UnnamedRecordIsFound":          unnamedRecordIsFoundInItsBatch,
			"RecordOverMaxRequestBytes":     recordOverMaxRequestBytesIsABadEvent,
			"SmallCheckpointTopicIsNamed":   smallCheckpointTopicNamesItsRemedy,
			"WrongClockIsNamed":             wrongClockIsNamed,
			"ScriptGrantsEnough":            scriptGrantsEnough,
		} {
			run(t, name, true, test)
		}
	})
	t.Run("comparisons", func(t *testing.T) {
		for name, test := range comparisonTests() {
			run(t, name, true, test)
		}
	})
	t.Run("routes", func(t *testing.T) {
		for name, test := range routeTests() {
			run(t, name, true, test)
		}
	})
	t.Run("avro", func(t *testing.T) {
		for name, test := range avroTests() {
			run(t, name, true, test)
		}
	})
	// These run alone, because their load would make the other tests' short leases expire.
	run(t, "Conformance", false, func(r *rig) { conformance(r, false) })
	run(t, "ConformanceAtLeastOnce", false, func(r *rig) { conformance(r, true) })
	run(t, "StartAndCommitTakeFewRequests", false, startAndCommitTakeFewRequests)
	run(t, "ManyTopicsTakeFewRequests", false, manyTopicsTakeFewRequests)
	run(t, "MissingDiskEndsOnlyTheWalk", false, missingDiskEndsOnlyTheWalk)
	run(t, "BrokerCrash", false, brokerCrash)
}

// rig gives one test access to the shared servers. The test's stream and its topic both have the rig's name.
type rig struct {
	*testing.T
	cluster *integration.Kafka
	mongo   *integration.ReplicaSet
	client  *kgo.Client
	admin   *kadm.Client
	name    string
	// registry is nil until startRegistry is called.
	registry *schemaregistry.Config
}

func newRig(t *testing.T, cluster *integration.Kafka, mongo *integration.ReplicaSet, name string) *rig {
	r := &rig{T: t, cluster: cluster, mongo: mongo, name: name}
	var err error
	r.client, err = kgo.NewClient(kgo.SeedBrokers(cluster.Brokers()...))
	r.must(err)
	t.Cleanup(r.client.Close)
	r.admin = kadm.NewClient(r.client)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) checkpointTopic() string { return "tidemark." + r.name + ".checkpoint" }

func (r *rig) createTopic(name string, partitions int32, settings ...string) {
	r.Helper()
	config := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		config[key] = &value
	}
	_, err := r.admin.CreateTopic(r.Context(), partitions, -1, config, name)
	r.must(err)
}

// echo publishes each change's key and op to a topic.
func echo(topic string) kafka.Projector {
	return kafka.Project("orders", func(_ context.Context, c pipeline.Change[bson.Raw]) ([]kafka.Record, error) {
		return []kafka.Record{{Topic: topic, Key: []byte(c.Key), Value: []byte(c.Op)}}, nil
	})
}

// sink returns a new sink, which stands for a process. By default it connects directly, and echoes to the rig's topic.
func (r *rig) sink(config kafka.Config, projectors ...kafka.Projector) *kafka.Sink {
	if config.Brokers == nil {
		config.Brokers = r.cluster.Brokers()
	}
	if projectors == nil {
		projectors = []kafka.Projector{echo(r.name)}
	}
	config.SchemaRegistry = r.registry
	s := kafka.New(config, projectors...)
	r.Cleanup(s.Close)
	return s
}

func (r *rig) bid(owner string, lease time.Duration) pipeline.Bid {
	return pipeline.Bid{Stream: r.name, Owner: owner, Lease: lease, Report: json.RawMessage(`"` + owner + `"`)}
}

// hold waits for the lease, fences, and starts the ledger at step 1 if there is none.
func (r *rig) hold(s *kafka.Sink, owner string, d time.Duration) (lease pipeline.Lease) {
	r.Helper()
	integration.Eventually(r, "the lease", func() (err error) {
		lease, err = s.Acquire(r.Context(), r.bid(owner, d))
		return err
	})
	r.must(lease.Fence(r.Context()))
	if len(r.read(s).Ledger) == 0 {
		r.must(lease.Rewrite(r.Context(), nil, checkpoint.Ledger{laneAt(1)}, nil))
	}
	return lease
}

func (r *rig) read(s *kafka.Sink) pipeline.Record {
	r.Helper()
	record, err := s.Read(r.Context(), r.name)
	r.must(err)
	return record
}

func laneAt(step int) checkpoint.Lane {
	position := checkpoint.Position{}.At(fmt.Appendf(nil, "%06d", step))
	return checkpoint.Lane{Of: 1, Applied: int64(step), Checkpoint: checkpoint.Checkpoint{Position: position}}
}

func insertOf(key string) []pipeline.Event {
	return []pipeline.Event{{Op: pipeline.OpInsert, Match: "orders", Key: key, Position: laneAt(1).Checkpoint.Position}}
}

// commit applies one insert, and moves the ledger to the step.
func commit(ctx context.Context, lease pipeline.Lease, key string, step int) error {
	attempt, _, err := lease.Begin(ctx, 0)
	if err != nil {
		return err
	}
	defer attempt.Rollback(ctx)
	if err := attempt.Project(ctx, insertOf(key)); err != nil {
		return err
	}
	return attempt.Commit(ctx, laneAt(step))
}

// wantStep checks, through a new sink, which step the ledger is at.
func (r *rig) wantStep(step int64) {
	r.Helper()
	if got := r.read(r.sink(kafka.Config{})).Ledger.Applied(); got != step {
		r.Fatalf("the ledger is at step %d, want %d", got, step)
	}
}

func (r *rig) wantKeys(want string) {
	r.Helper()
	var keys []string
	for _, record := range r.cluster.Records(r.name) {
		keys = append(keys, string(record.Key))
	}
	if got := strings.Join(keys, " "); got != want {
		r.Fatalf("the topic holds %q, want %q", got, want)
	}
}

func isFault(err error, cause recovery.Cause, words ...string) error {
	if fault, ok := errors.AsType[*recovery.Fault](err); !ok || fault.Cause != cause {
		return fmt.Errorf("want a fault of cause %s, got: %w", cause, err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			return fmt.Errorf("want %q in: %w", word, err)
		}
	}
	return nil
}
