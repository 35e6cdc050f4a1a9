package mapper

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// maxEntryKeyBytes is the most that the key of an entry's row may take. An entry of a Postgres index has at most 2,704
// bytes, and needs some of them for its header and for the positions of any arrays inside the entry.
const maxEntryKeyBytes = 2600

var (
	errLongKey = fmt.Errorf("its key, together with the document's id and any outer keys, takes more than %d bytes, "+
		"which is too long for a primary key in Postgres; map this document to a jsonb column instead", maxEntryKeyBytes)
	errKeyNotText = errors.New("its key is not valid UTF-8, so Postgres cannot store it")
)

// writeEntries writes the rows for the fields of a document. If two have the same name, the first one counts, as in a path.
func (w *childWriter) writeEntries(depth int, doc bson.RawValue) error {
	repeated, err := w.entries.findRepeated(doc.Value)
	if err != nil {
		return err
	}
	entries := bsonjson.Open(doc.Value)
	for number := uint32(0); entries.Next(); number++ {
		if len(repeated) > 0 && repeated[0] == number {
			repeated = repeated[1:]
			continue
		}
		if err := w.writeAtKey(depth, entries.Name, entries.Value); err != nil {
			return prependPath(err, fieldStep(abbreviateName(entries.Name)))
		}
	}
	return entries.Err
}

// writeAtKey writes the rows for one entry. A key is never changed to make it fit, since it could then equal another.
func (w *childWriter) writeAtKey(depth int, key []byte, value bson.RawValue) error {
	outer := len(w.key)
	if outer+len(key) > maxEntryKeyBytes+lengthSize {
		return w.reject(value, errLongKey)
	}
	if !bsonjson.Storable(key) {
		return w.reject(value, errKeyNotText)
	}
	if w.levelLimits != nil {
		if _, err := w.levelLimits[depth].apply(key, mapping.TypeText, value, false); err != nil {
			return w.reject(value, fmt.Errorf("its key does not fit: %w", err))
		}
	}
	w.key = append(binary.BigEndian.AppendUint32(w.key, uint32(len(key))), key...)
	err := w.writeElement(depth, value)
	w.key = w.key[:outer]
	return err
}

func abbreviateName(name []byte) string {
	if len(name) > maxShownBytes {
		return strings.ToValidUTF8(string(name[:maxShownBytes]), "") + "…"
	}
	return string(name)
}

// entryNames is scratch space for finding the fields of a document whose names are repeated. It holds offsets, which
// take a fraction of the memory that a set of the names would.
type entryNames struct{ names []entryName }

// entryName is the place of a name in its document, and the number of its field.
type entryName struct{ start, end, number uint32 }

// maxKeptNames is the room for names that a rowWriter keeps for the next document.
const maxKeptNames = 1 << 16

// findRepeated returns, in ascending order, the number of each field that has the name of an earlier one.
func (e *entryNames) findRepeated(doc []byte) (repeated []uint32, err error) {
	const typeSize, terminatorSize = 1, 1
	names, at := e.names[:0], lengthSize
	c := bsonjson.Open(doc)
	for c.Next() {
		start, end := at+typeSize, at+typeSize+len(c.Name)
		names = append(names, entryName{uint32(start), uint32(end), uint32(len(names))})
		at = end + terminatorSize + len(c.Value.Value)
	}
	e.names = names
	compare := func(a, b entryName) int { return bytes.Compare(doc[a.start:a.end], doc[b.start:b.end]) }
	slices.SortFunc(names, func(a, b entryName) int { return cmp.Or(compare(a, b), cmp.Compare(a.number, b.number)) })
	for i := 1; i < len(names); i++ {
		if compare(names[i-1], names[i]) == 0 {
			repeated = append(repeated, names[i].number)
		}
	}
	slices.Sort(repeated)
	return repeated, c.Err
}

// release gives up the memory that a very large map has needed.
func (e *entryNames) release() {
	if cap(e.names) > maxKeptNames {
		e.names = nil
	}
}
