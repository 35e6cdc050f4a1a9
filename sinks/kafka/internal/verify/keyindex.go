package verify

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
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
)

// sameTimeMillis is how close two records' timestamps may be before they say nothing about their order. The batches
// of one transaction get their timestamps as they are sent, in any order.
const sameTimeMillis = 1000

// result is the outcome of comparing a document with its records.
type result uint8

const (
	notVisited result = iota // The walk has not reached the document.
	matches
	missing
	different
	duplicate
	unpublishable
	onlyExists // The last record shows that the document exists, but does not hold it.
	expired    // Retention may have removed the last record.
	skipped    // The route leaves out changes, so the record may differ or be missing.
	replaced   // Compaction may have removed the last record, because another document has the same key.
	resultCount
)

// needsRecord reports whether a repair publishes the document. It does so if compaction may have replaced the document's
// record, since the other document may be gone.
func (r result) needsRecord() bool { return r == missing || r == different || r == replaced }

// entry is what a comparison knows about one document, or about a key whose document may be gone.
type entry struct {
	// changed says that the stream has published a change to the document since the walk began.
	changed bool
	// wholeKey says that the entry is about a key that documents share, and not about one of them.
	wholeKey bool
	result   result
	// document is a digest of the Key of the event that the result is for.
	document uint64
	// records has the last record of each of the document's keys in each partition. There are several only in
	// mongo-kafka with a shard key, or once a topic has been given more partitions.
	records []lastRecord
}

// lastRecord is the last record of a key in one partition. It has only digests of the key and of the document.
type lastRecord struct {
	key, content   uint64
	offset, millis int64
	partition      uint32 // an index into the comparison's partitions
	state          format.State
	author         author
}

func (r lastRecord) follows(other lastRecord) bool {
	return r.partition == other.partition && r.offset > other.offset
}

func hasState(records []lastRecord, state format.State) bool {
	return slices.ContainsFunc(records, func(r lastRecord) bool { return r.state == state })
}

// removal says why a key must be removed, which decides in which stage that happens.
type removal int

const (
	keptKey removal = iota
	oldFormatKey
	deletedDocumentKey
	removalCount
)

// keyIndex holds an entry for each document, and counts the entries. It spills to a temporary file. The file has only
// salted digests and offsets, and the salt stays in memory.
type keyIndex struct {
	entries *diskmap.Map
	rebuild bool
	salt    []byte
	hash    hash.Hash
	scratch []byte

	results [resultCount]int64
	// names has the Keys of the first documents of each result that is a finding.
	names [resultCount]map[diskmap.Key]string
	// removals counts the keys to remove in each partition, so that the others need not be read again.
	removals map[uint32]*[removalCount]int64
	// foreign counts the keys that have no document, and whose last record no bridge has written.
	foreign int64
}

