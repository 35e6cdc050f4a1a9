package mapper

import (
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// A document's rows can be hundreds of times its size, because each child row repeats the id and has every column. So the
// rows get only limited room at first. What does not fit is counted and dropped, which tells how much room they need.

const (
	// MaxRowsBytes is the most that one document's rows may take, in all of a mapping's tables together.
	MaxRowsBytes = 128 << 20
	spareRoom    = 4 << 20
)

// maxRowsBytes is MaxRowsBytes, unless a test has lowered it.
var maxRowsBytes = MaxRowsBytes

var errTooLarge = fmt.Errorf("its rows take more than %d MiB, which is the limit for one document; map fewer columns, "+
	"or map a long array to one column instead of a child table", MaxRowsBytes>>20)

// usualRoom returns the room in which almost every document's rows fit.
func usualRoom(doc []byte) int { return min(spareRoom+len(doc)+len(doc)/2, maxRowsBytes) }

// writeWithin appends a document's rows if they fit in that much room. Otherwise it leaves rows unchanged, and w.overflow
// has dropped something. Unless it returns an error, w.sizes has the size of each table's rows.
func (m *Mapping) writeWithin(w *rowWriter, rows []Rows, id, doc []byte, room int) error {
	w.substituted, w.room, w.overflow = Substitutions{}, room, bsonjson.Overflow{MaxDropped: maxRowsBytes - room}
	copy(w.rowsBefore, rows)
	err := m.writeRows(w, rows, id, doc)
	if w.overflow.Exceeded() {
		err = errTooLarge
	}
	if err != nil || w.overflow.Dropped > 0 {
		copy(rows, w.rowsBefore)
	}
	clear(w.rowsBefore)
	return err
}

// beginTable gives the room that is left to the rows that are about to be appended to a table's.
func (w *rowWriter) beginTable(rows Rows) {
	w.overflow.Room, w.droppedBefore = max(len(rows.Data)+w.room, 1), w.overflow.Dropped
}

// endTable records the size of the rows that have been appended to the table with that index.
func (w *rowWriter) endTable(table int, rows Rows) {
	kept := len(rows.Data) - len(w.rowsBefore[table].Data)
	w.sizes[table] = kept + w.overflow.Dropped - w.droppedBefore
	w.room = max(w.room-kept, 0)
}

// Grow makes room for exactly that many more bytes in each table's rows. Unless reserve is nil, it first calls that with
// their sum.
func Grow(rows []Rows, sizes []int, reserve func(bytes int)) {
	total := 0
	for _, size := range sizes {
		total += size
	}
	if reserve != nil {
		reserve(total)
	}
	for i, size := range sizes {
		if data := rows[i].Data; cap(data)-len(data) < size {
			rows[i].Data = append(make([]byte, 0, len(data)+size), data...)
		}
	}
}
