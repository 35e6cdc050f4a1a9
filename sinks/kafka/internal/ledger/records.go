// Package ledger reads and writes a stream's checkpoint topic: a compacted topic with one partition, which holds
// everything that the Kafka sink stores about the stream. It also keeps the streams of one process from sharing topics.
//
// Each value is JSON with a format version, the stream's name and the writer's epoch. Readers ignore unknown keys.
//
//	Key                      Holds                                            Written
//	ledger/EPOCH             the lane, recent gaps, the parked events' count  in each span's transaction
//	plan/EPOCH               a large plan, which ledger records then omit     when the plan has stopped changing
//	parked/NUMBER[/INDEX]    a parked event, in parts                         in its span's transaction
//	log/DIGEST               an aggregate's last sequence, or a skipped event  in its span's transaction
//	topic/NAME               the collection that a topic belongs to           with the topic's first record
//	topic-id/NAME/DIGEST     the id of a topic that has had records           with those records
//	topic-id//DIGEST         a collection's drop                              with the drop's records
//	findings/COMMAND/TARGET  the outcome of a verify, repair or rebuild       in the walk's last transaction
//	producer/ID              a producer id that the stream has used           outside transactions
//	request                  an operator's last request, with no epoch        outside transactions
//	bid, heartbeat/EPOCH,    the lease's owner and duration, and the          outside transactions
//	release/EPOCH            holder's report
//
// A standby bids after a release, or after one lease without a heartbeat by its own clock. The first bid in the topic
// wins. Only the winner starts a new producer epoch, which fences the last holder and aborts its open transaction.
// The keys of old epochs are deleted and reads start from the end, so the topic stays small and quick to read.
package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/limits"
)

const (
	// stateFormat is the format of a ledger record. Format 1 is still read, and is the same without parked events.
	stateFormat = 2
	// planlessFormat is the format of a ledger record that refers to a plan record, and the newest that can be read.
	planlessFormat = 3
	// recordFormat is the format of every other record.
	recordFormat = 1
	noOffset     = -1
)

// kind is the start of the key of a lease record or a ledger record. Except for a bid, the key continues with /EPOCH,
// so that compaction cannot replace a holder's record with a late one from its predecessor.
type kind string

const (
	kindBid       kind = "bid"
	kindHeartbeat kind = "heartbeat"
	kindRelease   kind = "release" // A release has its own key, so that a late heartbeat cannot replace it.
	kindLedger    kind = "ledger"
	kindPlan      kind = "plan"
)

func (k kind) key(epoch dedup.Epoch) string {
	if k == kindBid {
		return string(k)
	}
	return fmt.Sprintf("%s/%d", k, epoch)
}

// header has the fields that every value starts with.
type header struct {
	Format int         `json:"format"`
	Stream string      `json:"stream"`
	Epoch  dedup.Epoch `json:"epoch"`
}

// leaseRecord is the value of a bid, a heartbeat or a release.
type leaseRecord struct {
	header
	Owner string `json:"owner"`
	// Token distinguishes two bidders for one epoch, which may be in the same process.
	Token       string          `json:"token"`
	LeaseMillis int64           `json:"lease_ms"`
	Report      json.RawMessage `json:"report,omitempty"`
	// After is the offset of the lease record that was current. A bid counts only if that record still is.
	After int64 `json:"after"`
	// Ledger points to the current ledger among the records before the offset Stable. With it, a reader need not
	// search back through the heartbeats of a stream that commits nothing.
	Ledger ledgerPointer `json:"ledger"`
	Stable int64         `json:"settled"`
}

func (r *leaseRecord) duration() time.Duration {
	return time.Duration(r.LeaseMillis) * time.Millisecond
}

// ledgerPointer locates a ledger record. The one with the highest epoch, and then the highest offset, is current.
type ledgerPointer struct {
	Epoch  dedup.Epoch `json:"epoch"`
	Offset int64       `json:"offset"`
}

func (p ledgerPointer) after(q ledgerPointer) bool {
	return cmp.Or(cmp.Compare(p.Epoch, q.Epoch), cmp.Compare(p.Offset, q.Offset)) > 0
}

// State is the value of a ledger record.
type State struct {
	header
	// Lane is nil until the stream has started.
	Lane *checkpoint.Lane `json:"lane,omitempty"`
	Gaps []checkpoint.Gap `json:"gaps,omitempty"`
	// Parked tells a reader whether there are parked events, without a search for them.
	Parked ParkedCount `json:"parked,omitzero"`
	// LogGenerations counts how often each group of LogNumbers has been emptied.
	LogGenerations map[string]int64 `json:"log_generations,omitempty"`
	// FirstLogGeneration is the lowest generation of every group. It rises when the stream is forgotten.
	FirstLogGeneration int64 `json:"first_log_generation,omitempty"`
	// PlanAt is set only in a record whose lane lacks its plan.
	PlanAt *planPointer `json:"plan_at,omitempty"`

	// written is what the holder that has committed this state knows about its plan.
	written writtenPlan
}

