package watermill_test

import (
	"context"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/sinktest"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
)

// The subtests share one replica set and one Postgres server.
func TestOnRealServers(t *testing.T) {
	rs, pg := integration.StartReplicaSet(t), integration.StartPostgres(t)
	shared := rs.Database()
	ledgers := map[string]func(*testing.T) atleastonce.Ledger{
		"MongoDB": func(*testing.T) atleastonce.Ledger { return watermill.MongoLedger(shared) },
		"Postgres": func(t *testing.T) atleastonce.Ledger {
			pool, err := pgxpool.NewWithConfig(context.WithoutCancel(t.Context()), pg.Pool().Config())
			must(t, err)
			t.Cleanup(pool.Close)
			return postgres.New(pool)
		},
	}
	// The subtests mostly wait, and t.Parallel would limit them to the number of processors.
	var running sync.WaitGroup
	defer running.Wait()
	run := func(name string, test func(*testing.T)) { running.Go(func() { t.Run(name, test) }) }
	for name, newLedger := range ledgers {
		run(name+"/Conformance", func(t *testing.T) { conformance(t, newLedger) })
		run(name+"/EventLogKeepsItsOrder", func(t *testing.T) { eventLogKeepsItsOrder(newFixture(t, rs, newLedger(t))) })
		run(name, func(t *testing.T) {
			t.Run("CopyParkAndRebuild", func(t *testing.T) { copyParkAndRebuild(newFixture(t, rs, newLedger(t))) })
			t.Run("FailedCopyLosesNoChange", func(t *testing.T) { failedCopyLosesNoChange(newFixture(t, rs, newLedger(t))) })
			t.Run("MarkMovesOnAck", func(t *testing.T) { markMovesOnAck(newFixture(t, rs, newLedger(t))) })
			t.Run("OutboxParksByAggregate", func(t *testing.T) { outboxParksByAggregate(newFixture(t, rs, newLedger(t))) })
			t.Run("ParkingStoresNoField", func(t *testing.T) { parkingStoresNoField(newFixture(t, rs, newLedger(t))) })
		})
	}
	run("PubSubSuite", func(t *testing.T) { pubSubSuite(t, rs) })
	run("Middleware", func(t *testing.T) { middlewareOnPostgres(t, rs, pg) })
	for name, test := range map[string]func(*fixture){
		"IdleStreamOnlyRenews":          idleStreamOnlyRenews,
		"HungPublishIsNotOvertaken":     hungPublishIsNotOvertaken,
		"DeposedHolderStopsSoon":        deposedHolderStopsSoon,
		"FormatsKeepTheID":              formatsKeepTheID,
		"UUIDsFitIn36Characters":        uuidsFitIn36Characters,
		"PartitionsShareNoID":           partitionsShareNoID,
		"FlakyPublisherGetsFewRepeats":  flakyPublisherGetsFewRepeats,
		"ProjectorsChooseTheMessages":   projectorsChooseTheMessages,
		"TailWritesNothing":             tailShowsMessagesAndWritesNothing,
		"EventProcessorGetsAllInOrder":  eventProcessorGetsAllInOrder,
		"UnansweredMessageIsReported":   unansweredMessageIsReported,
		"EachHandlerGetsEveryMessage":   eachHandlerGetsEveryMessage,
		"ProjectorMissesNoParkedChange": projectorMissesNoParkedChange,
		"SubscriberGetsALogInSequence":  subscriberGetsALogInSequence,
		"MarkMovesInACopy":              markMovesInACopy,
		"RouteMovesADocument":           routeMovesADocumentBetweenKeys,
		"SkippedChangeStaysParked":      skippedChangeLeavesItsDocumentParked,
		"AvroUsesTheFinalTopic":         avroIsRegisteredUnderTheFinalTopic,
		"ExamplesRun":                   examplesRun,
		"StaleCommitFails":              staleCommitFails,
		"ChangedMappingIsNoticed":       changedMappingIsNoticed,
		"FullLedgerHalts":               fullLedgerHalts,
		"UnreadableLedgersAreKept":      unreadableLedgersAreKept,
	} {
		run(name, func(t *testing.T) { test(newFixture(t, rs, nil)) })
	}
}

func conformance(t *testing.T, newLedger func(*testing.T) atleastonce.Ledger) {
	sinktest.Run(t, sinktest.Traits{AtLeastOnce: true}, func(t *testing.T, reject func(string) error) sinktest.Store {
		b := &broker{}
		b.reject.Store(&reject)
		return sinktest.Store{
			Open:    func() pipeline.Sink { return watermill.New(b, newLedger(t), watermill.Config{}) },
			Effects: func() ([]string, error) { return b.metadata(watermill.MetadataKey), nil },
		}
	})
}
