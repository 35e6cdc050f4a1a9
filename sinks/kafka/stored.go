package kafka

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/limits"
)

const (
	storedFormat = 1
	// parkingFormat is that of a ledger while events are parked. It stops a release that knows nothing of
	// them, and would let their documents' later events pass.
	parkingFormat = 2
	nowhere       = -1 // the offset of a record that does not exist
)

// kind begins the key of a record in a checkpoint topic. Except for a bid's, the key goes on with
// /EPOCH, so that compaction cannot put a deposed holder's late record in the place of its successor's.
type kind string

const (
	kindBid       kind = "bid"
	kindHeartbeat kind = "heartbeat"
	kindRelease   kind = "release" // not a heartbeat, which one that is still on its way could replace
	kindLedger    kind = "ledger"
)

// heading begins every value.
type heading struct {
	Format int         `json:"format"`
	Stream string      `json:"stream"`
	Epoch  dedup.Epoch `json:"epoch"`
}

// claim is the value of a bid, a heartbeat or a release.
type claim struct {
	heading
	Owner string `json:"owner"`
	// Token tells apart two bidders for one epoch, which may be in one process.
	Token       string          `json:"token"`
	LeaseMillis int64           `json:"lease_ms"`
	Report      json.RawMessage `json:"report,omitempty"`
	// After is the offset of the claim that was in force. A bid counts only if that one still is.
	After int64 `json:"after"`
	// Ledger was the one in force among the records before the offset Settled. It spares a reader the
	// search through the heartbeats of a stream that commits nothing.
	Ledger  pointer `json:"ledger"`
	Settled int64   `json:"settled"`
}

func (c *claim) lease() time.Duration { return time.Duration(c.LeaseMillis) * time.Millisecond }

// pointer finds a ledger record. The greatest is in force.
type pointer struct {
	Epoch  dedup.Epoch `json:"epoch"`
	Offset int64       `json:"offset"`
}

func (p pointer) after(q pointer) bool {
	return cmp.Or(cmp.Compare(p.Epoch, q.Epoch), cmp.Compare(p.Offset, q.Offset)) > 0
}

// state is the value of a ledger record.
type state struct {
	heading
	// Lane is nil until the stream has started.
	Lane *checkpoint.Lane `json:"lane,omitempty"`
	Gaps []checkpoint.Gap `json:"gaps,omitempty"`
	// Parked lets a reader know of the parked entries without a search for them.
	Parked tally `json:"parked,omitzero"`
}

type tally struct {
	Count int64 `json:"count"`
	// Last is the highest number that an entry has had.
	Last int64 `json:"last"`
}

func (s *state) ledger() checkpoint.Ledger {
	if s.Lane == nil {
		return nil
	}
	return checkpoint.Ledger{*s.Lane}
}

// addGap does nothing for nil. It leaves the earlier slice as it is, which the committed state shares.
func (s *state) addGap(gap *checkpoint.Gap) {
	if gap != nil {
		s.Gaps = append(slices.Clone(s.Gaps[max(0, len(s.Gaps)+1-limits.MaxGaps):]), *gap)
	}
}

// requestKey is the key of a letter.
const requestKey = "request"

// letter is the value of a request to the holder. It has no epoch, since its writer has no lease.
type letter struct {
	Format  int             `json:"format"`
	Stream  string          `json:"stream"`
	Request json.RawMessage `json:"request,omitempty"`
}

// ownerKeys begins the key of an ownership. It goes on with the topic's name, with _ for each dot,
// so that of the names which Kafka cannot tell apart only the last owner's is kept.
const ownerKeys = "topic/"

// ownership is the value of a record that says which collection a bridge has published to a topic.
type ownership struct {
	heading
	owner
}

type owner struct {
	Topic      string `json:"topic"`
	Prefix     string `json:"prefix"`
	Database   string `json:"database"`
	Collection string `json:"collection"`
}

func (o owner) route() route {
	return route{Kind: kindBridge, Database: o.Database, Collection: o.Collection, Topic: o.Topic}
}

// foldTopic returns one name for all those that Kafka cannot tell apart.
func foldTopic(topic string) string { return strings.ReplaceAll(topic, ".", "_") }

func (o ownership) encode() (kafkawire.Record, error) {
	data, err := json.Marshal(o)
	return kafkawire.Record{Key: []byte(ownerKeys + foldTopic(o.Topic)), Value: data}, err
}

func (k kind) key(epoch dedup.Epoch) []byte {
	if k == kindBid {
		return []byte(k)
	}
	return fmt.Appendf(nil, "%s/%d", k, epoch)
}

func encode[T claim | state](k kind, epoch dedup.Epoch, value T) (kafkawire.Record, error) {
	data, err := json.Marshal(value)
	return kafkawire.Record{Key: k.key(epoch), Value: data}, err
}

// decode refuses a newer format even if its fields happen to fit.
func decode[T claim | state | ownership | usage | producerUse | letter | piece](r kafkawire.Stored) (value T, err error) {
	var h heading
	newest := storedFormat
	if _, ledger := any(&value).(*state); ledger {
		newest = parkingFormat
	}
	switch err = json.Unmarshal(r.Value, &h); {
	case h.Format > newest:
		err = fmt.Errorf("a newer tidemark wrote it (format %d; this one reads %d)", h.Format, newest)
	case err != nil:
	case h.Format < 1 || (h.Epoch < 1 && string(r.Key) != requestKey):
		err = errors.New("it lacks its format or its epoch")
	default:
		err = json.Unmarshal(r.Value, &value)
	}
	if err != nil {
		err = fmt.Errorf("%w: the checkpoint topic's record %q at offset %d: %w", checkpoint.ErrFormat, r.Key, r.Offset, err)
	}
	return value, err
}
