package ledger

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const postRequest = `
insert into tidemark.requests (stream, request) select name, $2::json from tidemark.streams where name = $1
on conflict (stream) do update set request = excluded.request`

// Post stores a request to the stream's holder in place of the last one.
func Post(ctx context.Context, pool *pgxpool.Pool, stream string, request json.RawMessage) error {
	return wire.Use(ctx, pool, func(s *wire.Session) error {
		tag, err := s.Conn.Exec(ctx, postRequest, wire.Unprepared, stream, string(request))
		if err == nil && tag.RowsAffected() == 0 {
			err = errors.New("it has never run")
		}
		return wire.Wrap("post a request to the stream "+stream, err)
	})
}

// Posted returns the last request, or nil. It works before the schema exists.
func Posted(ctx context.Context, pool *pgxpool.Pool, stream string) (request json.RawMessage, err error) {
	read := wire.SQL(`select request::text from tidemark.requests where stream = $1`, wire.Text(stream))
	err = wire.Use(ctx, pool, func(s *wire.Session) error {
		return s.Exec(ctx, read.Each(func(row wire.Row) { request = row[0] }))
	})
	if wire.Code(err) == wire.CodeNoTable {
		return nil, nil
	}
	return request, err
}
