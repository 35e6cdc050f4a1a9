package kafka

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// pieceKeys begins the key of a piece. It goes on with the entry's number and, after the first, /INDEX.
	pieceKeys = "parked/"
	// maxPieceBytes keeps the topic's last offsets, with which every read begins, to a few megabytes.
	maxPieceBytes = 96 << 10
)

// piece is the value of a record that holds all or part of a parked entry, since an event can be many
// times the size of a record.
type piece struct {
	heading
	// Only the first has these.
	Pieces   int        `json:"pieces,omitzero"`
	Document documentID `json:"document,omitzero"`
	Whole    bool       `json:"whole,omitzero"`
	Withheld withheld   `json:"withheld,omitzero"`
	Target   string     `json:"target,omitzero"`
	Reason   string     `json:"reason,omitzero"`
	At       time.Time  `json:"at,omitzero"`
	// Event is the next part of what parking.Encode gave.
	Event []byte `json:"event"`
}

// documentID tells documents apart in a fixed amount of memory.
type documentID [16]byte

func documentOf(e *pipeline.Event) documentID {
	text := make([]byte, 0, 256)
	for _, part := range [...]string{e.Namespace.Database, e.Namespace.Collection, e.Key} {
		text = append(append(text, part...), 0)
	}
	sum := sha256.Sum256(text)
	return documentID(sum[:len(documentID{})])
}

func (d documentID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

func (d *documentID) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(d)) {
		return errors.New("its document is not 32 hex digits")
	}
	_, err := hex.Decode(d[:], text)
	return err
}

func pieceKey(number int64, index int) []byte {
	if index == 0 {
		return fmt.Appendf(nil, "%s%d", pieceKeys, number)
	}
	return fmt.Appendf(nil, "%s%d/%d", pieceKeys, number, index)
}

func parsePieceKey(key []byte) (number int64, index int, ok bool) {
	rest, ok := bytes.CutPrefix(key, []byte(pieceKeys))
	if !ok {
		return 0, 0, false
	}
	first, second, later := strings.Cut(string(rest), "/")
	number, err := strconv.ParseInt(first, 10, 64)
	if later && err == nil {
		index, err = strconv.Atoi(second)
	}
	return number, index, err == nil && index >= 0
}

// cut returns an entry's records, each of which a topic with that max.message.bytes takes.
func cut(h heading, entry *pipeline.Parked, lost withheld, limit int) ([]kafkawire.Record, error) {
	event, err := parking.Encode(&entry.Event, entry.Whole)
	if err != nil {
		return nil, err
	}
	parts := slices.Collect(slices.Chunk(event, max(1, min(maxPieceBytes, limit/2))))
	records := make([]kafkawire.Record, len(parts))
	for i, part := range parts {
		p := piece{heading: h, Event: part}
		if i == 0 {
			p.Pieces, p.Document, p.Whole = len(parts), documentOf(&entry.Event), entry.Whole
			p.Target, p.Reason, p.At, p.Withheld = entry.Target, shorten(entry.Reason), entry.At, lost
		}
		records[i].Key = pieceKey(entry.Number, i)
		records[i].Value, err = json.Marshal(p)
		if err != nil {
			return nil, err
		}
	}
	return records, nil
}

func shorten(reason string) string {
	if len(reason) > limits.MaxReasonBytes {
		reason = reason[:limits.MaxReasonBytes] + "…"
	}
	return strings.ToValidUTF8(reason, "")
}
