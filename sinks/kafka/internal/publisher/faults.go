package publisher

import (
	"errors"
	"fmt"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	allACLs     = "; `tidemark migrate --print` prints every ACL that the stream needs"
	atLeastOnce = "set delivery: at-least-once, which loses nothing but can repeat records"
)

var role = kafkawire.Role{Failed: recovery.SinkFailed, Refused: recovery.SinkRefused, Unreachable: recovery.SinkUnreachable, Diagnose: diagnose}

// Fault gives a cause and a remedy to an error from Kafka. It returns nil, faults and the lease's own errors unchanged.
func Fault(err error) error {
	if fault, ok := errors.AsType[*recovery.Fault](err); ok {
		return fault
	}
	_, held := errors.AsType[*dedup.HeldError](err)
	_, busy := errors.AsType[*dedup.BusyError](err)
	if err == nil || held || busy || errors.Is(err, dedup.ErrDeposed) {
		return err
	}
	return role.Fault(err)
}

// GrantRead is the remedy for a user who may not read one of the sink's topics.
func GrantRead(topic string) string {
	return fmt.Sprintf("Grant the user Read on the topic %s and the sink's other topics, which verify and rebuild need%s", topic, allACLs)
}

func diagnose(e *kafkawire.Error) (recovery.Cause, string) {
	switch e.Code {
	case kafkago.TopicAuthorizationFailed:
		if e.Op == kafkawire.OpDescribe { // This is the first request about a topic, so the other ACLs are missing too.
			return recovery.SinkRefused, fmt.Sprintf("Grant the user Describe, DescribeConfigs and Write on the topic %s%s", e.Name, allACLs)
		}
		if e.Op == kafkawire.OpCreate {
			return recovery.SinkRefused, fmt.Sprintf("Grant the user Create on the topic %s, or create that topic%s", e.Name, allACLs)
		}
		return recovery.SinkRefused, fmt.Sprintf("Grant the user %s %s%s", e.Op, e.Name, allACLs)
	case kafkago.TransactionalIDAuthorizationFailed:
		if e.Op != kafkawire.OpTransaction {
			return recovery.SinkRefused, "Grant the user Write on the stream's transactional id" + allACLs
		}
		return recovery.SinkRefused, fmt.Sprintf("Grant the user Write on the transactional id %s%s. If the user cannot have transactions, %s", e.Name, allACLs, atLeastOnce)
	case kafkago.ClusterAuthorizationFailed:
		if e.Op == kafkawire.OpCreate {
			return recovery.SinkRefused, "Grant the user Create on the cluster"
		}
		return recovery.SinkRefused, "Grant the user IdempotentWrite on the cluster"
	case kafkago.GroupCoordinatorNotAvailable:
		return recovery.SinkFailed, "If this persists, the cluster cannot run transactions: it needs as many live brokers as its " +
			"transaction.state.log.replication.factor and transaction.state.log.min.isr. Fix that, or " + atLeastOnce
	case kafkago.ProducerFenced, kafkago.InvalidProducerEpoch:
		return recovery.SinkFailed, "The transaction timed out, or another producer took its transactional id. The stream recovers by itself; " +
			"if this persists, give the stream a transactional_id that nothing else uses"
	case kafkago.UnknownTopicOrPartition:
		return recovery.SinkFailed, "If the topic " + e.Name + " was deleted, the stream will notice soon. It then fills the topic again, or halts and says what to do"
	case kafkago.InvalidTimestamp:
		return recovery.SinkRefused, "A record's timestamp is this machine's time, which is too far from the broker's. Set the clock that is wrong, " +
			"or raise message.timestamp.before.max.ms and message.timestamp.after.max.ms of the topic " + e.Name
	case kafkago.UnsupportedCompressionType:
		return recovery.Misconfigured, "Choose another compression"
	case kafkago.InvalidTopic, kafkago.InvalidPartitionNumber, kafkago.InvalidReplicationFactor, kafkago.InvalidConfiguration,
		kafkago.PolicyViolation, kafkago.InvalidRequest, kafkago.UnsupportedVersion, kafkago.UnsupportedForMessageFormat, kafkago.InvalidTransactionTimeout:
		return diagnoseUnsupported(e)
	}
	return recovery.SinkFailed, ""
}

func diagnoseUnsupported(e *kafkawire.Error) (recovery.Cause, string) {
	switch e.Op {
	case kafkawire.OpCreate:
		return recovery.Misconfigured, "Correct partitions, replication_factor or topic_config, or create the topic " + e.Name + " beforehand"
	case kafkawire.OpTransaction,
		kafkawire.RequestOp(protocol.InitProducerId), kafkawire.RequestOp(protocol.AddPartitionsToTxn), kafkawire.RequestOp(protocol.EndTxn):
		return recovery.SinkRefused, "This cluster does not allow transactions. Enable them, or " + atLeastOnce
	}
	return recovery.SinkRefused, "The cluster must speak the protocol of Kafka 2.4 or later, with idempotent producers"
}

func raiseLimit(topic string) string {
	return "Raise max.message.bytes of the topic " + topic + " (or exclude large fields with exclude_fields)"
}

// badRecord returns the fault for an event whose record cannot be published.
func badRecord(e *pipeline.Event, err error, fix string) *recovery.Fault {
	bad := decoding.BadEvent(e, err)
	bad.Remedy = fix + " and run again, set on_bad_event: park, or skip the event with `tidemark checkpoint skip`"
	return bad
}
