package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// readRecord is one statement, so that it sees the lease, the lanes and the gaps at the same moment. Older gaps stay in
// their table.
const readRecord = `
select case when expires_at > clock_timestamp() then owner else '' end, report::text,
       (select coalesce(json_agg(state order by lane), '[]')::text from tidemark.lanes where stream = name and state is not null),
       (select coalesce(json_agg(gap order by id), '[]')::text
        from (select id, gap from tidemark.gaps where stream = name order by id desc limit %d) recent),
       %s
from tidemark.streams where name = $1`

// Read returns what is committed for a stream. It works with any version of the schema, and with none.
func Read(ctx context.Context, pool *pgxpool.Pool, stream string) (pipeline.Record, error) {
	conn, err := wire.Acquire(ctx, pool)
	if err != nil {
		return pipeline.Record{}, err
	}
	defer conn.Release()
	version, err := Version(ctx, conn)
	if err != nil || version == 0 {
		return pipeline.Record{}, wire.WithRemedy(err)
	}
	parked := "(select count(*) from tidemark.parked where stream = name)"
	if version < TargetsVersion {
		parked = "0"
	}
	query := fmt.Sprintf(readRecord, limits.MaxGaps, parked)
	var record pipeline.Record
	var report, lanes, gaps []byte
	err = conn.QueryRow(ctx, query, wire.Unprepared, stream).Scan(&record.Owner, &report, &lanes, &gaps, &record.Parked)
	if errors.Is(err, pgx.ErrNoRows) {
		return pipeline.Record{}, nil
	}
	if err != nil {
		return pipeline.Record{}, wire.WithRemedy(err)
	}
	record.Report = report
	if err := json.Unmarshal(gaps, &record.Gaps); err != nil {
		return pipeline.Record{}, fmt.Errorf("%w: gaps: %w", checkpoint.ErrFormat, err)
	}
	return record, json.Unmarshal(lanes, &record.Ledger)
}
