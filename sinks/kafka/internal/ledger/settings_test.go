package ledger

import (
	"context"
	"strconv"
	"testing"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

func TestCheckpointTopicGetsTheSmallestSegmentThatAServiceAllows(t *testing.T) {
	for least, want := range map[int]string{0: "4194304", 50 << 20: "52428800", 1 << 30: ""} {
		var created map[string]string
		create := func(_ context.Context, spec kafkawire.TopicSpec) (*kafkawire.Topic, error) {
			if bytes, err := strconv.Atoi(spec.Config["segment.bytes"]); err == nil && bytes < least {
				return nil, &kafkawire.Error{Code: kafkago.PolicyViolation}
			}
			created = spec.Config
			return &kafkawire.Topic{Partitions: 1, Cleanup: spec.Config["cleanup.policy"]}, nil
		}
		if _, err := (&Topic{Cluster: &Cluster{}}).validate(t.Context(), create); err != nil || created["segment.bytes"] != want {
			t.Errorf("with segments of at least %d bytes, the topic has %v (%v)", least, created, err)
		}
	}
}
