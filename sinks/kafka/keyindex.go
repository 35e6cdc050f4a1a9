package kafka

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/diskmap"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// indexMemory is how much of an index stays in memory, which is about 50,000 documents.
	indexMemory = 8 << 20
	// maxNamed is how many documents of each verdict a comparison names.
	maxNamed = 1000
	// sameTimeMillis is how close two records' timestamps may be before they say nothing of their order. The
	// batches of one transaction are stamped as they are sent, in any order.
	sameTimeMillis = 1000
)

// verdict is what a walk has found of a document.
type verdict uint8

const (
	unseen verdict = iota // the walk has not come to it
	right
	missing
	different
	duplicate
	unfit
	// onlyExists is for a document whose last record does not hold it.
	onlyExists
	// expired is for a document whose last record retention may have removed.
	expired
	verdictCount
)

type entryID = diskmap.Key

// entry is what a comparison knows of one document, or of a key that no document may have.
type entry struct {
	// changed says that the stream has published a change to the document since the walk began.
	changed bool
	verdict verdict
	// document is a digest of the Key of the event that the verdict is for.
	document uint64
	// records has the last record of each of the document's keys in each partition. There are several only in
	// mongo-kafka with a shard key, or once a topic has been given more partitions.
	records []lastRecord
}

// lastRecord has digests in place of a record's key and of its document.
type lastRecord struct {
	key, content   uint64
	offset, millis int64
	partition      uint32 // its place in the comparison's partitions
	state          format.State
	author         author
}

// removal says in which stage of a walk a key is removed, if in any.
type removal int

const (
	stays removal = iota
	hasOldKey
	isGone
	removalCount
)

// keyIndex holds an entry for each key, and counts them. It spills to disk, where there are only digests, and
// their salt never leaves memory.
type keyIndex struct {
	entries *diskmap.Map
	rebuild bool
	salt    []byte
	hash    hash.Hash
	scratch []byte

	verdicts [verdictCount]int64
	// names has the Keys of the first documents of each verdict that is a finding.
	names [verdictCount]map[entryID]string
	// removals counts the keys to remove in each partition, so that the others need not be read again.
	removals map[uint32]*[removalCount]int64
	// foreign counts the keys that have no document, and whose last record no bridge has written.
	foreign int64
}

func newKeyIndex(memory int, rebuild bool) *keyIndex {
	x := &keyIndex{
		entries: diskmap.New(memory), rebuild: rebuild, salt: []byte(rand.Text()), hash: sha256.New(),
		removals: map[uint32]*[removalCount]int64{},
	}
	for _, finding := range []verdict{missing, different, duplicate, unfit} {
		x.names[finding] = map[entryID]string{}
	}
	return x
}

func (x *keyIndex) close() { x.entries.Close() }

func (x *keyIndex) sum(prefix, data []byte) []byte {
	x.hash.Reset()
	x.hash.Write(x.salt)
	x.hash.Write(prefix)
	x.hash.Write(data)
	x.scratch = x.hash.Sum(x.scratch[:0])
	return x.scratch
}

func (x *keyIndex) digest(data []byte) uint64 { return binary.BigEndian.Uint64(x.sum(nil, data)) }

func (x *keyIndex) idOf(projector int, ns pipeline.Namespace, identity []byte) entryID {
	x.scratch = binary.AppendUvarint(x.scratch[:0], uint64(projector))
	x.scratch = append(append(x.scratch, ns.Database...), 0)
	x.scratch = append(append(x.scratch, ns.Collection...), 0)
	return entryID(x.sum(x.scratch, identity))
}

func (x *keyIndex) get(id entryID) (entry, error) {
	data, err := x.entries.Get(id)
	return decodeEntry(data), err
}

// update changes an entry, which is empty if it is new, and keeps the counts true.
func (x *keyIndex) update(id entryID, change func(*entry)) error {
	e, err := x.get(id)
	if err != nil {
		return err
	}
	x.count(&e, -1)
	change(&e)
	x.count(&e, +1)
	return x.entries.Put(id, e.encode())
}

func (x *keyIndex) count(e *entry, n int64) {
	x.verdicts[e.verdict] += n
	if e.verdict == unseen && !e.changed && slices.ContainsFunc(e.records, func(r lastRecord) bool { return r.state == format.Foreign }) {
		x.foreign += n
	}
	for _, r := range e.records {
		kind := x.removalOf(e, r)
		if kind == stays {
			continue
		}
		if x.removals[r.partition] == nil {
			x.removals[r.partition] = new([removalCount]int64)
		}
		x.removals[r.partition][kind] += n
	}
}

