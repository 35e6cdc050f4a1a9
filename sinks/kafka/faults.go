package kafka

import (
	"errors"
	"fmt"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	allACLs     = "; `tidemark migrate --print` prints every ACL that the stream needs"
	atLeastOnce = "set delivery: at-least-once, which loses nothing but can repeat records"
)

var role = kafkawire.Role{Failed: recovery.SinkFailed, Refused: recovery.SinkRefused, Unreachable: recovery.SinkUnreachable, Diagnose: diagnose}

// fault gives a cause and a remedy to an error of Kafka's. The lease's own errors pass as they are.
func fault(err error) error {
	_, held := errors.AsType[*dedup.HeldError](err)
	_, busy := errors.AsType[*dedup.BusyError](err)
	if err == nil || held || busy || errors.Is(err, dedup.ErrDeposed) {
		return err
	}
	return role.Fault(err)
}

func diagnose(e *kafkawire.Error) (recovery.Cause, string) {
	switch e.Code {
	case kafkago.TopicAuthorizationFailed:
		if e.Op == kafkawire.OpDescribe { // the first thing asked of a topic, so the rest is missing too
			return recovery.SinkRefused, fmt.Sprintf("Grant the user Describe, DescribeConfigs and Write on the topic %s%s", e.Name, allACLs)
		}
		if e.Op == kafkawire.OpCreate {
			return recovery.SinkRefused, fmt.Sprintf("Grant the user Create on the topic %s, or create that topic%s", e.Name, allACLs)
		}
		return recovery.SinkRefused, fmt.Sprintf("Grant the user %s on the topic %s%s", e.Op, e.Name, allACLs)
	case kafkago.TransactionalIDAuthorizationFailed:
		if e.Op != kafkawire.OpTransact {
			return recovery.SinkRefused, "Grant the user Write on the stream's transactional id" + allACLs
		}
		return recovery.SinkRefused, fmt.Sprintf("Grant the user Write on the transactional id %s%s. If transactions cannot be had, %s", e.Name, allACLs, atLeastOnce)
	case kafkago.ClusterAuthorizationFailed:
		return recovery.SinkRefused, fmt.Sprintf("Grant the user %s on the cluster", e.Op)
	case kafkago.GroupCoordinatorNotAvailable:
		return recovery.SinkFailed, "If this lasts, the cluster cannot run transactions: it needs as many live brokers as its " +
			"transaction.state.log.replication.factor and transaction.state.log.min.isr. Mend that, or " + atLeastOnce
	case kafkago.ProducerFenced, kafkago.InvalidProducerEpoch:
		return recovery.SinkFailed, "The transaction timed out, or another producer took its id, and the stream goes on by itself; " +
			"if this lasts, give the stream a transactional_id that nothing else uses"
	case kafkago.UnknownTopicOrPartition:
		return recovery.SinkFailed, "If the topic " + e.Name + " was deleted, the stream is about to notice, and then fills it again or halts and says what to do"
	case kafkago.UnsupportedCompressionType:
		return recovery.Misconfigured, "Choose another compression"
	case kafkago.InvalidTopic, kafkago.InvalidPartitionNumber, kafkago.InvalidReplicationFactor, kafkago.InvalidConfiguration,
		kafkago.PolicyViolation, kafkago.InvalidRequest, kafkago.UnsupportedVersion, kafkago.UnsupportedForMessageFormat, kafkago.InvalidTransactionTimeout:
		return diagnoseUnsupported(e)
	}
	return recovery.SinkFailed, ""
}

func diagnoseUnsupported(e *kafkawire.Error) (recovery.Cause, string) {
	switch string(e.Op) {
	case string(kafkawire.OpCreate):
		return recovery.Misconfigured, "Correct partitions, replication_factor or topic_config, or create the topic " + e.Name + " beforehand"
	case string(kafkawire.OpTransact), protocol.InitProducerId.String(), protocol.AddPartitionsToTxn.String(), protocol.EndTxn.String():
		return recovery.SinkRefused, "This cluster refuses transactions. Enable them, or " + atLeastOnce
	}
	return recovery.SinkRefused, "The cluster must speak the protocol of Kafka 2.4 or later, with idempotent producers"
}
