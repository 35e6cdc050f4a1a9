package mapper

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"hash"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

const (
	lengthSize = 4
	nullLength = 1<<32 - 1
)

// rowWriter holds the state and the scratch space of one call of AppendRows. A Mapping reuses them through a pool.
type rowWriter struct {
	mode          bsonjson.Mode
	legacyUUID    bsonjson.UUIDOrder
	substituted   Substitutions
	rowsBefore    []Rows
	parent, child []pathValue
	digits        [64]byte // scratch space for a number's digits or a digest

	// room is what is left for the document's rows, and sizes has what each table's rows take. See size.go.
	room          int
	sizes         []int
	overflow      bsonjson.Overflow
	droppedBefore int

	key     []byte // the fields of a child row's key, as far as they are known
	entries entryNames

	limits     *limits
	conversion *conversion // the settings of the column that is being written

	change    Change
	metaBytes []byte // scratch space for the value of a meta column

	removesMasked        bool // whether masked values become null, and not digests
	plainHash, keyedHash hash.Hash
	redacted             []byte
	paths                []maskedPath // a stack that holds the remaining masked paths at each level of nesting
}

func (m *Mapping) newWriter(mode bsonjson.Mode, key []byte) *rowWriter {
	var childSlots int
	for _, t := range m.children {
		childSlots = max(childSlots, t.fields.slots+1)
	}
	w := &rowWriter{
		mode: mode, legacyUUID: m.legacyUUID, plainHash: sha256.New(),
		rowsBefore: make([]Rows, len(m.tables)), sizes: make([]int, len(m.tables)),
		parent: make([]pathValue, m.parent.fields.slots+1), child: make([]pathValue, childSlots),
	}
	if len(key) > 0 {
		w.keyedHash = hmac.New(sha256.New, key)
	}
	return w
}

func (m *Mapping) writeRows(w *rowWriter, rows []Rows, id, doc []byte) (err error) {
	if len(m.masked) > 0 && !w.change.Masked {
		doc, err = w.redact(doc, m.masked)
		if err != nil {
			return m.explainMaskError(err)
		}
	}
	if err := m.parent.fields.find(w.parent, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}); err != nil {
		return err
	}
	w.beginTable(rows[0])
	data := append(binary.BigEndian.AppendUint16(rows[0].Data, uint16(len(m.tables[0].Columns))), id...)
	for i := range m.parent.columns {
		c := &m.parent.columns[i]
		data, err = w.appendColumn(data, c, &w.parent[c.slot])
		if err != nil {
			return explain(err, m.parent.describe(c), c.masked)
		}
	}
	rows[0] = Rows{data, rows[0].Count + 1}
	w.endTable(0, rows[0])
	for i := range m.children {
		w.beginTable(rows[i+1])
		if err := m.writeChild(w, &rows[i+1], i, id); err != nil {
			return err
		}
		w.endTable(i+1, rows[i+1])
	}
	return nil
}
