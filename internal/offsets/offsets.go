// Package offsets reads the position that Kafka Connect stored for Debezium's or MongoDB's source connector, so that a
// stream can continue from there. It does no I/O.
package offsets

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/textfile"
)

// Parse reads the offsets of these connectors.
const (
	Debezium   = "debezium"
	MongoKafka = "mongo-kafka"
)

// MaxSize is the most bytes that Parse accepts. It is enough for a dump of an offsets topic that has not been compacted
// for weeks.
const MaxSize = 64 << 20

// maxListedKeys is how many keys an error lists.
const maxListedKeys = 5

// Offset is where a connector stopped.
type Offset struct {
	// Token is the whole resume token, or nil.
	Token bson.Raw
	// Time is set if there is no token. The connector would resume at this time, not after it.
	Time bson.Timestamp
}

// Parse reads a connector's offset from a bare offset value, from the console consumer's
// KEY<TAB>VALUE lines, or from the reply of GET /connectors/NAME/offsets.
func Parse(connector string, data []byte) (Offset, error) {
	if connector != Debezium && connector != MongoKafka {
		return Offset{}, fmt.Errorf("unknown connector %q: use debezium or mongo-kafka", connector)
	}
	if len(data) > MaxSize {
		return Offset{}, fmt.Errorf("the file is over %d MiB; keep only the connector's last line", MaxSize>>20)
	}
	text := textfile.Decode(data)
	if bytes.IndexByte(text, 0) >= 0 {
		return Offset{}, errors.New("the file contains a NUL, as UTF-16 without a byte order mark does; save it as UTF-8")
	}
	entries, err := readEntries(bytes.TrimSpace(text))
	if err != nil {
		return Offset{}, err
	}
	if len(entries) == 0 {
		return Offset{}, errors.New("the file holds no offset: the connector has stored none yet, or its offset was cleared")
	}
	first, err := entries[0].offset(connector)
	for _, other := range entries[1:] {
		offset, otherErr := other.offset(connector)
		if err != nil || otherErr != nil || !bytes.Equal(offset.Token, first.Token) || offset.Time != first.Time {
			return Offset{}, conflictError(entries)
		}
	}
	return first, err
}

func conflictError(entries []entry) error {
	var keys []string
	for _, e := range entries[:min(len(entries), maxListedKeys)] {
		keys = append(keys, e.label)
	}
	if len(entries) > maxListedKeys {
		keys = append(keys, "and more")
	}
	return fmt.Errorf("the file holds %d offsets with different positions (%s). "+
		"Keep only the lines of the connector to take over, with grep for example, or only its offset value. "+
		"If they belong to the shards of one connector, no single token covers them all: "+
		"start from the earliest one's time with `tidemark checkpoint set --time`",
		len(entries), strings.Join(keys, "; "))
}
