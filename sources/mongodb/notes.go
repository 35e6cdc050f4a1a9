package mongodb

import (
	"encoding/json"
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Tokens do not name their cluster, and a server accepts a foreign time without a word. So each
// checkpoint carries the evidence by which its source is recognised.

const (
	notesFormat = 1
	maxUUIDs    = 4 // one match is proof, and every commit stores them
)

// notes is the stored form of a checkpoint's Notes.
type notes struct {
	Format int `json:"format"`
	// Cluster is the replica set's or the cluster's id, if the user could ever read it.
	Cluster string `json:"cluster,omitempty"`
	// Shards is kept only where nothing else would show a shard's removal.
	Shards *roster `json:"shards,omitempty"`
	// UUIDs holds those of a few watched collections, by namespace.
	UUIDs map[string]string `json:"uuids,omitempty"`
	// Witness is the last change that was read. A source that was restored from a backup keeps its
	// ids, but lacks it.
	Witness witness `json:"witness,omitzero"`
	// LenientUntil ends the stretch in which the events of removed shards have been given up.
	LenientUntil checkpoint.Time `json:"lenient_until,omitempty"`
	// Owners says which of the documents that share an _id the sink has.
	Owners owners `json:"owners,omitempty"`
}

type witness struct {
	Namespace string          `json:"namespace"`
	Time      checkpoint.Time `json:"time"`
}

func (n notes) encode() json.RawMessage {
	n.Format = notesFormat
	data, _ := json.Marshal(n) // none of its types can fail
	return data
}

func decodeNotes(data json.RawMessage) (notes, error) {
	var n notes
	if err := json.Unmarshal(data, &n); err != nil || n.Format != notesFormat {
		return n, recovery.Classify(fmt.Errorf("%w: the checkpoint is not one that this MongoDB source can read", checkpoint.ErrFormat), "")
	}
	return n, nil
}
