package scenarios

import (
	"testing"

	"github.com/tidemark-cdc/tidemark/integration"
)

// The scenarios share a broker. It creates topics on demand, so a reader that asks for a missing topic is noticed.
func TestKafkaSource(t *testing.T) {
	t.Parallel()
	kafka := integration.StartKafka(t, integration.KafkaSetting("group.min.session.timeout.ms", "3000"), integration.KafkaSetting("log.cleaner.backoff.ms", "100"))
	rs := integration.StartReplicaSet(t)
	alone := func(t *testing.T) *env { return newKafkaSourceEnv(t, rs, kafka) }
	parallel := func(t *testing.T) *env {
		t.Parallel()
		return alone(t)
	}
	runScenarios(t, alone, haltsOnATopicThatWasTruncatedAndHasGrown)
	runScenarios(t, parallel,
		// kafka_source_faults_test.go
		readersApplyEachChangeOnceUnderFaults,
		idleReaderRetriesAnOutageAtItsFirstPartition,
		recoversAfterAPartitionLosesItsCheckpoint,

		// kafka_source_group_test.go
		isNotReadyWithoutItsGroup,
		runsOverlappingRebuildsOneAfterTheOther,

		// kafka_source_rebuild_test.go
		replaysTheTopicForANewOrRebuiltTable,
		rebuildsAProjector,
		skipsOneRecordOfAReplay,
		finishesAnInterruptedRebuild,
		replaysForAChangedMapping,
		refillsATruncatedTableFromOneSource,
		keepsTheRowOfAParkedUpdateInARebuild,

		// tail_test.go
		tailFollowsEveryPartitionFromItsEnd,

		// history_table_test.go
		listsATopicsChangesOnceInAHistory,

		// kafka_source_records_test.go
		readsEachFormat,
		haltsOnABadRecordOrParksIt,
		haltsOrParksOnceLookupsStop,
		haltsOnceForADroppedCollection,
		warnsThatADropReachedOnlyOnePartition,
		keepsASubdocumentThatLooksLikeExtendedJSON,
		refusesRecordsWithAnInferredSchema,
		readsByDocumentKey,
		readsWhatASinkWroteByDocumentKey,

		// pause_test.go
		pausesAndForgetsEveryPartition,
		warnsOfRetentionWhilePaused,
		pauseWaitsUntilARebuildHasClearedItsTable,

		// kafka_source_relay_test.go
		relaysInAnotherFormat,
		replaysAPartitionOnce,
		refusesAMisspelledExclusion,
		refusesOneTransactionalIDForAllPartitions,

		// kafka_source_retention_test.go
		haltsWhenRetentionRemovesUnreadRecords,
		haltsWhenCompactionDropsADelete,
		refusesARebuildFromATrimmedCompactedTopic,
		removesNoRowIfTrimmedDuringARebuild,

		// kafka_avro_test.go
		carriesAvroThroughARegistrysFaults,

		// conversions_test.go
		convertsTheValuesOfEachFormat,

		// kafka_source_tenants_test.go
		followsTenantsInTopics,

		// table_keys_test.go
		keysHoldAcrossPartitions,

		// plan_test.go
		plansTheReplayOfEachPartition,

		// views_test.go
		keepsViewsAcrossPartitions,

		// kafka_source_topics_test.go
		picksUpANewTopic,
		warnsOfAMissingTopic,
		waitNamesAMissingTopic,
		haltsOnATopicCreatedAgain,
		haltsOnMorePartitions,
		movesATableToAnotherTopic,
	)
}
