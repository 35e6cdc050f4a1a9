package history

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

const (
	notesFormat = 1
	maxUUIDs    = 4 // one match is proof, and every commit stores them
)

// Notes is the stored form of a checkpoint's Notes. A resume token does not name its cluster, and a server silently
// accepts a time from another one. So each checkpoint carries the evidence by which its source is recognized.
type Notes struct {
	Format int `json:"format"`
	// Cluster is the id of the replica set or the sharded cluster, if the user could ever read it.
	Cluster string `json:"cluster,omitempty"`
	// Shards is stored only where nothing else would show a shard's removal.
	Shards *ShardList `json:"shards,omitempty"`
	// UUIDs holds those of a few watched collections, by namespace.
	UUIDs map[string]string `json:"uuids,omitempty"`
	// LastEvent is the last change that was read. A source that was restored from a backup keeps its
	// ids, but lacks this change. The JSON names in this package are those that released versions have stored.
	LastEvent LastEvent `json:"witness,omitzero"`
	// IgnoreRemovedShardsUntil is the time up to which the loss of removed shards' events has been accepted.
	IgnoreRemovedShardsUntil checkpoint.Time `json:"lenient_until,omitempty"`
	// Owners says which of the documents that share an _id the sink has.
	Owners dockey.Owners `json:"owners,omitempty"`
}

// LastEvent identifies a change well enough to look for it in the oplog.
type LastEvent struct {
	Namespace string          `json:"namespace"`
	Time      checkpoint.Time `json:"time"`
}

// Encode returns the notes as they are stored.
func (n Notes) Encode() json.RawMessage {
	n.Format = notesFormat
	data, _ := json.Marshal(n) // none of its types can fail
	return data
}

func decodeNotes(data json.RawMessage) (n Notes, err error) {
	if err := json.Unmarshal(data, &n); err != nil || n.Format != notesFormat {
		return Notes{}, recovery.Classify(fmt.Errorf("%w: the checkpoint is not one that this MongoDB source can read", checkpoint.ErrFormat), "")
	}
	return n, nil
}

// OwnersAt returns the owners in a checkpoint's notes. It never returns nil.
func OwnersAt(c checkpoint.Checkpoint) dockey.Owners {
	if stored, _ := decodeNotes(c.Notes); stored.Owners != nil { // Inspect rejects notes that cannot be read
		return stored.Owners
	}
	return dockey.Owners{}
}

// Origin returns the cluster and the database that a checkpoint was read from, as far as its notes show them.
func Origin(c checkpoint.Checkpoint) (cluster, database string) {
	stored, _ := decodeNotes(c.Notes) // Inspect rejects notes that cannot be read
	read := stored.LastEvent.Namespace
	if names := slices.Sorted(maps.Keys(stored.UUIDs)); len(names) > 0 {
		read = names[0]
	}
	return stored.Cluster, watch.ParseNamespace(read).Database
}

// UUIDsOf returns the UUIDs of the first few collections, for Notes.UUIDs.
func UUIDsOf(collections map[pipeline.Namespace]server.Collection) map[string]string {
	uuids := map[string]string{}
	byName := func(a, b pipeline.Namespace) int { return cmp.Compare(a.String(), b.String()) }
	for _, ns := range slices.SortedFunc(maps.Keys(collections), byName) {
		if uuid := collections[ns].Info.UUID.Data; len(uuid) > 0 && len(uuids) < maxUUIDs {
			uuids[ns.String()] = hex.EncodeToString(uuid)
		}
	}
	return uuids
}
