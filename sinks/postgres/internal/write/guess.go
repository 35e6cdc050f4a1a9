package write

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Postgres says which row it has rejected only in prose. A guess from that prose saves a search, but it is never trusted:
// an event is bad only once it has been rejected alone.
var (
	copyLine   = regexp.MustCompile(`(?m)^COPY (.*?), \pL+ (\d+)`) // COPY orders, line 7
	keyValue   = regexp.MustCompile(`(?s)\("?(.*?)"?\)=\((.*)\)`)  // Key (email)=(a@b) already exists.
	failingRow = regexp.MustCompile(`(?s)\((.*)\)`)                // Failing row contains (7, null).
)

// FailingRow returns the values of the row that an error of Postgres quotes, or nil.
func FailingRow(err error) []string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		if match := failingRow.FindStringSubmatch(pgErr.Detail); match != nil {
			return strings.Split(match[1], ", ")
		}
	}
	return nil
}

// guessRejected returns the index of the event that a rejection seems to be about, or -1.
func (w *Writer) guessRejected(events []*pipeline.Event, rejection error) int {
	return w.call.guessAmong(w.mirror, len(events), rejection, func(buf *Buffer, i int) {
		_, _ = buf.Add(events[i]) // an event that cannot be encoded had no rows in the statement either
	})
}

// guessChange is guessRejected for changes to any mirrors.
func (o *orderedWriter) guessChange(ctx context.Context, changes []*Change, rejection error) (at int, err error) {
	for _, m := range o.call.Layouts.Set.Mirrors {
		at = o.call.guessAmong(m, len(changes), rejection, func(buf *Buffer, i int) {
			if changes[i].mirror == m && err == nil {
				_, err = o.encodeChange(ctx, buf, changes[i])
			}
		})
		if at >= 0 || err != nil {
			return at, err
		}
	}
	return -1, nil
}

// guessAmong is guessRejected for n documents, whose rows encode adds to a buffer.
func (c *Call) guessAmong(m *table.Mirror, n int, rejection error, encode func(buf *Buffer, i int)) int {
	pgErr, ok := errors.AsType[*pgconn.PgError](rejection)
	if !ok {
		return -1
	}
	idColumns := m.Relations[0].IDColumns
	name, line, column, value := pgErr.TableName, 0, "", ""
	if match := copyLine.FindStringSubmatch(pgErr.Where); match != nil {
		name, line = match[1], int(wire.Int([]byte(match[2])))
	} else if match := keyValue.FindStringSubmatch(pgErr.Detail); match != nil {
		column, value = match[1], match[2]
	} else if values := FailingRow(pgErr); len(values) >= idColumns {
		value = values[idColumns-1]
	}
	at := max(m.RelationOf(pgErr), slices.IndexFunc(m.Relations, func(r table.Relation) bool { return r.Name.Bare() == name }))
	if at < 0 {
		return -1
	}
	r, buf, found := m.Relations[at], c.NewBuffer(m), -1
	defer buf.Free()
	if m.HasOrigin() && strings.HasPrefix(column, r.ColumnNames[0]+", ") { // the key is within one origin
		_, column, _ = strings.Cut(column, ", ")
		_, value, _ = strings.Cut(value, ", ")
	}
	wanted := max(slices.Index(r.ColumnNames, column), idColumns-1)
	for i := range n {
		buf.clearRows()
		encode(buf, i)
		if line > 0 {
			line -= buf.Rows[at].Count
			if line <= 0 {
				return i
			}
			continue
		}
		r.EachField(buf.Rows[at], func(_, column int, field []byte) {
			if column == wanted && !wire.IsNull(field) && wire.FieldText(r.Columns[column].OID, field) == value {
				found = i // if two rows have the same unique value, the later one was rejected
			}
		})
	}
	return found
}
