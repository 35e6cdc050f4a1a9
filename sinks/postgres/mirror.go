package postgres

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// The count makes the deletes run first, so that a unique index of the user's own sees a value leave
// before it comes back in another row.
const writeMirror = `
with gone as (delete from %[1]s where id = any($3) returning 1)
insert into %[1]s (id, doc) select * from unnest($1, $2) where (select count(*) from gone) >= 0
on conflict (id) do update set doc = excluded.doc`

type mirror struct {
	table    table
	sql      string
	replaced atomic.Int64
	traits   atomic.Pointer[traits]
}

// Mirror returns a projector that keeps one row for each document of the collection: id text primary
// key, which is the change's Key, and doc jsonb. The table is pgx.Identifier{"orders"} or
// pgx.Identifier{"shop", "orders"}. It is created if it does not exist; one that does is used as it
// is, if it has those columns and a unique key on id.
func Mirror(collection string, into pgx.Identifier, options ...ProjectorOption) Projector {
	m := &mirror{table: table(into), sql: fmt.Sprintf(writeMirror, table(into))}
	m.traits.Store(&traits{})
	p := ProjectBatch(collection, m.write, options...)
	p.need.Documents, p.mirror = true, m
	return p
}

// write stores a span's outcome, as a rule in one statement. A unique key of the user's own is checked
// row by row, so a row may have to wait until another has given up its value.
func (m *mirror) write(ctx context.Context, tx Tx, changes []pipeline.Change[bson.Raw]) error {
	if copied, err := m.copyNew(ctx, tx, changes); copied || err != nil {
		return err
	}
	rows := lastPerKey(changes)
	for m.traits.Load().otherKeys && len(rows) > 1 {
		waiting, err := m.storeWhatFits(ctx, tx, rows)
		if err != nil {
			return err
		}
		if len(waiting) == len(rows) {
			break // none will fit, and storing them says why
		}
		slices.Reverse(waiting) // a chain that fails in one order goes through in the other
		rows = waiting
	}
	return m.store(ctx, tx, rows)
}

// storeWhatFits returns the rows that a unique key refuses for now, which it finds by halving.
func (m *mirror) storeWhatFits(ctx context.Context, tx Tx, rows []*pipeline.Change[bson.Raw]) ([]*pipeline.Change[bson.Raw], error) {
	switch fitted, err := unlessTaken(ctx, tx, func() error { return m.store(ctx, tx, rows) }); {
	case fitted || err != nil:
		return nil, err
	case len(rows) == 1:
		return rows, nil
	}
	first, err := m.storeWhatFits(ctx, tx, rows[:len(rows)/2])
	if err != nil {
		return nil, err
	}
	second, err := m.storeWhatFits(ctx, tx, rows[len(rows)/2:])
	return slices.Concat(first, second), err
}

// store writes rows in one statement. The parameters are built in Postgres's binary form, so that each
// document's JSON is written once, straight from its BSON.
func (m *mirror) store(ctx context.Context, tx Tx, rows []*pipeline.Change[bson.Raw]) error {
	ids, docs, gone := newArray(pgtype.TextOID), newArray(pgtype.JSONBOID), newArray(pgtype.TextOID)
	defer ids.free()
	defer docs.free()
	defer gone.free()
	var replaced int
	for _, change := range rows {
		if change.Op == pipeline.OpDelete {
			gone.addText(change.Key)
			continue
		}
		n, err := docs.addJSONB(*stateAfter(change), bsonjson.Plain)
		if err != nil {
			return unwritable(change.Key, err)
		}
		replaced += n
		ids.addText(change.Key)
	}
	if ids.length+gone.length == 0 {
		return nil
	}
	_, err := tx.conn().PgConn().ExecParams(ctx, m.sql,
		[][]byte{ids.bytes(), docs.bytes(), gone.bytes()},
		[]uint32{pgtype.TextArrayOID, pgtype.JSONBArrayOID, pgtype.TextArrayOID},
		[]int16{pgx.BinaryFormatCode}, nil).Close()
	if err != nil {
		return fmt.Errorf("write the table %s: %w", m.table, err)
	}
	m.replaced.Add(int64(replaced))
	return nil
}

// lastPerKey returns the change that decides each row, in order, since one upsert cannot touch a key
// twice. An update whose document was gone when it was looked up decides nothing: its delete follows.
func lastPerKey(changes []pipeline.Change[bson.Raw]) []*pipeline.Change[bson.Raw] {
	seen := make(map[string]struct{}, len(changes))
	last := make([]*pipeline.Change[bson.Raw], 0, len(changes))
	for i := len(changes) - 1; i >= 0; i-- {
		change := &changes[i]
		if _, ok := seen[change.Key]; !ok && (change.Op == pipeline.OpDelete || stateAfter(change) != nil) {
			seen[change.Key] = struct{}{}
			last = append(last, change)
		}
	}
	slices.Reverse(last)
	return last
}

func stateAfter(change *pipeline.Change[bson.Raw]) *bson.Raw {
	if change.Op == pipeline.OpMoved {
		return change.Survivor
	}
	return change.Document
}

func unwritable(key string, err error) error {
	return &recovery.Fault{Cause: recovery.BadEvent, Err: fmt.Errorf("write %s as JSON: %w", key, err)}
}
