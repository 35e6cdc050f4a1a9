package ledger

import (
	"context"
	"encoding/json"
	"fmt"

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
func Read(ctx context.Context, pool *pgxpool.Pool, stream string) (record pipeline.Record, err error) {
	err = readSchema(ctx, pool, 1, func(s *wire.Session, version int) error {
		parked := "(select count(*) from tidemark.parked where stream = name)"
		if version < TargetsVersion {
			parked = "0"
		}
		rows, err := s.Query(ctx, fmt.Sprintf(readRecord, limits.MaxGaps, parked), wire.Text(stream))
		if len(rows) == 0 {
			return err
		}
		owner, report, lanes, gaps := rows[0][0], rows[0][1], rows[0][2], rows[0][3]
		if err := json.Unmarshal(gaps, &record.Gaps); err != nil {
			return fmt.Errorf("%w: gaps: %w", checkpoint.ErrFormat, err)
		}
		record.Owner, record.Report, record.Parked = string(owner), report, wire.Int(rows[0][4])
		return json.Unmarshal(lanes, &record.Ledger)
	})
	return record, err
}
