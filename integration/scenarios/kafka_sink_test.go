package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/integration"
)

// A broker is slow to start, so the scenarios share one. They run one after the other, because one restarts the
// broker and others search all of its topics.
func TestKafkaSink(t *testing.T) {
	t.Parallel()
	kafka := integration.StartKafka(t, integration.KafkaSetting("auto.create.topics.enable", "false"))
	setUp := func(t *testing.T) *env { return newKafkaSinkEnv(t, integration.StartReplicaSet(t), kafka) }
	runScenarios(t, setUp,
		// kafka_sink_faults_test.go
		publishesEachChangeOnceUnderFaults,
		replacesAFrozenHolder,
		kafkaOutageDoesNotDelayPostgres,

		// kafka_sink_copy_test.go
		copiesNamedCollections,
		copiesByPattern,
		copiesAWholeDatabase,
		rebuildPublishesTheCopyAgain,
		outboxGetsEveryChangeDuringACopy,

		// copy_groups_test.go
		copiesAndRepairsManySmallTopicsTogether,

		// kafka_sink_exclusions_test.go
		omitsExcludedFieldsInEveryFormat,
		haltsOnAChangedFormatPrefixOrExclusion,

		// kafka_sink_large_records_test.go
		haltsOnARecordTooLarge,
		getsPastALargeRecordByExcludingItsField,
		parksRecordsThatAreTooLarge,
		getsPastAnIDLargerThanARecord,

		// pause_test.go
		pausesAndForgetsInTheCheckpointTopic,

		// kafka_sink_manual_test.go
		runsTheManualsExample,
		takesOverFromAConnector,

		// tail_test.go
		tailShowsTheRecordsThatArePublished,

		// kafka_sink_routes_test.go
		runsTheManualsRoutes,
		routesALogAndACollectionWithoutItsCopy,

		// kafka_sink_tenant_logs_test.go
		routesEachTenantsLogInOrder,

		// kafka_sink_outbox_test.go
		outboxIsCopiedFirstAndOnlyOnce,
		outboxIsCopiedInTheOrderOfItsSequence,
		runsTheOutboxOfTheManual,

		// kafka_sink_selection_test.go
		followsCollectionsThatComeAndGo,
		publishesAWholeCluster,
		neverPublishesALedger,
		recognizesACollectionHoweverItIsSelected,
		copiesCollectionsAddedToTheSelection,
		haltsOnAnotherDatabaseUntilRebuilt,

		// kafka_sink_topics_test.go
		checkReportsOnTopicsAndCreatesNone,
		fillsADeletedTopicAgain,
		refusesASecondSinkOnOneTopic,
		replacesAnUnusableCheckpointTopicAsAdvised,
		staysHaltedWithoutItsCheckpointTopic,
		recoversAsAdvisedFromADeletedCheckpoint,

		// kafka_sink_verify_test.go
		rebuildPublishesDeletesFromAGap,
		verifiesUnderWrites,
		rebuildResumesAfterAKill,
		removesTheKeysOfAnEarlierFormat,

		// kafka_avro_test.go
		haltsOnARefusedSchema,

		// plan_test.go
		plansEditsOfAKafkaSink,

		// program_stream_test.go
		commandsReachAProgramsKafkaStream,

		// leak_test.go
		leaksNothingWithLookups,
		leaksNothingWithImages,
	)
}

func TestKafkaSinkLogsInWithEachSASLMechanism(t *testing.T) {
	t.Parallel()
	kafka := integration.StartKafka(t, integration.Auth(), integration.KafkaSetting("allow.everyone.if.no.acl.found", "true"))
	e, login := newKafkaSinkEnv(t, integration.StartReplicaSet(t), kafka), kafka.Login()
	logInWith := func(mechanism, password string) {
		e.useKafkaSinkAt(login.Brokers, fmt.Sprintf("tls: {ca_file: %q, cert_file: %q, key_file: %q}, sasl: {mechanism: %s, username: %s, password: %q}",
			login.CAFile, login.CertFile, login.KeyFile, mechanism, login.User, password))
	}
	for id, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		logInWith(mechanism, "s3cr3t")
		if out := e.tidemark(1, "run"); strings.Contains(out, "s3cr3t") || !strings.Contains(out, "password") {
			t.Fatalf("with a wrong password for %s, tidemark said:\n%s", mechanism, out)
		}
		logInWith(mechanism, login.Password)
		e.insertOrder(id)
		e.runOnce()
	}
	e.wantOps("orders", map[string]int{"insert": 2})
}
