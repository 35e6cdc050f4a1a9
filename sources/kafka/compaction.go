package kafka

import (
	"cmp"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// tombstones is what a reader needs to tell whether compaction may have removed a delete that it has not read.
//
// Compaction leaves holes among a log's offsets. Most held records that a later one has replaced, and are harmless.
// But a tombstone, and with it every trace of its document, goes once delete.retention.ms has passed since compaction
// first met it. Nothing shows what a hole held, so a hole is safe only if it is too young to have held such a tombstone.
type tombstones struct {
	// Since is a time, in milliseconds, before which compaction had met no unread tombstone of a document that was read.
	// It is 0 until a record has been read, since there is no row to leave behind until then.
	Since int64 `json:"since,omitempty"`
	// Life is the lowest delete.retention.ms that the topic was seen to have since then, or 0 if it was not compacted.
	// It is stored because raising the setting afterwards brings no tombstone back.
	Life int64 `json:"life,omitempty"`
	// Unused says that the last delete had no tombstone after it. Compaction keeps such a delete for ever.
	Unused bool `json:"unused,omitempty"`
	// Accepted is the last loss that an operator has accepted.
	Accepted acceptance `json:"accepted,omitzero"`
}

// acceptance says that an operator, at a time in milliseconds, accepted the holes before the offset at which the log then ended.
type acceptance struct {
	Before int64 `json:"before"`
	At     int64 `json:"at"`
}

// life returns the shortest time for which an unread tombstone may have been kept.
func (t tombstones) life(settings topicSettings) time.Duration {
	if t.Life == 0 {
		return settings.TombstoneLife
	}
	return min(settings.TombstoneLife, time.Duration(t.Life)*time.Millisecond)
}

// mayHaveLost reports whether a hole that is met now may have held a delete of a document that was read.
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
	return now.Sub(time.UnixMilli(since)) > t.life(settings)
}

// worthStoring reports whether an idle reader should store its place again. Otherwise its successor would take
// all the time without records for time spent behind.
func (t tombstones) worthStoring(stored tombstones) bool {
	const storesPerLife, leastInterval = 16, 1000
	return t.Life != stored.Life || (t.Life != 0 && t.Since-stored.Since > max(t.Life/storesPerLife, leastInterval))
}

// beforeLostDeletes returns the part of a page that is before any hole that may have held a delete, or a halt
// if there is no such part. The records in that part may show that the hole is younger than it seems now.
func (s *scanner) beforeLostDeletes(page kafkawire.Page) (kafkawire.Page, error) {
	known, now := s.at.Tombstones, time.Now()
	if len(page.Holes) > 0 && known.Since == 0 && !s.replays && s.at.Next > s.at.Floor && now.Sub(s.at.Time.Wall()) > s.settings.TombstoneLife {
		// The first release stored no such time, and `checkpoint set` has none to store.
		s.log.Warn("compaction has removed records after the checkpoint, which does not say when they were due to be read; " +
			"if the reader was stopped for longer than delete.retention.ms, run `tidemark rebuild` to remove the rows of deleted documents")
	}
	i := slices.IndexFunc(page.Holes, func(hole kafkawire.Hole) bool { return known.mayHaveLost(hole, s.settings, now) })
	if i < 0 {
		return page, nil
	}
	hole := page.Holes[i]
	if hole.First == s.at.Next {
		return page, s.compactedAway(hole, time.UnixMilli(known.Since), known.life(s.settings))
	}
	kept, _ := slices.BinarySearchFunc(page.Records, hole.First, func(r kafkawire.Stored, offset int64) int { return cmp.Compare(r.Offset, offset) })
	page.Records, page.Holes, page.Next = page.Records[:kept], page.Holes[:i], hole.First
	return page, nil
}

// noteRecord is called before the scanner moves past a record.
func (s *scanner) noteRecord(record *kafkawire.Stored) {
	t, fetchedAt := &s.at.Tombstones, s.fetchedAt.UnixMilli()
	if t.Since == 0 {
		// Compaction removes a document's records when it first meets the tombstone, and this record was still there.
		t.Since = fetchedAt
	}
	t.Since = max(t.Since, min(record.Time.UnixMilli(), fetchedAt)) // the unread records were written after this one

	afterHole := len(s.page.Holes) > 0 && s.page.Holes[0].First < record.Offset
	if record.Value == nil {
		t.Unused = false
	} else if s.at.Trail.Deleted != 0 && !afterHole {
		t.Unused = true
	}
	if t.Life == 0 || t.Life > s.settings.storedLife() {
		t.Life = cmp.Or(s.settings.storedLife(), t.Life)
	}
}

// notePage is called once the scanner has taken all that it may of a page.
func (s *scanner) notePage() {
	t := &s.at.Tombstones
	hasRead := t.Since != 0 || s.at.Next > s.at.Floor
	if hasRead && s.at.Next >= s.page.Stable { // compaction does not go beyond the last stable offset
		t.Since, t.Life = max(t.Since, s.fetchedAt.UnixMilli()), s.settings.storedLife()
	}
}
