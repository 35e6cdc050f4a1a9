package write

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
)

const (
	// aheadBytes bounds an Ahead. Once Postgres has that much to work on, the attempt's own encoding keeps up with it.
	aheadBytes = 1 << 20
	// entryBytes is about what an entry takes besides its rows.
	entryBytes = 160
)

// Ahead holds the rows of some events, which were encoded while the lane waited for its last commit. It is only a cache.
// The zero Ahead is empty, and is not safe for concurrent use.
type Ahead struct {
	entries map[aheadKey]encoded
	// scratch has a buffer for each mirror, until Finish.
	scratch map[*table.Mirror]*Buffer
	data    []byte
	size    int
}

// aheadKey identifies a document by its memory. After a fault, the source may give the same event with a newer document.
// The rows are valid only for one layout of their mirror, since the columns' types decide which values can be encoded.
type aheadKey struct {
	layout   *table.Layout
	document *byte
}

type encoded struct {
	position    checkpoint.Position
	change      mapper.Change
	rows        []mapper.Rows
	substituted mapper.Substitutions
}

// Add encodes the rows that an event leaves in a mirror, and reports whether there is room for more. It leaves out an event
// that cannot be encoded, which the attempt then finds by itself.
func (a *Ahead) Add(m *table.Mirror, e *pipeline.Event) (hasRoom bool) {
	doc, layout := table.StateAfter(e), m.LastLayout()
	if layout == nil || len(doc) == 0 || len(doc) > aheadBytes/8 {
		return true
	}
	if a.entries == nil {
		a.entries, a.scratch = map[aheadKey]encoded{}, map[*table.Mirror]*Buffer{}
	}
	if a.scratch[m] == nil {
		a.scratch[m] = newBuffer(m)
	}
	buf := a.scratch[m]
	defer buf.clearRows()
	_, rejection := buf.Add(e)
	if rejection != nil || buf.Rows[0].Count == 0 {
		return true
	}
	a.size += entryBytes + buf.size()
	if a.size > aheadBytes {
		return false
	}
	rows := make([]mapper.Rows, len(buf.Rows))
	for i, added := range buf.Rows {
		rows[i] = mapper.Rows{Data: a.keep(added.Data), Count: added.Count}
	}
	a.entries[aheadKey{layout, &doc[0]}] = encoded{e.Position, table.ChangeOf(e), rows, buf.lastSubstituted}
	return true
}

// keep returns a copy of data. The copies share blocks of memory.
func (a *Ahead) keep(data []byte) []byte {
	const blockBytes = 32 << 10
	if len(data) > cap(a.data)-len(a.data) {
		a.data = make([]byte, 0, max(blockBytes, len(data)))
	}
	from := len(a.data)
	a.data = append(a.data, data...)
	return a.data[from:]
}

// Finish must follow the last call of Add.
func (a *Ahead) Finish() {
	for _, buf := range a.scratch {
		buf.Free()
	}
	a.scratch = nil
}

// appendRows appends a document's rows to the buffer, and encodes them unless that was done ahead.
func (buf *Buffer) appendRows(e *pipeline.Event, doc bson.Raw, change mapper.Change) (mapper.Substitutions, error) {
	if buf.ahead != nil && len(doc) > 0 {
		if found, ok := buf.ahead.entries[aheadKey{buf.layout, &doc[0]}]; ok && found.position == e.Position && found.change == change {
			for i, rows := range found.rows {
				buf.Rows[i] = mapper.Rows{Data: append(buf.Rows[i].Data, rows.Data...), Count: buf.Rows[i].Count + rows.Count}
			}
			return found.substituted, nil
		}
	}
	return buf.mirror.Mapping.AppendChange(buf.Rows, buf.ID, doc, change, buf.reserve)
}
