package ledger

import (
	"context"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A heap's fill count says how often a stream has put rows into it while it was empty. The package damage explains what
// it is for. Each count is a row of tidemark.tables.

const (
	// FillPrefix and the heap's qualified name make up the name of that row.
	FillPrefix = "fills of "

	readFills = `select substr(name, length('` + FillPrefix + `') + 1), incarnation from tidemark.tables
where name = any(array(select '` + FillPrefix + `' || unnest($1)))`

	// The ORDER BY keeps two lanes from deadlocking.
	countFills = `
insert into tidemark.tables as t (name, incarnation)
select '` + FillPrefix + `' || heap, '1' from unnest($1, $2) heaps (heap, relid) where pg_relation_size(relid::oid) > 0 order by 1
on conflict (name) do update set incarnation = (t.incarnation::bigint + 1)::text
returning substr(name, length('` + FillPrefix + `') + 1)`
)

// FillCounts holds fill counts by the heap's name. A heap that has never been counted has 0.
type FillCounts map[string]int64

// ReadFillCounts returns the counts of the named heaps.
func ReadFillCounts(ctx context.Context, s *wire.Session, heaps []string) (FillCounts, error) {
	rows, err := s.Query(ctx, readFills, wire.Texts(heaps))
	counts := FillCounts{}
	for _, row := range rows {
		counts[string(row[0])] = wire.Int(row[1])
	}
	return counts, err
}

// CountFills returns a statement that raises the count of each of the heaps that is not empty, and returns their names.
func CountFills(names []string, oids []int64) wire.Statement {
	return wire.SQL(countFills, wire.Texts(names), wire.Bigints(oids))
}
