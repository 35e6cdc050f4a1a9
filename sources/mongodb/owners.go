package mongodb

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// maxOwners bounds the owners in a checkpoint, since every commit stores them.
const maxOwners = 256

// owners says which document has the sink's row or record key, for the _ids that the stream has seen a second
// shard gain. It maps a namespace and the digest of an _id's key to the digest of a document key. Where an _id
// is not listed, its owner is the document whose key sorts first.
type owners map[string]map[string]string

func digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:8])
}

// choose returns the owner among the document keys of an _id, and whether it is one that was recorded.
func (o owners) choose(ns pipeline.Namespace, id string, keys []string) (owner string, recorded bool) {
	stored := o[ns.String()][digest(id)]
	owner = keys[0]
	for _, key := range keys {
		if digest(key) == stored {
			return key, true
		}
		owner = min(owner, key)
	}
	return owner, false
}

func (o owners) has(ns pipeline.Namespace, id string) bool { return o[ns.String()][digest(id)] != "" }

func (o owners) full() bool {
	n := 0
	for _, ids := range o {
		n += len(ids)
	}
	return n >= maxOwners
}

// set records an owner, if there is room.
func (o owners) set(ns pipeline.Namespace, id, key string) {
	if o.full() && !o.has(ns, id) {
		return
	}
	if o[ns.String()] == nil {
		o[ns.String()] = map[string]string{}
	}
	o[ns.String()][digest(id)] = digest(key)
}

func (o owners) forget(ns pipeline.Namespace, id string) {
	name := ns.String()
	delete(o[name], digest(id))
	if len(o[name]) == 0 {
		delete(o, name)
	}
}

// ownersIn returns those that a checkpoint's notes hold. Inspect has refused notes that cannot be read.
func ownersIn(data []byte) owners {
	if stored, err := decodeNotes(data); err == nil && stored.Owners != nil {
		return stored.Owners
	}
	return owners{}
}
