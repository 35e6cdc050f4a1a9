package ledger

import (
	"context"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file stores the numbers of a pipeline.LogKeeper in tidemark.log_numbers.

const (
	// loadNumbers looks each key up in the index, also while the table's statistics still say that it is empty.
	loadNumbers = `
select n - 1, number from unnest($3) with ordinality keys (k, n),
lateral (select number from tidemark.log_numbers where stream = $1 and name = $2 and key = k limit 1) stored`
	storeNumbers = `
insert into tidemark.log_numbers (stream, name, key, number) select $1, $2, unnest($3), unnest($4)
on conflict (stream, name, key) do update set number = excluded.number`
	resetLog = `
with unparked as (delete from tidemark.parked where stream = $1 and target = $2)
delete from tidemark.log_numbers where stream = $1 and name = $2`
)

func newKeyArray(keys int) *wire.Array {
	return wire.NewArray(pgtype.UUIDArrayOID, pgtype.UUIDOID, keys*(wire.LengthBytes+len(pipeline.LogKey{})))
}

// LoadNumbers is that of pipeline.LogKeeper.
func (tx *Tx) LoadNumbers(ctx context.Context, group string, keys []pipeline.LogKey) (map[pipeline.LogKey]int64, error) {
	array := newKeyArray(len(keys))
	for i := range keys {
		array.AddBytes(keys[i][:])
	}
	rows, err := tx.query(ctx, "read tidemark.log_numbers", loadNumbers, wire.Text(group), array.Param())
	numbers := make(map[pipeline.LogKey]int64, len(rows))
	for _, row := range rows {
		numbers[keys[wire.Int(row[0])]] = wire.Int(row[1])
	}
	return numbers, err
}

// StoreNumbers is that of pipeline.LogKeeper.
func (tx *Tx) StoreNumbers(ctx context.Context, group string, numbers map[pipeline.LogKey]int64) error {
	keys, values := newKeyArray(len(numbers)), wire.NewBigintArray()
	for key, number := range numbers {
		keys.AddBytes(key[:])
		values.AddBigint(number)
	}
	return tx.exec(ctx, "write tidemark.log_numbers", storeNumbers, wire.Text(group), keys.Param(), values.Param())
}

// ResetLog is that of pipeline.LogKeeper.
func (tx *Tx) ResetLog(ctx context.Context, target string) error {
	return tx.exec(ctx, "begin the copy of an event log", resetLog, wire.Text(target))
}
