package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const postRequest = `
insert into tidemark.requests (stream, request) select name, $2::json from tidemark.streams where name = $1
on conflict (stream) do update set request = excluded.request`

// Post stores a request to the stream's holder in place of the last one.
func Post(ctx context.Context, pool *pgxpool.Pool, stream string, request json.RawMessage) error {
	conn, err := wire.Acquire(ctx, pool)
	if err != nil {
		return err
	}
	defer conn.Release()
	tag, err := conn.Exec(ctx, postRequest, wire.Unprepared, stream, string(request))
	if err == nil && tag.RowsAffected() == 0 {
		err = errors.New("it has never run")
	}
	if err != nil {
		return wire.WithRemedy(fmt.Errorf("post a request to the stream %s: %w", stream, err))
	}
	return nil
}

// Posted returns the last request, or nil. It works before the schema exists.
func Posted(ctx context.Context, pool *pgxpool.Pool, stream string) (json.RawMessage, error) {
	conn, err := wire.Acquire(ctx, pool)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	var request []byte
	err = conn.QueryRow(ctx, `select request::text from tidemark.requests where stream = $1`, wire.Unprepared, stream).Scan(&request)
	if wire.Code(err) == wire.CodeNoTable || errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return request, wire.WithRemedy(err)
}