func newKeyIndex(entries *diskmap.Map, rebuild bool) *keyIndex {
	x := &keyIndex{
		entries: entries, rebuild: rebuild, salt: []byte(rand.Text()), hash: sha256.New(),
		removals: map[uint32]*[removalCount]int64{},
	}
	for _, finding := range []result{missing, different, duplicate, unpublishable} {
		x.names[finding] = map[diskmap.Key]string{}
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

func (x *keyIndex) idOf(kind byte, projector int, scope string, key, document []byte) diskmap.Key {
	x.scratch = binary.AppendUvarint(append(x.scratch[:0], kind), uint64(projector))
	x.scratch = append(append(x.scratch, scope...), 0)
	x.scratch = append(binary.AppendUvarint(x.scratch, uint64(len(document))), document...)
	return diskmap.Key(x.sum(x.scratch, key))
}

func (x *keyIndex) get(id diskmap.Key) (entry, error) {
	data, err := x.entries.Get(id)
	return decodeEntry(data), err
}

// update changes an entry, which is empty if it is new, and keeps the counts up to date.
func (x *keyIndex) update(id diskmap.Key, change func(*entry)) error {
	e, err := x.get(id)
	if err != nil {
		return err
	}
	x.count(&e, -1)
	change(&e)
	x.count(&e, +1)
	return x.entries.Put(id, e.encode())
}

// updateWholeKey is update for the entry of a shared key, which is neither counted nor removed.
func (x *keyIndex) updateWholeKey(id diskmap.Key, change func(*entry)) error {
	return x.update(id, func(e *entry) {
		e.wholeKey = true
		change(e)
	})
}

func (x *keyIndex) count(e *entry, n int64) {
	if e.wholeKey {
		return
	}
	x.results[e.result] += n
	if e.result == notVisited && !e.changed && hasState(e.records, format.Foreign) {
		x.foreign += n
	}
	for _, r := range e.records {
		kind := x.removalOf(e, r)
		if kind == keptKey {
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

// removalOf says whether the key of one of an entry's records must be removed, given what is known so far.
func (x *keyIndex) removalOf(e *entry, r lastRecord) removal {
	switch {
	case !r.state.Live():
		return keptKey
	case r.state == format.OldKey && (x.rebuild || !e.changed): // A rebuild later publishes even a changed document.
		return oldFormatKey
	case e.changed || e.result != notVisited:
		return keptKey
	case !x.rebuild && hasState(e.newest(), format.Removed):
		return keptKey // Its delete was published, under another of its keys or in another partition.
	}
	return deletedDocumentKey
}

// noteRecord must be given each partition's records in order.
func (e *entry) noteRecord(r lastRecord) {
	e.records = slices.DeleteFunc(e.records, func(old lastRecord) bool { return old.partition == r.partition && old.key == r.key })
	e.records = append(e.records, r)
}

// noteChange makes the walk skip a document. With clearFinding, it also discards any finding about the document.
func (x *keyIndex) noteChange(id diskmap.Key, clearFinding bool) error {
	return x.update(id, func(e *entry) {
		e.changed = true
		if clearFinding && e.result != notVisited {
			delete(x.names[e.result], id)
			e.result = matches
		}
	})
}

func (x *keyIndex) noteResult(id diskmap.Key, name string, v result) error {
	return x.update(id, func(e *entry) {
		delete(x.names[e.result], id)
		e.result, e.document = v, x.digest([]byte(name))
		if names := x.names[v]; names != nil && len(names) < ledger.MaxNamed {
			names[id] = name
		}
	})
}

func (x *keyIndex) keys(v result) pipeline.Keys {
	return pipeline.Keys{Count: x.results[v], First: slices.Sorted(maps.Values(x.names[v]))}
}

// checked counts the documents that the walk has reached.
func (x *keyIndex) checked() (n int64) {
	for _, count := range x.results[notVisited+1:] {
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
			slices.ContainsFunc(e.records, func(later lastRecord) bool { return later.follows(r) })
	})
}

const (
	entryBytes      = 1 + 1 + 8
	lastRecordBytes = 8 + 8 + 8 + 8 + 4 + 1 + 1

	changedBit, wholeKeyBit = 1, 2
)

func (e *entry) encode() []byte {
	be := binary.BigEndian
	data := append(make([]byte, 0, entryBytes+len(e.records)*lastRecordBytes), 0, byte(e.result))
	if e.changed {
		data[0] |= changedBit
	}
	if e.wholeKey {
		data[0] |= wholeKeyBit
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
	e := entry{changed: data[0]&changedBit != 0, wholeKey: data[0]&wholeKeyBit != 0, result: result(data[1]), document: be.Uint64(data[2:])}
	for r := range slices.Chunk(data[entryBytes:], lastRecordBytes) {
		e.records = append(e.records, lastRecord{
			key: be.Uint64(r), content: be.Uint64(r[8:]), offset: int64(be.Uint64(r[16:])), millis: int64(be.Uint64(r[24:])),
			partition: be.Uint32(r[32:]), state: format.State(r[36]), author: author(r[37]),
		})
	}
	return e
}