func (x *keyIndex) toRemove(partition int, kind removal) int64 {
	if counts := x.removals[uint32(partition)]; counts != nil {
		return counts[kind]
	}
	return 0
}

// removalOf says whether the key of one of an entry's records is to be removed, as things stand.
func (x *keyIndex) removalOf(e *entry, r lastRecord) removal {
	switch {
	case !r.state.Live():
		return stays
	case r.state == format.OldKey && (x.rebuild || !e.changed): // a rebuild publishes a changed document too, afterwards
		return hasOldKey
	case e.changed || e.verdict != unseen:
		return stays
	case !x.rebuild && slices.ContainsFunc(e.newest(), func(r lastRecord) bool { return r.state == format.Removed }):
		return stays // its delete was published, under another of its keys or in another partition
	}
	return isGone
}

// noteRecord is given the records of each partition in order.
func (x *keyIndex) noteRecord(id entryID, r lastRecord) error {
	return x.update(id, func(e *entry) {
		e.records = slices.DeleteFunc(e.records, func(old lastRecord) bool { return old.partition == r.partition && old.key == r.key })
		e.records = append(e.records, r)
	})
}

// noteChange keeps the walk away from a document. With withdraw it also takes back what was found of it.
func (x *keyIndex) noteChange(id entryID, withdraw bool) error {
	return x.update(id, func(e *entry) {
		e.changed = true
		if withdraw && e.verdict != unseen {
			delete(x.names[e.verdict], id)
			e.verdict = right
		}
	})
}

func (x *keyIndex) noteVerdict(id entryID, name string, v verdict) error {
	return x.update(id, func(e *entry) {
		delete(x.names[e.verdict], id)
		e.verdict, e.document = v, x.digest([]byte(name))
		if names := x.names[v]; names != nil && len(names) < maxNamed {
			names[id] = name
		}
	})
}

func (x *keyIndex) keys(v verdict) pipeline.Keys {
	return pipeline.Keys{Count: x.verdicts[v], First: slices.Sorted(maps.Values(x.names[v]))}
}

// checked counts the documents that the walk has come to.
func (x *keyIndex) checked() (n int64) {
	for _, count := range x.verdicts[unseen+1:] {
		n += count
	}
	return n
}

// newest returns those of the records that may be the document's last.
func (e *entry) newest() []lastRecord {
	if len(e.records) < 2 {
		return e.records
	}
	var latest int64
	for _, r := range e.records {
		latest = max(latest, r.millis)
	}
	return slices.DeleteFunc(slices.Clone(e.records), func(r lastRecord) bool {
		return r.millis < latest-sameTimeMillis ||
			slices.ContainsFunc(e.records, func(later lastRecord) bool { return later.partition == r.partition && later.offset > r.offset })
	})
}

const (
	entryBytes      = 1 + 1 + 8
	lastRecordBytes = 8 + 8 + 8 + 8 + 4 + 1 + 1
)

func (e *entry) encode() []byte {
	be := binary.BigEndian
	data := append(make([]byte, 0, entryBytes+len(e.records)*lastRecordBytes), 0, byte(e.verdict))
	if e.changed {
		data[0] = 1
	}
	data = be.AppendUint64(data, e.document)
	for _, r := range e.records {
		data = be.AppendUint64(be.AppendUint64(data, r.key), r.content)
		data = be.AppendUint64(be.AppendUint64(data, uint64(r.offset)), uint64(r.millis))
		data = append(be.AppendUint32(data, r.partition), byte(r.state), byte(r.author))
	}
	return data
}

func decodeEntry(data []byte) entry {
	if data == nil {
		return entry{}
	}
	be := binary.BigEndian
	e := entry{changed: data[0] == 1, verdict: verdict(data[1]), document: be.Uint64(data[2:])}
	for r := range slices.Chunk(data[entryBytes:], lastRecordBytes) {
		e.records = append(e.records, lastRecord{
			key: be.Uint64(r), content: be.Uint64(r[8:]), offset: int64(be.Uint64(r[16:])), millis: int64(be.Uint64(r[24:])),
			partition: be.Uint32(r[32:]), state: format.State(r[36]), author: author(r[37]),
		})
	}
	return e
}
