package kafka

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/format"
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
	// Time is the time of the last event, and LastLookup that of the last update that came with its document.
	Time       checkpoint.Time `json:"time"`
	LastLookup checkpoint.Time `json:"looked,omitempty"`
	Trail      format.Trail    `json:"trail"`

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

func (s readState) encode() []byte {
	s.Version = stateVersion
	data, _ := json.Marshal(s) // none of its types can fail
	return data
}

// jump returns the state at an offset that was not reached by reading.
func (s readState) jump(next int64) readState {
	s.Next, s.Trail.Deleted, s.Tail = next, 0, tail{}
	return s
}

// checkpoint returns the state as a checkpoint in the generation of base. It has no Through, since a partition closes no times.
func (s readState) checkpoint(base checkpoint.Position) checkpoint.Checkpoint {
	return checkpoint.Checkpoint{
		Position: positionBefore(base, s.Next), Token: strconv.FormatInt(s.Next, 10), Time: s.Time, Source: s.Source, Notes: s.encode(),
	}
}

// positionBefore returns the position of a stream that reads the given offset next. It is also the position of the
// event in the record before that offset.
func positionBefore(base checkpoint.Position, next int64) checkpoint.Position {
	var order [8]byte
	binary.BigEndian.PutUint64(order[:], uint64(next))
	return base.At(order[:])
}
