package ledger

import (
	"context"
	"strconv"
	"testing"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

func TestCheckpointTopicGetsTheBestSettingsThatAServiceAllows(t *testing.T) {
	const leastSegment = 50 << 20
	for largestRecord, want := range map[int]string{64 << 20: "33554432", 8 << 20: "8388608", 1 << 20: ""} {
		var created map[string]string
		create := func(_ context.Context, spec kafkawire.TopicSpec) (*kafkawire.Topic, error) {
			segment, unset := strconv.Atoi(spec.Config["segment.bytes"])
			record, _ := strconv.Atoi(spec.Config["max.message.bytes"])
			if (unset == nil && segment < leastSegment) || record > largestRecord {
				return nil, &kafkawire.Error{Code: kafkago.PolicyViolation}
			}
			created = spec.Config
			return &kafkawire.Topic{Partitions: 1, Cleanup: spec.Config["cleanup.policy"]}, nil
		}
		if _, err := (&Topic{Cluster: &Cluster{}}).validate(t.Context(), create); err != nil || created["max.message.bytes"] != want {
			t.Errorf("with records of at most %d bytes, the topic has %v (%v)", largestRecord, created, err)
		}
	}
}
