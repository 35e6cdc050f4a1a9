// Package diskmap is a map whose memory stays bounded however many entries it has. It keeps recent entries in
// memory and the others in a temporary bbolt file. The file is unlinked at once, so a crash leaves nothing behind.
package diskmap

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	bolt "go.etcd.io/bbolt"
)

const (
	// entryOverhead is about what Go's map spends on an entry beside its value.
	entryOverhead = 96
	// batchSize is how many keys are read or written between two calls of releasePages. Each key can
	// touch a page of its own.
	batchSize = 128
)

var (
	bucket    = []byte("entries")
	errClosed = errors.New("the map is closed")
)

// Key must be a hash, whose bits are evenly spread.
type Key [16]byte

// Map is safe for concurrent use.
type Map struct {
	mu     sync.Mutex
	limit  int
	recent map[Key][]byte // nil once the map is closed
	bytes  int            // the memory that recent takes
	db     *bolt.DB       // nil until recent has passed the limit
	stored filter
	reads  int // since the last releasePages
}

// New returns a map that keeps about limit bytes of entries in memory. Once it has more, it makes its file in
// os.TempDir, and takes half as much memory again for a filter.
func New(limit int) *Map { return &Map{limit: limit, recent: map[Key][]byte{}} }

// Get returns nil for a key that the map lacks. The caller must not change the value.
func (m *Map) Get(key Key) (value []byte, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.recent == nil {
		return nil, errClosed
	}
	if value, ok := m.recent[key]; ok || m.db == nil || !m.stored.mayHave(key) {
		return value, nil
	}
	err = m.db.View(func(tx *bolt.Tx) error {
		value = bytes.Clone(tx.Bucket(bucket).Get(key[:]))
		return nil
	})
	m.reads++
	if m.reads == batchSize {
		m.reads = 0
		releasePages(m.db)
	}
	return value, err
}

// Put stores a value, which the caller must not change afterwards.
func (m *Map) Put(key Key, value []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.recent == nil {
		return errClosed
	}
	if old, ok := m.recent[key]; ok {
		m.bytes -= entryOverhead + cap(old)
	}
	m.recent[key] = value
	m.bytes += entryOverhead + cap(value)
	if m.bytes <= m.limit {
		return nil
	}
	if err := m.spill(); err != nil {
		return fmt.Errorf("write a temporary file: %w", err)
	}
	return nil
}

// spill moves the recent entries to the file. It sorts them, so that those of one page are written together.
func (m *Map) spill() error {
	if m.db == nil {
		db, err := openUnlinked()
		if err != nil {
			return err
		}
		m.db, m.stored = db, newFilter(m.limit/2)
	}
	keys := slices.SortedFunc(maps.Keys(m.recent), func(a, b Key) int { return bytes.Compare(a[:], b[:]) })
	for batch := range slices.Chunk(keys, batchSize) {
		err := m.db.Update(func(tx *bolt.Tx) error {
			entries := tx.Bucket(bucket)
			for i := range batch {
				m.stored.add(batch[i])
				if err := entries.Put(batch[i][:], m.recent[batch[i]]); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		releasePages(m.db)
	}
	clear(m.recent)
	m.bytes = 0
	return nil
}

func openUnlinked() (*bolt.DB, error) {
	file, err := os.CreateTemp("", "tidemark-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	// Nothing reads the file after a crash, so it is never synced.
	db, err := bolt.Open(file.Name(), 0, &bolt.Options{
		NoSync: true, NoGrowSync: true, NoFreelistSync: true, NoStatistics: true,
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil },
	})
	if err != nil {
		return nil, err // bbolt has closed the file.
	}
	err = db.Update(func(tx *bolt.Tx) error {
		_, err := tx.CreateBucket(bucket)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// Close frees the memory and the file. It may be called again.
func (m *Map) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.db != nil {
		_ = m.db.Close() // The file's contents are no longer needed.
	}
	m.recent, m.db, m.stored = nil, nil, nil
}

// filter is a Bloom filter of the keys in the file. It avoids a read, and so a page fault, for most new keys. Its size
// is fixed, so it avoids fewer as it fills. The keys are hashes already, so each half of a key chooses one bit.
type filter []uint64

func newFilter(bytes int) filter { return make(filter, max(1, bytes/8)) }

func (f filter) bits(key Key) [2]uint64 {
	size := uint64(len(f)) * 64
	return [2]uint64{binary.BigEndian.Uint64(key[:8]) % size, binary.BigEndian.Uint64(key[8:]) % size}
}

func (f filter) add(key Key) {
	for _, bit := range f.bits(key) {
		f[bit/64] |= 1 << (bit % 64)
	}
}

func (f filter) mayHave(key Key) bool {
	for _, bit := range f.bits(key) {
		if f[bit/64]&(1<<(bit%64)) == 0 {
			return false
		}
	}
	return true
}
