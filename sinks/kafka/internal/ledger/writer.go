package ledger

import (
	"encoding/json"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// maxDeletedEpochs bounds how many old epochs' keys one commit deletes. Any older keys only take up space.
const maxDeletedEpochs = 1000

// Writer adds a holder's records for the checkpoint topic to its producer's buffer, so that they commit together
// with the records for the other topics.
type Writer struct {
	header header
	topic  *kafkawire.Topic
	buffer *kafkawire.Buffer
}

// NewWriter returns a writer for the lease's epoch.
func (l *Lease) NewWriter(buffer *kafkawire.Buffer) *Writer {
	return &Writer{header: l.template.header, topic: l.settings, buffer: buffer}
}

// PutState buffers a ledger record, and moves the state to the writer's epoch. If it was from an earlier epoch,
// PutState also deletes the keys of the epochs since, which compaction would otherwise keep for ever.
func (w *Writer) PutState(state *State) error {
	oldest := max(state.Epoch, w.header.Epoch-maxDeletedEpochs, 1)
	state.header = w.header
	state.Format = stateFormat
	if err := put(w, kindLedger.key(state.Epoch), *state); err != nil {
		return err
	}
	for epoch := oldest; epoch < state.Epoch; epoch++ {
		if err := w.delete(kindHeartbeat.key(epoch), kindRelease.key(epoch), kindLedger.key(epoch)); err != nil {
			return err
		}
	}
	return nil
}

// maxPayloadBytes bounds the variable part of a record. It keeps the tail, which every read fetches, to a few megabytes.
func (w *Writer) maxPayloadBytes() int { return max(1, min(96<<10, w.topic.MaxBatchBytes/2)) }

func put[T value](w *Writer, key string, v T) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return w.buffer.Add(w.topic, 0, kafkawire.Record{Key: []byte(key), Value: data}, kafkawire.NoTag)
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
