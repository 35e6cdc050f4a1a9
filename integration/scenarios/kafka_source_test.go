package scenarios

import (
	"testing"

	"github.com/tidemark-cdc/tidemark/integration"
)

// The scenarios share a broker. It creates topics on demand, so a reader that asks for a missing topic is noticed.
// They are in the files kafka_source_*_test.go.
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
		readersApplyEachChangeOnceUnderFaults,
		readsEachFormat,
		picksUpANewTopic,
		refillsATruncatedTableFromOneSource,
		haltsOnABadRecordOrParksIt,
		haltsWhenRetentionRemovesUnreadRecords,
		haltsOnATopicCreatedAgain,
		haltsOnMorePartitions,
		replaysTheTopicForANewOrRebuiltTable,
		relaysInAnotherFormat,
		refusesOneTransactionalIDForAllPartitions,
		haltsOnceForADroppedCollection,
		rebuildsAProjector,
		replaysForAChangedMapping,
		replaysAPartitionOnce,
		skipsOneRecordOfAReplay,
		finishesAnInterruptedRebuild,
		haltsWhenCompactionDropsADelete,
		refusesARebuildFromATrimmedCompactedTopic,
		haltsOrParksOnceLookupsStop,
		keepsTheRowOfAParkedUpdateInARebuild,
		keepsASubdocumentThatLooksLikeExtendedJSON,
		refusesRecordsWithAnInferredSchema,
		warnsOfAMissingTopic,
		waitNamesAMissingTopic,
		movesATableToAnotherTopic,
		recoversAfterAPartitionLosesItsCheckpoint,
		refusesAMisspelledExclusion,
		readsByDocumentKey,
		readsWhatASinkWroteByDocumentKey,
		warnsThatADropReachedOnlyOnePartition,
		removesNoRowIfTrimmedDuringARebuild,
		idleReaderRetriesAnOutageAtItsFirstPartition,
	)
}
