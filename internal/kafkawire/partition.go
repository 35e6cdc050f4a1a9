package kafkawire

import "encoding/binary"

// Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

// PartitionOf returns which of n partitions the Java client chooses for a key.
func PartitionOf(key []byte, n int) int32 { return int32(murmur2(key) & 0x7fffffff % uint32(n)) }

func murmur2(data []byte) uint32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(data))
	for ; len(data) >= 4; data = data[4:] {
		k := binary.LittleEndian.Uint32(data) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(data) > 0 {
		for i, b := range data {
			h ^= uint32(b) << (8 * i)
		}
		h *= m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}
