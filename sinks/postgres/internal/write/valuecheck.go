package write

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Before a call writes or compares documents, it asks Postgres which of their values the columns' own types reject, as
// table/valuecheck.go describes. Its buffers then treat those like values that cannot be converted. The answers last only
// for the call, since a user may add a label to an enum at any time.

const nullField = "\xff\xff\xff\xff"

// errTypeRejects stands in the log for Postgres's reason, which may quote the value.
var errTypeRejects = errors.New("the column's type in the table rejects it")

// checkedColumn is a column that has a table.ValueCheck.
type checkedColumn struct{ relation, column int }

// rejectedValues holds, for a mirror's columns, why each value is rejected. The values are encoded as fields.
type rejectedValues map[checkedColumn]map[string]error

// CheckValues must be called with all events before their documents are written or compared.
func (w *Writer) CheckValues(ctx context.Context, events []*pipeline.Event) error {
	if !slices.ContainsFunc(w.Layout.Tables, func(t *table.Table) bool { return len(t.ValueChecks) > 0 }) {
		return nil
	}
	buf := newBuffer(w.mirror)
	defer buf.Free()
	for len(events) > 0 {
		for ; len(events) > 0 && !buf.Full() && w.session.HasRoom(buf.Count()); events = events[1:] {
			_, _ = buf.Add(events[0]) // the write finds the documents that cannot be encoded
		}
		for i, t := range w.Layout.Tables {
			for _, check := range t.ValueChecks {
				if err := w.checkColumn(ctx, buf.Rows[i], i, check); err != nil {
					if earlier := w.session.Wait(); earlier != nil { // the check was skipped, so the table is not in doubt
						return earlier
					}
					w.Layout.Refit() // the type may have been renamed
					return wire.InternalFault("check values for the table "+t.Name.String(), err)
				}
			}
		}
		buf.Reset()
	}
	return nil
}

func (w *Writer) checkColumn(ctx context.Context, rows mapper.Rows, relation int, check table.ValueCheck) error {
	if rows.Count == 0 {
		return nil
	}
	r, distinct := w.mirror.Relations[relation], map[string]bool{nullField: true} // a domain may reject NULL
	r.EachField(rows, func(_, column int, field []byte) {
		if column == check.Column && !distinct[string(field)] {
			distinct[string(field)] = true
		}
	})
	for fields := range slices.Chunk(slices.Collect(maps.Keys(distinct)), w.session.Rows(len(distinct))) {
		reasons, err := check.Run(ctx, w.session, fields)
		if err != nil {
			return err
		}
		for at, reason := range reasons {
			rejection := fmt.Errorf("column %q (%s) of %s cannot take the value: %s", r.ColumnNames[check.Column], check.Declared, r.Name, reason)
			w.call.rejectValue(w.mirror, checkedColumn{relation, check.Column}, fields[at], rejection)
		}
	}
	return nil
}

func (c *Call) rejectValue(m *table.Mirror, column checkedColumn, field string, rejection error) {
	if c.rejectedValues == nil {
		c.rejectedValues = map[*table.Mirror]rejectedValues{}
	}
	if c.rejectedValues[m] == nil {
		c.rejectedValues[m] = rejectedValues{}
	}
	if c.rejectedValues[m][column] == nil {
		c.rejectedValues[m][column] = map[string]error{}
	}
	c.rejectedValues[m][column][field] = rejection
}

// NewBuffer returns an empty buffer for a mirror's rows, which knows what CheckValues has found.
func (c *Call) NewBuffer(m *table.Mirror) *Buffer {
	buf := newBuffer(m)
	buf.rejected = c.rejectedValues[m]
	if c.Ahead != nil {
		buf.ahead, buf.layout = c.Ahead, c.Layouts.Taken(m)
	}
	return buf
}

// replaceRejected puts NULL in place of the last document's rejected values. If a column does not allow that, it removes
// the document's rows and returns why.
func (buf *Buffer) replaceRejected() error {
	for i := range buf.Rows {
		if err := buf.replaceRejectedIn(i); err != nil {
			copy(buf.Rows, buf.from)
			return err
		}
	}
	return nil
}

// replaceRejectedIn rewrites one relation's rows in place, which it can because no field is shorter than NULL.
func (buf *Buffer) replaceRejectedIn(relation int) error {
	r, rows, start := buf.mirror.Relations[relation], &buf.Rows[relation], len(buf.from[relation].Data)
	kept, rest := rows.Data[:start], rows.Data[start:]
	for len(rest) > 0 {
		kept, rest = append(kept, rest[:wire.CountBytes]...), rest[wire.CountBytes:]
		for i, c := range r.Columns {
			var field []byte
			field, rest = wire.CutField(rest)
			rejected := buf.rejected[checkedColumn{relation, i}]
			switch rejection := rejected[string(field)]; {
			case rejection == nil:
				kept = append(kept, field...)
			case c.NullInvalid && rejected[nullField] == nil:
				kept = append(kept, nullField...)
				buf.lastSubstituted.AddNull(fmt.Sprintf("column %q of %s", c.Name, r.Name), errTypeRejects)
			default:
				return rejection
			}
		}
	}
	rows.Data = kept
	return nil
}
