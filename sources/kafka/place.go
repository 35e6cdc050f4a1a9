package kafka

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/format"
)

const placeVersion = 1

// place is a point between two records of a partition, with all that reading on from it depends on. So any
// reader makes the same events of what follows. It is a checkpoint's Notes, and a replay's cursor.
type place struct {
	Version int `json:"v"`
	// Source identifies the cluster and the topic, and Partitions is how many the topic has had since the stream began.
	Source     string `json:"source"`
	Partitions int    `json:"partitions"`
	// Next is the offset of the next record.
	Next int64 `json:"next"`
	// Floor is where a replay starts: after the last drop or rename, or where an operator has accepted that the log does.
	Floor int64 `json:"floor,omitempty"`
	// Time is that of the last event, and Looked that of the last update that came with its document.
	Time   checkpoint.Time `json:"time"`
	Looked checkpoint.Time `json:"looked,omitempty"`
	Trail  format.Trail    `json:"trail"`

	// The first release stored neither of these, and drops them if it takes the stream over. They are valid when zero.
	Tail       tail       `json:"tail,omitzero"`
	Tombstones tombstones `json:"tombstones,omitzero"`
}

func decodePlace(data []byte) (p place, err error) {
	if err := json.Unmarshal(data, &p); err != nil || p.Version != placeVersion {
		return p, fmt.Errorf("%w: its place in the log is not of version %d", checkpoint.ErrFormat, placeVersion)
	}
	return p, nil
}

func (p place) encode() []byte {
	p.Version = placeVersion
	data, _ := json.Marshal(p) // it has nothing that can fail
	return data
}

// jump returns the place before an offset that was not reached by reading.
func (p place) jump(next int64) place {
	p.Next, p.Trail.Deleted, p.Tail = next, 0, tail{}
	return p
}

// checkpoint returns the place in the generation of base. It has no Through, since a partition closes no times.
func (p place) checkpoint(base checkpoint.Position) checkpoint.Checkpoint {
	return checkpoint.Checkpoint{
		Position: before(base, p.Next), Token: strconv.FormatInt(p.Next, 10), Time: p.Time, Source: p.Source, Notes: p.encode(),
	}
}

// before returns the position of a stream that is to read an offset next, which is that of the record before it.
func before(base checkpoint.Position, next int64) checkpoint.Position {
	var order [8]byte
	binary.BigEndian.PutUint64(order[:], uint64(next))
	return base.At(order[:])
}
