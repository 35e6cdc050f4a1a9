package wire

import (
	"hash/maphash"
	"sync"
)

// manyRefusals is from how many new documents, with none accepted between them, a trigger is taken to refuse every row.
const manyRefusals = 10

var keySeed = maphash.MakeSeed()

// Refusals holds the documents that a target's triggers have refused since it last accepted one. It outlasts attempts,
// because a quiet stream has only one document in each. The zero value is ready, and is safe for concurrent use.
type Refusals struct {
	mu   sync.Mutex
	keys map[uint64]bool // hashes, since a key may be large
}

// Add records the error with which a document was rejected, if a trigger has raised it. A document counts once, however
// often it is tried.
func (r *Refusals) Add(key string, rejection error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if BlameOf(rejection) != BlameTrigger || len(r.keys) == manyRefusals {
		return
	}
	if r.keys == nil {
		r.keys = map[uint64]bool{}
	}
	r.keys[maphash.String(keySeed, key)] = true
}

// Reset records that the target has accepted a document.
func (r *Refusals) Reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keys = nil
}

// BlameTarget reports whether a rejection is more likely due to the target than to the document, if the target has no
// stored row with which to find out.
func (r *Refusals) BlameTarget(rejection error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	blame := BlameOf(rejection)
	return blame == BlameUnproven || (blame == BlameTrigger && len(r.keys) == manyRefusals)
}
