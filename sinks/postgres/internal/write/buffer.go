package write

import (
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Buffer holds the rows of some documents in Postgres's binary format, and what must be deleted for them.
type Buffer struct {
	// Rows has an entry for each of the mirror's relations.
	Rows []mapper.Rows
	// ID is the id of the document that was added last, as Mirror.AppendID encodes it. from is Rows as it was before that document.
	ID   []byte
	from []mapper.Rows

	mirror *table.Mirror
	// gone holds the ids that must have no row, and replacedChildren those whose children's rows are all replaced.
	gone, replacedChildren table.IDs
	// marked takes the place of gone in a mirror that keeps the past, and has the time of each delete.
	marked NumberedIDs
	// These are indexed like Rows, and used only for children. stale has the positions of single rows to delete.
	// extents says which rows each document must have, if they are not all deleted first.
	stale   []NumberedIDs
	extents []table.Extents
	// substituted counts the substitutions in all the documents that were added, and lastSubstituted those in the last one.
	substituted, lastSubstituted mapper.Substitutions
	// rejected holds the values that the columns' own types reject.
	rejected rejectedValues
	// ahead may hold rows that are encoded already, and layout is the one by which the attempt writes. Both may be nil.
	ahead  *Ahead
	layout *table.Layout
	// large says that the buffer holds a large document's rows, and reserved is its share of largeRows.
	large    bool
	reserved int64
	// waiting, if set, beats while the buffer waits for that share, so that an open COPY is not taken for a silent one.
	waiting *heartbeat.Counter
}

// NumberedIDs holds pairs of a document's id and a number, such as a position.
type NumberedIDs struct {
	ids     table.IDs
	numbers *wire.Array
}

// NewNumberedIDs returns an empty list for the ids of a mirror.
func NewNumberedIDs(m *table.Mirror) NumberedIDs {
	return NumberedIDs{m.NewIDs(), wire.NewBigintArray()}
}

// Add adds a pair. The id is encoded like Buffer.ID.
func (n NumberedIDs) Add(id []byte, number int64) {
	n.ids.Add(id)
	n.numbers.AddBigint(number)
}

// Params returns the array of ids and the array of numbers.
func (n NumberedIDs) Params() []wire.Param { return []wire.Param{n.ids.Param(), n.numbers.Param()} }

// Place identifies one of a document's rows. The parent's row is at position 0 of relation 0. In a relation
// without simple places, position 0 stands for all the document's rows.
type Place struct {
	Relation int
	Position int64
}

// Places is a set of one document's rows.
type Places map[Place]bool

var bytePool = sync.Pool{New: func() any { return new([]byte) }}

// newBuffer returns an empty buffer for a mirror's rows.
func newBuffer(m *table.Mirror) *Buffer {
	buf := &Buffer{mirror: m, Rows: make([]mapper.Rows, len(m.Relations)), from: make([]mapper.Rows, len(m.Relations))}
	buf.stale, buf.extents = make([]NumberedIDs, len(m.Relations)), make([]table.Extents, len(m.Relations))
	for i := range buf.Rows {
		data, _ := bytePool.Get().(*[]byte)
		buf.Rows[i].Data = *data
	}
	buf.Reset()
	return buf
}

func (buf *Buffer) clearRows() {
	clear(buf.from)
	for i, rows := range buf.Rows {
		buf.Rows[i] = mapper.Rows{Data: rows.Data[:0]}
		if cap(rows.Data) > maxReusedBytes {
			buf.Rows[i].Data = nil
		}
	}
	buf.release()
}

// Reset empties the buffer.
func (buf *Buffer) Reset() {
	buf.clearRows()
	buf.marked = NewNumberedIDs(buf.mirror)
	buf.gone, buf.replacedChildren = buf.mirror.NewIDs(), buf.mirror.NewIDs()
	for child := 1; child < len(buf.Rows); child++ {
		buf.stale[child], buf.extents[child] = NewNumberedIDs(buf.mirror), buf.mirror.NewExtents(child)
	}
}

// Free lets other buffers reuse the memory.
func (buf *Buffer) Free() {
	buf.clearRows()
	for _, rows := range buf.Rows {
		bytePool.Put(&rows.Data)
	}
}

// Full reports whether the buffer should be sent.
func (buf *Buffer) Full() bool { return buf.large || buf.size() >= wire.MaxParamBytes }

// Count returns the number of rows to write, and of documents to delete.
func (buf *Buffer) Count() int {
	count := buf.gone.Len() + buf.marked.ids.Len()
	for _, rows := range buf.Rows {
		count += rows.Count
	}
	return count
}

func (buf *Buffer) size() (size int) {
	for _, rows := range buf.Rows {
		size += len(rows.Data)
	}
	return size
}

// Add encodes the state that an event leaves, and reports whether the document's _id fits the id column. After a
// rejection the buffer is unchanged.
func (buf *Buffer) Add(e *pipeline.Event) (hasID bool, rejection error) {
	doc := table.StateAfter(e)
	if doc != nil && !buf.mirror.Mapping.Matches(doc) {
		doc = nil
	}
	return buf.addState(e, doc, table.ChangeOf(e))
}

// addState is Add for the state doc, which is nil if the document must have no rows.
func (buf *Buffer) addState(e *pipeline.Event, doc bson.Raw, change mapper.Change) (hasID bool, rejection error) {
	wanted := doc != nil
	copy(buf.from, buf.Rows)
	buf.lastSubstituted = mapper.Substitutions{}
	var err error
	buf.ID, err = buf.mirror.AppendID(buf.ID[:0], e)
	if err != nil && !wanted {
		return false, nil // the document should have no row, and cannot have one
	}
	if err == nil && wanted {
		buf.lastSubstituted, err = buf.appendRows(e, doc, change)
	}
	if err == nil && buf.rejected != nil {
		err = buf.replaceRejected()
	}
	if err != nil {
		return false, decoding.BadEvent(e, buf.mirror.WriteError(err))
	}
	buf.substituted.Add(buf.lastSubstituted)
	if !wanted {
		buf.remove(e)
	}
	return true, nil
}

// Added returns the number of rows that the last document has in a relation.
func (buf *Buffer) Added(relation int) int64 {
	return int64(buf.Rows[relation].Count - buf.from[relation].Count)
}

// AddedRows returns the rows that the last document has in a relation.
func (buf *Buffer) AddedRows(relation int) mapper.Rows {
	return mapper.Rows{Data: buf.Rows[relation].Data[len(buf.from[relation].Data):], Count: int(buf.Added(relation))}
}

// keepOnly keeps only those of the last document's rows that are in places. It also has the children's stored rows in
// those places deleted.
func (buf *Buffer) keepOnly(places Places) {
	for i := range buf.Rows {
		if !buf.mirror.Relations[i].HasSimplePlaces() && places[Place{Relation: i}] {
			continue
		}
		kept, rest := buf.from[i], buf.Rows[i].Data[len(buf.from[i].Data):]
		kept.Data = buf.Rows[i].Data[:len(kept.Data)]
		for position := int64(0); len(rest) > 0; position++ {
			var row []byte
			row, rest = wire.CutRow(rest)
			if places[Place{i, position}] {
				kept = mapper.Rows{Data: append(kept.Data, row...), Count: kept.Count + 1}
			}
		}
		buf.Rows[i] = kept
	}
	for at := range places {
		if at.Relation > 0 {
			buf.stale[at.Relation].Add(buf.ID, at.Position)
		}
	}
}