// ParkedCount summarises a stream's parked events.
type ParkedCount struct {
	Count int64 `json:"count"`
	// Last is the highest number that a parked event has had.
	Last int64 `json:"last"`
}

// Ledger returns the state's one lane, or nil if the stream has not started.
func (s *State) Ledger() checkpoint.Ledger {
	if s.Lane == nil {
		return nil
	}
	return checkpoint.Ledger{*s.Lane}
}

// AddGap adds a gap unless it is nil. It copies the list of gaps, which the committed state shares.
func (s *State) AddGap(gap *checkpoint.Gap) {
	if gap != nil {
		s.Gaps = append(slices.Clone(s.Gaps[max(0, len(s.Gaps)+1-limits.MaxGaps):]), *gap)
	}
}

// value lists the types of the topic's values.
type value interface {
	leaseRecord | State | ownerRecord | usageRecord | producerRecord | requestRecord | parkedPart | findingsRecord | logRecord | planRecord
}

// decode reads a record's value. It rejects a format above newest, even if the fields happen to fit.
func decode[T value](r kafkawire.Stored, newest int) (decoded T, err error) {
	var h header
	err = json.Unmarshal(r.Value, &h)
	switch {
	case h.Format > newest:
		err = fmt.Errorf("a newer tidemark wrote it (format %d; this one reads %d)", h.Format, newest)
	case err != nil:
	case h.Format < 1 || (h.Epoch < 1 && string(r.Key) != requestKey):
		err = errors.New("it has no format or no epoch")
	default:
		err = json.Unmarshal(r.Value, &decoded)
	}
	if err != nil {
		err = fmt.Errorf("%w: the checkpoint topic's record %q at offset %d: %w", checkpoint.ErrFormat, r.Key, r.Offset, err)
	}
	return decoded, err
}

// maxDeletedEpochs bounds how many old epochs' keys one commit deletes. Any older keys only take up space.
const maxDeletedEpochs = 1000

// Writer adds a holder's records for the checkpoint topic to its producer's buffer, so that they commit together
// with the records for the other topics.
type Writer struct {
	header header
	ledger *Topic
	topic  *kafkawire.Topic
	buffer *kafkawire.Buffer
}

// NewWriter returns a writer for the lease's epoch.
func (l *Lease) NewWriter(buffer *kafkawire.Buffer) *Writer {
	return &Writer{header: l.template.header, ledger: l.Topic, topic: l.settings, buffer: buffer}
}

// PutState buffers a ledger record, and moves the state to the writer's epoch. If it was from an earlier epoch,
// PutState also deletes the keys of the epochs since, which compaction would otherwise keep for ever.
func (w *Writer) PutState(state *State) error {
	oldest := max(state.Epoch, w.header.Epoch-maxDeletedEpochs, 1)
	state.header = w.header
	state.Format = stateFormat
	if err := w.putLedger(state); err != nil {
		return err
	}
	for epoch := oldest; epoch < state.Epoch; epoch++ {
		keys := []string{kindHeartbeat.key(epoch), kindRelease.key(epoch), kindLedger.key(epoch)}
		if state.hasLargePlan() {
			keys = append(keys, kindPlan.key(epoch))
		}
		if err := w.delete(keys...); err != nil {
			return err
		}
	}
	return nil
}

// maxPayloadBytes bounds the variable part of a record. It keeps the tail, which every read fetches, to a few megabytes.
func (w *Writer) maxPayloadBytes() int { return max(1, min(96<<10, w.topic.MaxBatchBytes/2)) }

// put buffers a record, which commits with the open attempt.
func put[T value](w *Writer, key string, v T) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return w.ledger.explainSize(w.buffer.Add(w.topic, 0, kafkawire.Record{Key: []byte(key), Value: data}, kafkawire.NoTag))
}

// delete buffers a tombstone for each key.
func (w *Writer) delete(keys ...string) error {
	for _, key := range keys {
		if err := w.buffer.Add(w.topic, 0, kafkawire.Record{Key: []byte(key)}, kafkawire.NoTag); err != nil {
			return err
		}
	}
	return nil
}

// appendRecord writes a record at once, outside any transaction.
func appendRecord[T value](ctx context.Context, t *Topic, key string, v T) error {
	data, err := json.Marshal(v)
	if err == nil {
		err = t.client.Append(ctx, t.partition, kafkawire.Record{Key: []byte(key), Value: data})
	}
	return err
}
