package kafka

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const stateVersion = 1

// readState is a point between two records of a partition, with everything that decoding the later records depends on.
// So every reader that starts from it produces the same events. It is stored as a checkpoint's Notes, and as a replay's cursor.
type readState struct {
	Version int `json:"v"`
	// Source identifies the cluster and the topic. Partitions is how many the topic had when the stream began.
	Source     string `json:"source"`
	Partitions int    `json:"partitions"`
	// Next is the offset of the next record.
	Next int64 `json:"next"`
	// Floor is where a replay starts: after the last drop or rename, or at a start of the log that an operator has accepted.
	Floor int64 `json:"floor,omitempty"`
	// Drop, unless it is 0, is the offset of the next record, which is a drop or a rename for which the documents before Floor
	// have been deleted. Next may be smaller, depending on whether the reader has passed a transaction's marker before it.
	Drop int64 `json:"drop,omitempty"`
	// Time is the time of the last event, and LastLookup that of the last update that came with its document.
	Time       checkpoint.Time     `json:"time"`
	LastLookup checkpoint.Time     `json:"looked,omitempty"`
	Decoder    format.DecoderState `json:"trail"`

	// The first release stored neither of these, and drops them if it takes the stream over. They are valid when zero.
	Tail       tail       `json:"tail,omitzero"`
	Tombstones tombstones `json:"tombstones,omitzero"`
}

func decodeState(data []byte) (s readState, err error) {
	if err := json.Unmarshal(data, &s); err != nil || s.Version != stateVersion {
		return s, fmt.Errorf("%w: the stored position in the Kafka partition is not of version %d", checkpoint.ErrFormat, stateVersion)
	}
	return s, nil
}

// stateOf returns the state in a checkpoint. If the pipeline's source was changed, the checkpoint may be MongoDB's.
func stateOf(mark checkpoint.Checkpoint) (readState, error) {
	if !strings.HasPrefix(mark.Source, "kafka:") {
		return readState{Source: mark.Source}, nil
	}
	return decodeState(mark.Notes)
}

func (s readState) encode() []byte {
	s.Version = stateVersion
	data, _ := json.Marshal(s) // none of its types can fail
	return data
}

// jump returns the state at an offset that was not reached by reading.
func (s readState) jump(next int64) readState {
	s.Next, s.Decoder.Deleted, s.Tail, s.Drop = next, 0, tail{}, 0
	return s
}

// checkpoint returns the state as a checkpoint in the generation of base. It has no Through, since a partition closes no times.
func (s readState) checkpoint(base checkpoint.Position) checkpoint.Checkpoint {
	position := positionBefore(base, s.Next)
	if s.Drop != 0 {
		position = positionInDrop(base, s.Drop, s.Floor)
	}
	return checkpoint.Checkpoint{Position: position, Token: strconv.FormatInt(s.Next, 10), Time: s.Time, Source: s.Source, Notes: s.encode()}
}

// Checkpoint implements pipeline.ResumePoint.
func (s *readState) Checkpoint(position checkpoint.Position) checkpoint.Checkpoint {
	return s.checkpoint(position)
}

// positionBefore returns the position of a stream that reads the given offset next. It is also the position of the
// event in the record before that offset.
func positionBefore(base checkpoint.Position, next int64) checkpoint.Position {
	return base.At(binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(next)))
}

// positionInDrop returns the position of a stream that reads a drop at an offset, and has deleted the documents of
// the records before floor.
func positionInDrop(base checkpoint.Position, offset, floor int64) checkpoint.Position {
	return base.At(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 16), uint64(offset)), uint64(floor)))
}

// offsetBefore returns the offset of the record that gave the event at a position. For a delete that a drop has caused,
// that is the record of the deleted document.
func offsetBefore(position checkpoint.Position) int64 {
	order := strings.Split(position.String(), ":")[1]
	next, _ := strconv.ParseInt(order[max(0, len(order)-16):], 16, 64) // it is 0 for the zero position
	return next - 1
}

// At implements pipeline.Seeker. It goes by the records' timestamps, which are no earlier than their changes.
func (f *feed) At(ctx context.Context, t time.Time) (checkpoint.Checkpoint, error) {
	at, err := f.identify(ctx)
	if err == nil {
		at.Time = timeOf(t)
		at.Next, _, err = f.client.After(ctx, f.partition, t)
	}
	return at.checkpoint(checkpoint.Position{}), classify(err)
}

