package write

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// waitingFormat is the version of the stored form of a waiting change's rows.
const waitingFormat = "1"

var errOtherMapping = errors.New("its table's mapping has changed while it waited for other rows")

// waitingCodec converts between one mirror's changes and their form in the ledger. The rows are stored as a Buffer holds
// them. A mapping keeps its fingerprint if its children or its columns change places, so their order is stored too.
type waitingCodec struct {
	mirror          *table.Mirror
	order           []tableOrder
	mapping, layout string
}

// tableOrder identifies a table, and each of its columns in turn, by the place of its name among the sorted names.
type tableOrder struct {
	Table   int   `json:"t"`
	Columns []int `json:"c"`
}

func newWaitingCodec(m *table.Mirror) *waitingCodec {
	var names []string
	for _, r := range m.Relations {
		names = append(names, r.Name.String())
	}
	codec := &waitingCodec{mirror: m, mapping: waitingFormat + " " + m.Mapping.Fingerprint()}
	for i, place := range sortedPlaces(names) {
		codec.order = append(codec.order, tableOrder{place, sortedPlaces(m.Relations[i].ColumnNames)})
	}
	codec.layout = ledger.Encode(codec.order)
	return codec
}

func sortedPlaces(names []string) (places []int) {
	sorted := slices.Sorted(slices.Values(names))
	for _, name := range names {
		places = append(places, slices.Index(sorted, name))
	}
	return places
}

// encode returns the stored form of the change that was added to buf last. Its Data points into buf.
func (w *waitingCodec) encode(c *Change, buf *Buffer) ledger.Waiting {
	entry := ledger.Waiting{
		Target: w.mirror.Target, Kind: ledger.WaitingWrite, Event: c.event, RowID: w.mirror.IDText(buf.ID),
		Mapping: w.mapping, Layout: w.layout, ID: slices.Clone(buf.ID),
		Masking: c.event.Walk != nil && w.mirror.MayMask(*c.event.Walk),
	}
	switch {
	case c.extra:
		entry.Kind = ledger.WaitingExtra
	case c.gone:
		entry.Kind = ledger.WaitingDelete
	case c.marked:
		deleted := *c.event
		deleted.Op, deleted.Time = pipeline.OpDelete, c.markedAt
		entry.Kind, entry.Event = ledger.WaitingMarked, &deleted
	}
	for i, rows := range buf.Rows {
		data := rows.Data[len(buf.from[i].Data):]
		entry.Sizes = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(entry.Sizes, uint32(buf.Added(i))), uint32(len(data)))
		entry.Data = append(entry.Data, data)
	}
	return entry
}

// decode returns the change that the ledger has stored. A change of another mapping is rejected whenever it is tried.
func (w *waitingCodec) decode(ctx context.Context, tx *ledger.Tx, entry ledger.Waiting) (*Change, error) {
	c := &Change{
		mirror: w.mirror, event: entry.Event, number: int(entry.Number), rejection: errWaited, saved: &savedRows{id: entry.ID},
		gone: !entry.Kind.Writes(), extra: entry.Kind == ledger.WaitingExtra, masking: entry.Masking,
		marked: entry.Kind == ledger.WaitingMarked, markedAt: entry.Event.Time,
	}
	if entry.Mapping != w.mapping {
		c.rejection = decoding.BadEvent(c.event, errOtherMapping)
		c.saved = &savedRows{rejection: c.rejection}
		return c, nil
	}
	saved := c.saved
	for pair := range slices.Chunk(entry.Sizes, 2*wire.LengthBytes) {
		count, size := int(binary.BigEndian.Uint32(pair)), int(binary.BigEndian.Uint32(pair[wire.LengthBytes:]))
		saved.counts, saved.sizes, saved.size = append(saved.counts, count), append(saved.sizes, size), saved.size+size
	}
	if entry.Data == nil {
		saved.waiting = entry.Number
	} else {
		saved.data = entry.Data[0]
	}
	if entry.Layout == w.layout {
		return c, nil
	}
	var stored []tableOrder
	if err := json.Unmarshal([]byte(entry.Layout), &stored); err != nil {
		return nil, fmt.Errorf("%w: tidemark.waiting: %w", checkpoint.ErrFormat, err)
	}
	for part := int64(0); len(saved.data) < saved.size; part++ {
		data, err := tx.ReadWaiting(ctx, entry.Number, part)
		if err != nil {
			return nil, err
		}
		saved.data = append(saved.data, data...)
	}
	c.saved = w.reorder(saved, stored)
	return c, nil
}

// reorder returns rows that were stored in another order as the mirror now wants them.
func (w *waitingCodec) reorder(saved *savedRows, stored []tableOrder) *savedRows {
	reordered := &savedRows{id: saved.id, size: saved.size, data: make([]byte, 0, saved.size)}
	for _, wanted := range w.order {
		at := slices.IndexFunc(stored, func(t tableOrder) bool { return t.Table == wanted.Table })
		rest := saved.data
		for _, size := range saved.sizes[:at] {
			rest = rest[size:]
		}
		reordered.counts, reordered.sizes = append(reordered.counts, saved.counts[at]), append(reordered.sizes, saved.sizes[at])
		fields := make([][]byte, len(wanted.Columns))
		for range saved.counts[at] {
			reordered.data, rest = append(reordered.data, rest[:wire.CountBytes]...), rest[wire.CountBytes:]
			for _, place := range stored[at].Columns {
				fields[place], rest = wire.CutField(rest)
			}
			for _, place := range wanted.Columns {
				reordered.data = append(reordered.data, fields[place]...)
			}
		}
	}
	return reordered
}
