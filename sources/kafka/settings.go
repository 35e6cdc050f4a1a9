package kafka

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// A topic's settings are read again when they are this old, and sooner where compaction is seen to be at work.
const settingsMaxAge, settingsMaxAgeAtHole = 30 * time.Second, 2 * time.Second

// topicSettings is what a reader knows of a topic's compaction.
type topicSettings struct {
	kafkawire.Compaction
	// known is false if the broker refused to say. The topic may then be compacted, and is taken to have Kafka's defaults.
	known bool
	asked time.Time
}

// storedLife returns the settings as tombstones.Life holds them.
func (t topicSettings) storedLife() int64 {
	if !t.Enabled {
		return 0
	}
	return max(1, t.TombstoneLife.Milliseconds())
}

// settingsCache lets the partitions of a topic share one answer.
type settingsCache struct {
	mu      sync.Mutex
	byTopic map[string]topicSettings
}

// settingsFor returns the settings by which to judge a page that was just fetched.
func (f *feed) settingsFor(ctx context.Context, page kafkawire.Page) (topicSettings, error) {
	if len(page.Holes) == 0 {
		return f.settingsOf(ctx, f.partition.Topic, settingsMaxAge)
	}
	settings, err := f.settingsOf(ctx, f.partition.Topic, settingsMaxAgeAtHole)
	if err == nil && !settings.known && !f.warnedOfSettings {
		f.warnedOfSettings = true
		f.log.Warn("the topic is compacted and its settings cannot be read, so it is taken to keep a tombstone for a day; "+
			"grant the user DescribeConfigs on it, or a shorter delete.retention.ms can lose deletes unnoticed", "topic", f.partition.Topic)
	}
	return settings, err
}

func (s *Source) settingsOf(ctx context.Context, topic string, maxAge time.Duration) (topicSettings, error) {
	cache := &s.cachedSettings
	cache.mu.Lock()
	settings := cache.byTopic[topic]
	cache.mu.Unlock()
	if time.Since(settings.asked) < maxAge {
		return settings, nil
	}

	compaction, err := s.client.Compaction(ctx, topic)
	settings = topicSettings{Compaction: compaction, known: true, asked: time.Now()}
	if refusal, refused := errors.AsType[*kafkawire.Error](err); refused && !refusal.Code.Temporary() {
		settings.Compaction, settings.known = kafkawire.Compaction{Enabled: true, TombstoneLife: kafkawire.DefaultTombstoneLife}, false
	} else if err != nil {
		return settings, fault(err)
	}

	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.byTopic == nil {
		cache.byTopic = map[string]topicSettings{}
	}
	cache.byTopic[topic] = settings
	return settings, nil
}
