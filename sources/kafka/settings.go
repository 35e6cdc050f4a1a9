package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// A topic's settings are read again when they are this old, and sooner when a page has holes from compaction.
const settingsMaxAge, settingsMaxAgeAtHole = 30 * time.Second, 2 * time.Second

// topicSettings is what a reader knows of a topic's compaction.
type topicSettings struct {
	kafkawire.Compaction
	// known is false if the broker refused to say. The topic may then be compacted, and is assumed to have Kafka's defaults.
	known  bool
	readAt time.Time
}

// storedRetention returns the settings as tombstones.Retention holds them.
func (t topicSettings) storedRetention() int64 {
	if !t.Enabled {
		return 0
	}
	return max(1, t.TombstoneLife.Milliseconds())
}

// settingsFor returns the settings that apply to a page that was just fetched.
func (f *feed) settingsFor(ctx context.Context, page kafkawire.Page) (topicSettings, error) {
	if len(page.Holes) == 0 {
		return f.source.settingsOf(ctx, f.partition.Topic, settingsMaxAge)
	}
	settings, err := f.source.settingsOf(ctx, f.partition.Topic, settingsMaxAgeAtHole)
	if err == nil && !settings.known && !f.warnedOfSettings {
		f.warnedOfSettings = true
		f.log.Warn("the topic is compacted and its settings cannot be read, so it is taken to keep a tombstone for a day; "+
			"grant the user DescribeConfigs on it, or a shorter delete.retention.ms can lose deletes unnoticed", "topic", f.partition.Topic)
	}
	return settings, err
}

func (s *Source) settingsOf(ctx context.Context, topic string, maxAge time.Duration) (topicSettings, error) {
	s.mu.Lock()
	settings := s.settings[topic]
	s.mu.Unlock()
	if time.Since(settings.readAt) < maxAge {
		return settings, nil
	}

	compaction, err := s.client.Compaction(ctx, topic)
	settings = topicSettings{Compaction: compaction, known: true, readAt: time.Now()}
	if rejection, rejected := errors.AsType[*kafkawire.Error](err); rejected && !rejection.Code.Temporary() {
		settings.Compaction, settings.known = kafkawire.Compaction{Enabled: true, TombstoneLife: kafkawire.DefaultTombstoneLife}, false
	} else if err != nil {
		return settings, classify(err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings[topic] = settings
	return settings, nil
}