// Past implements pipeline.Seeker.
func (f *feed) Past(ctx context.Context, cause recovery.Cause, mark checkpoint.Checkpoint) (_ checkpoint.Checkpoint, lost string, err error) {
	at, err := stateOf(mark)
	if err != nil {
		return mark, "", err
	}
	now, err := f.identify(ctx)
	if err != nil {
		return mark, "", err
	}
	var to readState
	switch {
	case cause == recovery.SourceChanged:
		to, lost, err = f.pastChange(ctx, at, now)
	case sameTopic(at.Source, now.Source):
		to, lost, err = f.pastLoss(ctx, at)
	default:
		err = f.changedSinceHalt()
	}
	if err != nil {
		return mark, "", err
	}
	next := to.checkpoint(mark.Position)
	if to.Source == at.Source && to.Next >= at.Next {
		next.Waived = mark.Waived
		if to.Next == at.Next {
			next.Position = mark.Position // an idle reader may have advanced it at the same offset
		}
	}
	return next, lost, nil
}

func (f *feed) changedSinceHalt() error {
	return fmt.Errorf("%s is no longer as it was when the stream halted; run the stream again, "+
		"or choose where to go on with `tidemark checkpoint set --time T`", f.request.Partition.Name)
}

// pastChange returns where a stream continues in a topic that was created again, has more partitions, or was truncated.
func (f *feed) pastChange(ctx context.Context, at, now readState) (to readState, lost string, err error) {
	name := f.request.Partition.Name
	if !sameTopic(at.Source, now.Source) {
		now.Time, err = f.oldestTime(ctx)
		return now, fmt.Sprintf("The stream reads the new %s from its start. What it had not read of the old one is lost, "+
			"and a change that both hold is applied twice.", name), classify(err)
	}
	if at.Partitions != now.Partitions {
		at.Partitions = now.Partitions
		return at, fmt.Sprintf("%s goes on from offset %d, as one of %d partitions. A document whose key has moved may get "+
			"an older change after a newer one.", name, at.Next, now.Partitions), nil
	}
	cut, truncated, err := f.findTruncation(ctx, at)
	if err == nil && !truncated {
		cut, err = f.client.End(ctx, f.partition)
	}
	if err != nil {
		return at, "", classify(err)
	}
	if cut >= at.Next {
		return at, "", f.changedSinceHalt()
	}
	to = at.jump(cut)
	to.Floor, to.Tombstones.Accepted.Before = min(to.Floor, cut), min(to.Tombstones.Accepted.Before, cut)
	return to, fmt.Sprintf("%s goes back to offset %d, and reads what has been written there since. The changes that it had read "+
		"from there to offset %d stay applied, though the topic has lost them.", name, cut, at.Next-1), nil
}

// pastLoss returns where a stream continues after retention or compaction has removed records that it, or its replay, had not read.
func (f *feed) pastLoss(ctx context.Context, at readState) (to readState, lost string, err error) {
	name := f.request.Partition.Name
	first, err := f.client.Start(ctx, f.partition)
	if err != nil {
		return at, "", classify(err)
	}
	if at.Next < first {
		to = at.jump(first)
		if at.Next == 0 { // the stream has applied nothing, so its replays can start here too
			to.Floor = first
		}
		to.Time, err = f.oldestTime(ctx)
		return to, fmt.Sprintf("The offsets %d to %d of %s are lost: their documents are missing or out of date until they change again.",
			at.Next, first-1, name), classify(err)
	}

	// A replay, whose offset is not known here, may have caused the halt. So every loss that could explain it is accepted.
	acceptedAt := time.Now()
	page, err := f.client.Read(ctx, f.partition, at.Next, 0)
	if err != nil {
		return at, "", classify(err)
	}
	settings, err := f.settingsFor(ctx, page)
	if err != nil {
		return at, "", err
	}
	atHole := len(page.Holes) > 0 && page.Holes[0].First == at.Next
	var effects []string
	to = at
	if first > at.Floor && (!atHole || !at.Tombstones.mayHaveLost(page.Holes[0], settings, acceptedAt)) {
		to.Floor = first
		effects = append(effects, fmt.Sprintf("The replay of %s goes on from offset %d. Documents that last changed before that are not replayed.", name, first))
	}
	if len(effects) == 0 || (settings.known && settings.Enabled) {
		to.Tombstones.Accepted = acceptance{Before: page.End, At: acceptedAt.UnixMilli()}
		effects = append(effects, fmt.Sprintf("Deletes that compaction has removed from %s before offset %d are not applied: "+
			"their rows stay until a rebuild.", name, page.End))
	}
	return to, strings.Join(effects, " "), nil
}
