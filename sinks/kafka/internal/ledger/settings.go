package ledger

import (
	"fmt"
	"maps"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// CheckpointReplicas is how many replicas a new checkpoint topic gets at least, unless the configuration gives a number
// or the cluster has fewer brokers.
const CheckpointReplicas = 3

// RequiredSettings returns the settings that every checkpoint topic needs, and that every service allows.
func (c *Cluster) RequiredSettings() map[string]string {
	settings := map[string]string{"cleanup.policy": "compact", "message.timestamp.type": "LogAppendTime"}
	if n, ok := c.NewTopics.Config["min.insync.replicas"]; ok {
		settings["min.insync.replicas"] = n
	}
	return settings
}

// OptionalSettings returns sets of settings that keep a checkpoint topic small and let it take large records. A new
// topic gets the first set that the service allows. The log cleaner never touches the active segment, and keeps each
// transaction's marker for delete.retention.ms.
func OptionalSettings() []map[string]string {
	return []map[string]string{
		{
			"segment.bytes": segmentBytes, "segment.ms": "600000", "max.message.bytes": largestRecordBytes,
			"delete.retention.ms": "600000", "min.compaction.lag.ms": "60000", "min.cleanable.dirty.ratio": "0.1",
		},
		// These are within the limits of Confluent Cloud.
		{"segment.bytes": segmentBytes, "max.message.bytes": "8388608", "delete.retention.ms": "600000", "min.compaction.lag.ms": "60000"},
		{},
	}
}

// checkpointSpecs returns the ways to create a checkpoint topic, from the best to the one that every service allows.
func (c *Cluster) checkpointSpecs(name string) (specs []kafkawire.TopicSpec) {
	for _, settings := range OptionalSettings() {
		maps.Copy(settings, c.RequiredSettings())
		specs = append(specs, kafkawire.TopicSpec{Name: name, Partitions: 1, Replicas: c.NewTopics.Replicas, MinReplicas: CheckpointReplicas, Config: settings})
	}
	return specs
}

// ReplicaWarning returns a problem and its remedy if a checkpoint topic has one replica where it could have more.
func ReplicaWarning(topic *kafkawire.Topic) (problem, remedy string) {
	if topic.Replicas != 1 || topic.Brokers < 2 {
		return "", ""
	}
	return fmt.Sprintf("the checkpoint topic %s has one replica, although the cluster has %d brokers, so the stream stops while that broker "+
			"is down, and loses its checkpoint with that broker's disk", topic.Name, topic.Brokers),
		"Add replicas with kafka-reassign-partitions.sh"
}

// Warning returns what was unsafe about the checkpoint topic when the lease was taken, or "".
func (l *Lease) Warning() string {
	problem, remedy := ReplicaWarning(l.settings)
	if problem == "" {
		return ""
	}
	return problem + ". " + remedy + "; this warning then ends at the next start."
}
