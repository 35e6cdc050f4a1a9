package servers

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// CutLog removes a partition's record batches from an offset on, from every broker's disk, as a power cut does to
// what was not flushed. The brokers must be down, and the partition must be in its first segment.
func (k *Kafka) CutLog(topic string, partition int32, offset int64) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	segments, err := filepath.Glob(k.dir.Path("kafka-*", fmt.Sprintf("%s-%d", topic, partition), fmt.Sprintf("%020d.log", 0)))
	if err == nil && len(segments) == 0 {
		err = fmt.Errorf("no broker has the partition %s-%d", topic, partition)
	}
	for _, segment := range segments {
		err = errors.Join(err, cutSegment(segment, offset))
	}
	return err
}

func cutSegment(path string, offset int64) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	const header = 8 + 4 // a batch starts with its first offset, and the size of the rest
	for at := 0; at+header <= len(data); at += header + int(binary.BigEndian.Uint32(data[at+8:])) {
		if int64(binary.BigEndian.Uint64(data[at:])) == offset {
			return os.Truncate(path, int64(at))
		}
	}
	return fmt.Errorf("no batch of %s starts at offset %d", path, offset)
}
