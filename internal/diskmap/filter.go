package diskmap

import "encoding/binary"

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
