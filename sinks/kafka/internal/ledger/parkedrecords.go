package ledger

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const parkedPrefix = "parked/"

// parkedPart holds all or part of a parked event, since an event can be many times the size of a record.
type parkedPart struct {
	header
	// Only the first part has these fields.
	Parts     int        `json:"pieces,omitzero"`
	Document  documentID `json:"document,omitzero"`
	Whole     bool       `json:"whole,omitzero"`
	Redaction Redaction  `json:"withheld,omitzero"`
	Target    string     `json:"target,omitzero"`
	Reason    string     `json:"reason,omitzero"`
	At        time.Time  `json:"at,omitzero"`
	// Event is the next part of what parking.Encode returned.
	Event []byte `json:"event"`
}

// Redaction says what a parked event lacks, since no field that a bridge excludes is stored. Its numbers are stored.
type Redaction int

const (
	// RedactedNothing is for an event whose retry lacks nothing.
	RedactedNothing Redaction = 0
	// RedactedUnused is for fields that no projector is known to read.
	RedactedUnused Redaction = 1
	// RedactedNeeded is for fields without which a projector would make different records.
	RedactedNeeded Redaction = 2
)

// redactionNotes holds what a listing adds to a parked event's reason.
var redactionNotes = map[Redaction]string{
	RedactedUnused: " (it is kept without the sink's excluded fields, and a retry is made without them)",
	RedactedNeeded: " (it cannot be retried, since it is kept without an excluded field that a projector reads: drop it, and rebuild)",
}

// documentID identifies a document, or an aggregate of an event log, in a fixed amount of memory.
type documentID [16]byte

func documentOf(e *pipeline.Event) documentID {
	text := make([]byte, 0, 256)
	for _, part := range [...]string{e.Namespace.Database, e.Namespace.Collection, parking.Queue(e, parking.SoleTarget(e))} {
		text = append(append(text, part...), 0)
	}
	sum := sha256.Sum256(text)
	return documentID(sum[:len(documentID{})])
}

func (d documentID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

func (d *documentID) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(d)) {
		return errors.New("its field document is not 32 hex digits")
	}
	_, err := hex.Decode(d[:], text)
	return err
}

func partKey(number int64, index int) string {
	if index == 0 {
		return fmt.Sprintf("%s%d", parkedPrefix, number)
	}
	return fmt.Sprintf("%s%d/%d", parkedPrefix, number, index)
}

func parsePartKey(key []byte) (number int64, index int, ok bool) {
	rest, ok := bytes.CutPrefix(key, []byte(parkedPrefix))
	if !ok {
		return 0, 0, false
	}
	numberText, indexText, hasIndex := strings.Cut(string(rest), "/")
	number, err := strconv.ParseInt(numberText, 10, 64)
	if hasIndex && err == nil {
		index, err = strconv.Atoi(indexText)
	}
	return number, index, err == nil && index >= 0
}

// joinParts decodes a parked event from all of its records.
func joinParts(number int64, records []kafkawire.Stored) (entry pipeline.Parked, err error) {
	var event []byte
	for i, r := range records {
		p, err := decode[parkedPart](r, recordFormat)
		if err != nil {
			return entry, err
		}
		event = append(event, p.Event...)
		if i == 0 {
			entry = pipeline.Parked{Number: number, Target: p.Target, Reason: p.Reason, At: p.At}
		}
	}
	entry.Event, entry.Whole, err = parking.Decode(event)
	return entry, err
}
