package ledger

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"maps"

	"github.com/tidemark-cdc/tidemark/internal/diskmap"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	logPrefix = "log/"
	// logIndexBytes is the memory for the numbers of about 200,000 aggregates. The others are in a temporary file.
	logIndexBytes = 24 << 20
)

// logNumber is a number of a pipeline.LogKeeper. It counts only while its group has the same generation in the State,
// so emptying a group needs no tombstones. The next copy replaces the old records.
type logNumber struct {
	Generation int64 `json:"generation,omitempty"`
	Number     int64 `json:"number"`
}

type logRecord struct {
	header
	logNumber
}

// LogNumbers holds the numbers of a stream's event logs, including the open attempt's changes to them.
type LogNumbers struct {
	topic  *Topic
	writer *Writer
	// committed is nil until it is needed, and whenever the outcome of a commit is unknown.
	committed *diskmap.Map
	pending   map[pipeline.LogKey]logNumber
	emptied   map[string]bool
}

// NewLogNumbers does no I/O.
func (t *Topic) NewLogNumbers(w *Writer) *LogNumbers {
	return &LogNumbers{topic: t, writer: w, pending: map[pipeline.LogKey]logNumber{}, emptied: map[string]bool{}}
}

func (x *LogNumbers) generation(state *State, group string) int64 {
	stored := max(state.FirstLogGeneration, state.LogGenerations[group])
	if x.emptied[group] {
		return stored + 1
	}
	return stored
}

// Load returns the numbers of those keys that the group has. Its first call reads the whole checkpoint topic, and
// the holder must have no transaction open then.
func (x *LogNumbers) Load(ctx context.Context, state *State, group string, keys []pipeline.LogKey) (map[pipeline.LogKey]int64, error) {
	if x.committed == nil {
		if err := x.scan(ctx); err != nil {
			x.Forget()
			return nil, err
		}
	}
	numbers, generation := map[pipeline.LogKey]int64{}, x.generation(state, group)
	for _, key := range keys {
		n, found, err := x.get(parking.GroupKey(group, key))
		if err != nil {
			return nil, err
		}
		if found && n.Generation == generation {
			numbers[key] = n.Number
		}
	}
	return numbers, nil
}

func (x *LogNumbers) get(key pipeline.LogKey) (n logNumber, found bool, err error) {
	if n, found := x.pending[key]; found {
		return n, true, nil
	}
	value, err := x.committed.Get(diskmap.Key(key))
	if value == nil {
		return n, false, err
	}
	_, err = binary.Decode(value, binary.BigEndian, &n)
	return n, true, err
}

func (x *LogNumbers) index(key pipeline.LogKey, n logNumber) error {
	value, err := binary.Append(nil, binary.BigEndian, n)
	if err != nil {
		return err
	}
	return x.committed.Put(diskmap.Key(key), value)
}

func (x *LogNumbers) scan(ctx context.Context) error {
	x.committed = diskmap.New(logIndexBytes)
	tail, err := x.topic.ReadStable(ctx)
	if err != nil {
		return err
	}
	alive := heartbeat.From(ctx)
	_, err = x.topic.scan(ctx, 0, tail.Extent.End, func(r kafkawire.Stored) error {
		alive.Beat()
		digits, isNumber := bytes.CutPrefix(r.Key, []byte(logPrefix))
		var key pipeline.LogKey
		if !isNumber || r.Value == nil || len(digits) != hex.EncodedLen(len(key)) {
			return nil
		}
		record, err := decode[logRecord](r, recordFormat)
		if err == nil {
			_, err = hex.Decode(key[:], digits)
		}
		if err != nil {
			return err
		}
		return x.index(key, record.logNumber)
	})
	return err
}

// Store sets numbers in a group.
func (x *LogNumbers) Store(state *State, group string, numbers map[pipeline.LogKey]int64) {
	generation := x.generation(state, group)
	for key, number := range numbers {
		x.pending[parking.GroupKey(group, key)] = logNumber{Generation: generation, Number: number}
	}
}

// Empty removes a group's committed numbers.
func (x *LogNumbers) Empty(group string) { x.emptied[group] = true }

// Generations returns the generations that the ledger after this one must have.
func (x *LogNumbers) Generations(state *State) map[string]int64 {
	if len(x.emptied) == 0 {
		return state.LogGenerations
	}
	next := map[string]int64{}
	maps.Copy(next, state.LogGenerations)
	for group := range x.emptied {
		next[group] = x.generation(state, group)
	}
	return next
}

// PutPending buffers the attempt's numbers. They must follow its ledger record: without transactions, numbers that
// were ahead of the checkpoint would make bad events of those that come again.
func (x *LogNumbers) PutPending() error {
	for key, n := range x.pending {
		if err := put(x.writer, logPrefix+hex.EncodeToString(key[:]), logRecord{x.writer.header, n}); err != nil {
			return err
		}
	}
	return nil
}

// Committed says that the attempt's numbers have been committed.
func (x *LogNumbers) Committed() {
	for key, n := range x.pending {
		if x.committed != nil && x.index(key, n) != nil {
			x.Forget() // the next Load reports the failure, if it lasts
		}
	}
	x.Rollback()
}

// Rollback discards the attempt's changes.
func (x *LogNumbers) Rollback() {
	clear(x.pending)
	clear(x.emptied)
}

// Forget frees the committed numbers, so that the next Load reads them again.
func (x *LogNumbers) Forget() {
	if x.committed != nil {
		x.committed.Close()
		x.committed = nil
	}
}
