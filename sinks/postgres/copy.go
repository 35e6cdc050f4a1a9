package postgres

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// minCopyRows is where COPY's speed pays for its savepoint and its round trips.
	minCopyRows = 200

	copyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00" // signature, flags, no extension
	copyTrailer = "\xff\xff"
	copyColumns = 2
)

// copyNew writes a span of nothing but inserts with COPY, which takes Postgres about half as long as
// an upsert. It reports false, with nothing written, if the span is another kind or a row is in the way.
func (m *mirror) copyNew(ctx context.Context, tx Tx, changes []pipeline.Change[bson.Raw]) (bool, error) {
	other := func(c pipeline.Change[bson.Raw]) bool { return c.Op != pipeline.OpInsert || c.Document == nil }
	if len(changes) < minCopyRows || !m.traits.Load().copyable || slices.ContainsFunc(changes, other) {
		return false, nil
	}
	rows := newBuffer() // a row's fields are spelt as an array's elements are
	defer rows.free()
	rows.data = append(rows.data, copyHeader...)
	var replaced int
	for i := range changes {
		rows.data = binary.BigEndian.AppendUint16(rows.data, copyColumns)
		rows.addText(changes[i].Key)
		n, err := rows.addJSONB(*changes[i].Document, bsonjson.Plain)
		if err != nil {
			return false, unwritable(changes[i].Key, err)
		}
		replaced += n
	}
	rows.data = append(rows.data, copyTrailer...)

	fitted, err := unlessTaken(ctx, tx, func() error {
		sql := fmt.Sprintf("copy %s (id, doc) from stdin (format binary)", m.table)
		_, err := tx.conn().PgConn().CopyFrom(ctx, bytes.NewReader(rows.data), sql)
		return err
	})
	if err != nil {
		return false, fmt.Errorf("write the table %s: %w", m.table, err)
	}
	if fitted {
		m.replaced.Add(int64(replaced))
	}
	return fitted, nil
}

// unlessTaken runs write, and undoes it and reports false if a unique key refuses one of its rows.
func unlessTaken(ctx context.Context, tx Tx, write func() error) (bool, error) {
	if _, err := tx.Exec(ctx, "savepoint rows"); err != nil {
		return false, err
	}
	err, end := write(), "release rows"
	code, _ := sqlState(err)
	taken := code == codeNotUnique || code == codeExcluded
	if taken {
		end = "rollback to rows; " + end
	} else if err != nil {
		return false, err
	}
	_, err = tx.Exec(ctx, end)
	return !taken, err
}
