package ledger

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// The default name of a checkpoint topic is NamePrefix, the stream's name, and CheckpointSuffix.
const (
	NamePrefix       = "tidemark."
	CheckpointSuffix = ".checkpoint"
)

var kafkaTopics = []string{"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"}

// CheckDataTopic returns an error unless a stream may publish records to a topic with that name. It rejects the checkpoint
// topics of the process's streams and the names that collide with them, which would keep them from being created. If the name
// was chosen by a route or a projector, it also rejects any that another process's stream could have by default.
// The error does not quote the name, which may be a document's text.
func (r *Reservations) CheckDataTopic(name string, chosen bool) error {
	if err := format.CheckTopic(name); err != nil {
		return err
	}
	folded := format.FoldTopic(name)
	registry.Lock()
	streams := append(r.others(), r)
	registry.Unlock()
	switch {
	case slices.ContainsFunc(streams, func(s *Reservations) bool { return format.FoldTopic(s.topic.Name) == folded }):
		return errors.New("is a stream's checkpoint topic, or differs from that only in . and _")
	case chosen && strings.HasPrefix(folded, format.FoldTopic(NamePrefix)) && strings.HasSuffix(folded, format.FoldTopic(CheckpointSuffix)):
		return errors.New("has the form of a checkpoint topic, " + NamePrefix + "NAME" + CheckpointSuffix)
	case slices.Contains(kafkaTopics, folded):
		return errors.New("is one of Kafka's own")
	}
	return nil
}

// LooksLikeCheckpoint reports whether a topic has the settings that every checkpoint topic gets. Only they show that a topic
// with a name of the operator's choice belongs to a stream of another process.
func LooksLikeCheckpoint(topic *kafkawire.Topic) bool {
	return topic.Partitions == 1 && topic.Cleanup == "compact" && topic.TimestampType == "LogAppendTime"
}

// checkName is CheckDataTopic for a topic that is known before any record.
func (r *Reservations) checkName(route Route) error {
	isDefault := func(prefix string) bool { return route.Topic == format.TopicOf(prefix, route.Namespace()) }
	if err := r.CheckDataTopic(route.Topic, !slices.ContainsFunc(r.topic.Cluster.Routes.BridgePrefixes(), isDefault)); err != nil {
		return &recovery.Fault{
			Cause: recovery.Misconfigured, Err: fmt.Errorf("%s would go to the topic %s, which %w", route.Namespace(), route.Topic, err),
			Remedy: "Give the collection a route with another topic, or exclude it with exclude_collections",
		}
	}
	return nil
}
