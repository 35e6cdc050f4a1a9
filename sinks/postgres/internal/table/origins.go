package table

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// listOrigins takes one step in the table's key for each origin, however many rows there are.
const listOrigins = `
with recursive found (origin) as (
    (select %[2]s from %[1]s order by 1 limit 1)
    union all select (select %[2]s from %[1]s t where t.%[2]s > found.origin order by 1 limit 1) from found where origin is not null
) select origin::text from found where origin is not null`

// Origins returns, in order, the origins that have a row in one of the tables, or a change that waits to be written.
func (m *Mirror) Origins(ctx context.Context, s *wire.Session) ([]string, error) {
	var origins []string
	for _, r := range m.Relations {
		rows, err := s.QueryByIndex(ctx, wire.SQL(fmt.Sprintf(listOrigins, r.Name, wire.Quote(r.ColumnNames[0]))))
		if err != nil {
			return nil, wire.InternalFault("list the origins in "+r.Name.String(), err)
		}
		origins = append(origins, rows.Strings()...)
	}
	waiting, err := ledger.WaitingOrigins(ctx, s, m.Target, m.Mapping.Fingerprint())
	origins = append(origins, waiting...)
	slices.Sort(origins)
	return slices.Compact(origins), err
}

// Covers reports whether a walk of these origins includes the row with this id.
func Covers(origins pipeline.OriginSet, id string) bool {
	origin, _, _ := strings.Cut(id, originEnd)
	return origins.IsZero() || origins.Has(unescapeOrigin.Replace(origin))
}

// DropReplaced removes from the ledger the changes that a repair of these origins replaces, as it begins. The repair writes
// all that is wanted, and such a change may be of a document, or of a whole collection, that is gone.
func (m *Mirror) DropReplaced(ctx context.Context, tx *ledger.Tx, origins pipeline.OriginSet) (err error) {
	if origins.IsZero() {
		err = tx.DropWaitingOf(ctx, m.Target)
	} else {
		err = tx.DropWaitingOfOrigins(ctx, m.Target, origins.List())
	}
	if err != nil || !m.HasOrigin() {
		return err
	}
	collections, err := tx.ParkedCollections(ctx, m.Target)
	if err != nil {
		return err
	}
	replaced := slices.DeleteFunc(collections, func(collection string) bool {
		origin := m.OriginOf(collection)
		return origin != "" && !origins.Has(origin)
	})
	return tx.DropParkedOf(ctx, m.Target, replaced)
}
