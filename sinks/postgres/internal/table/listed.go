package table

import (
	"context"
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A stream delivers changes again after its checkpoint is set back or deleted, and so may a stream with another name. So a
// history records how far in its source it has listed changes. Each lane has its own row of tidemark.tables for that, which
// belongs to the history and not to the stream.

const (
	listedFormat = 1

	// listedPrefix is SQL for the start of the names of those rows, for the history in $1.
	listedPrefix = `('listed in ' || ` + parentName + ` || ' from ')`
	readListed   = `select mapped from tidemark.tables where starts_with(name, (select ` + listedPrefix + ` || $2))`
	storeListed  = `insert into tidemark.tables (name, mapped) values (` + listedPrefix + ` || $2, $3::json)
on conflict (name) do update set mapped = excluded.mapped`
	forgetListed = `delete from tidemark.tables where starts_with(name, (select ` + listedPrefix + `)) and not exists (select from %s)`
)

// Listed says how far one lane has filled a history.
type Listed struct {
	Format int `json:"format"`
	// Lane is the lane's number, and Of the number of lanes that the stream had.
	Lane int `json:"lane"`
	Of   int `json:"of"`
	// Position is that of the last change, without its generation. Time is the latest cluster time of any change.
	Position checkpoint.Position `json:"position"`
	Time     checkpoint.Time     `json:"time"`
}

// ReadListed returns how far each lane has filled the history from a source.
func (m *Mirror) ReadListed(ctx context.Context, s *wire.Session, source string) ([]Listed, error) {
	rows, err := s.Query(ctx, readListed, wire.Text(m.Name().String()), wire.Text(source+", lane "))
	if err != nil {
		return nil, wire.InternalFault("read how far a history is filled", err)
	}
	all := make([]Listed, len(rows))
	for i, row := range rows {
		if err := ledger.Decode(row[0], &all[i], listedFormat, fmt.Sprintf("the position of %s in tidemark.tables", m.Name())); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// StoreListed records how far a lane has filled the history from a source.
func (m *Mirror) StoreListed(ctx context.Context, s *wire.Session, source string, listed Listed) error {
	listed.Format = listedFormat
	name := fmt.Sprintf("%s, lane %d of %d", source, listed.Lane, listed.Of)
	err := s.Exec(ctx, m.Relations[0].statement(storeListed, wire.Text(name), wire.Text(ledger.Encode(listed))))
	return wire.InternalFault("record how far a history is filled", err)
}

// forgetListedIfEmpty lets a history that was truncated or dropped list its source's changes again.
func (m *Mirror) forgetListedIfEmpty(ctx context.Context, s *wire.Session) error {
	return s.Exec(ctx, m.Relations[0].statement(fmt.Sprintf(forgetListed, m.Name())))
}
