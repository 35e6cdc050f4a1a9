package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// tombstones is what a reader needs to tell whether compaction may have removed a delete that it has not read.
//
// Compaction leaves holes among a log's offsets. Most holes held records that a later one has replaced, and are
// harmless. But a tombstone, which is the last trace of its document, is removed once delete.retention.ms has passed
// since compaction first saw it. Nothing shows what a hole held, so a hole is safe only if it is too recent to have
// held such a tombstone.
type tombstones struct {
	// Since is a time, in milliseconds, up to which compaction had seen no unread tombstone of a document that was read.
	// It is 0 until a record has been read, because until then the sink has no row that could become stale.
	Since int64 `json:"since,omitempty"`
	// Retention is the lowest delete.retention.ms that the topic has had since then, or 0 if it was not compacted.
	// It is stored because raising the setting afterwards brings no tombstone back.
	Retention int64 `json:"life,omitempty"`
	// Unused is true if the last delete had no tombstone after it. Compaction never removes such a delete, so holes
	// cause no halt. Readers must therefore be running when a producer starts to write tombstones.
	Unused bool `json:"unused,omitempty"`
	// Accepted is the last loss that an operator has accepted.
	Accepted acceptance `json:"accepted,omitzero"`
}

// acceptance records that an operator accepted the holes below the offset Before, which was the end of the log at the
// time At, in milliseconds.
type acceptance struct {
	Before int64 `json:"before"`
	At     int64 `json:"at"`
}

// retention returns the shortest time for which an unread tombstone may have been kept.
func (t tombstones) retention(settings topicSettings) time.Duration {
	if t.Retention == 0 {
		return settings.TombstoneLife
	}
	return min(settings.TombstoneLife, time.Duration(t.Retention)*time.Millisecond)
}

// mayHaveLost reports whether a hole that is found now may have held a delete of a document that was read.
func (t tombstones) mayHaveLost(hole kafkawire.Hole, settings topicSettings, now time.Time) bool {
	if t.Since == 0 || t.Unused {
		return false
	}
	since := t.Since
	if since <= t.Accepted.At { // a replay that began later is not covered
		if hole.Next <= t.Accepted.Before {
			return false
		}
		since = t.Accepted.At // the offsets from Before on were written after that
	}
	return now.Sub(time.UnixMilli(since)) > t.retention(settings)
}

// worthStoring reports whether an idle reader should store its state again. If it never did, the next reader would
// mistake all the idle time for time that it spent behind the log.
func (t tombstones) worthStoring(stored tombstones) bool {
	const storesPerRetention, leastInterval = 16, 1000
	return t.Retention != stored.Retention || (t.Retention != 0 && t.Since-stored.Since > max(t.Retention/storesPerRetention, leastInterval))
}

// beforeLostDeletes returns the part of a page that is before any hole that may have held a delete, or a fault
// if that part is empty. The records in that part may show that the hole is more recent than it seems now.
func (s *scanner) beforeLostDeletes(page kafkawire.Page) (kafkawire.Page, error) {
	known, now := s.at.Tombstones, time.Now()
	if len(page.Holes) > 0 && known.Since == 0 && !s.replays && s.at.Next > s.at.Floor && now.Sub(s.at.Time.Wall()) > s.settings.TombstoneLife {
		// The first release stored no such time, and `checkpoint set` has none to store.
		s.feed.log.Warn("compaction has removed records after the checkpoint, which does not say when they were due to be read; " +
			"if the reader was stopped for longer than delete.retention.ms, run `tidemark rebuild` to remove the rows of deleted documents")
	}
	i := slices.IndexFunc(page.Holes, func(hole kafkawire.Hole) bool { return known.mayHaveLost(hole, s.settings, now) })
	if i < 0 {
		return page, nil
	}
	hole := page.Holes[i]
	if hole.First == s.at.Next {
		return page, &recovery.Fault{Cause: recovery.HistoryLost,
			Err: fmt.Errorf("compaction has removed the offsets %d to %d of %s, which may have held deletes: "+
				"the reading has been behind since %s, and the topic keeps a tombstone for %s",
				hole.First, hole.Next-1, s.feed.request.Partition.Name, time.UnixMilli(known.Since).UTC().Format(time.RFC3339), known.retention(s.settings)),
			Remedy: "Raise the topic's delete.retention.ms above your longest outage and your longest replay. Go on with " +
				"`tidemark checkpoint skip`, and then run `tidemark rebuild`, which removes the rows of documents that the topic no longer has. " +
				"It removes none if retention has trimmed the topic too"}
	}
	kept, _ := slices.BinarySearchFunc(page.Records, hole.First, func(r kafkawire.Stored, offset int64) int { return cmp.Compare(r.Offset, offset) })
	page.Records, page.Holes, page.Next = page.Records[:kept], page.Holes[:i], hole.First
	return page, nil
}

// trackRecord updates the tombstone state before the scanner moves past a record.
func (s *scanner) trackRecord(record *kafkawire.Stored) {
	t, fetchedAt := &s.at.Tombstones, s.fetchedAt.UnixMilli()
	if t.Since == 0 {
		// Compaction removes a document's records when it first sees the tombstone, and this record was still there.
		t.Since = fetchedAt
	}
	t.Since = max(t.Since, min(record.Time.UnixMilli(), fetchedAt)) // the unread records were written after this one

	afterHole := len(s.page.Holes) > 0 && s.page.Holes[0].First < record.Offset
	if record.Value == nil {
		t.Unused = false
	} else if s.at.Decoder.Deleted != 0 && !afterHole {
		t.Unused = true
	}
	if t.Retention == 0 || t.Retention > s.settings.storedRetention() {
		t.Retention = cmp.Or(s.settings.storedRetention(), t.Retention)
	}
}

// trackPage updates the tombstone state once the scanner has finished with a page.
func (s *scanner) trackPage() {
	t := &s.at.Tombstones
	hasRead := t.Since != 0 || s.at.Next > s.at.Floor
	if hasRead && s.at.Next >= s.page.Stable { // compaction does not go beyond the last stable offset
		t.Since, t.Retention = max(t.Since, s.fetchedAt.UnixMilli()), s.settings.storedRetention()
	}
}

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
