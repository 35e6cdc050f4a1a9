package ledger

import (
	"context"
	"strings"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A forgotten stream keeps its row in tidemark.streams, so that its epoch never starts over. It has no lanes, which every
// other stream has from its first lease on. Its reservation stays too, but is no longer in force: it tells a later stream
// that the tables' rows are not the user's.

const (
	eventLogsVersion = 3
	viewsVersion     = 5

	// lockOwnLanes returns a row for each lane that still has the holder's stamp. A successor's fence ends the transaction.
	lockOwnLanes = `select from tidemark.lanes where stream = $1 and epoch = $2 for update`
)

// removals lists what is deleted with a stream, and the first version of the schema that has it.
var removals = []struct {
	version int
	sql     string
}{
	{1, `delete from tidemark.gaps where stream = $1`},
	{TargetsVersion, `delete from tidemark.requests where stream = $1`},
	{TargetsVersion, `delete from tidemark.met where walk in (select number from tidemark.walks where stream = $1)`},
	{TargetsVersion, `delete from tidemark.walks where stream = $1`},
	{TargetsVersion, `delete from tidemark.parked where stream = $1`},
	{eventLogsVersion, `delete from tidemark.log_numbers where stream = $1`},
	{waitingVersion, `delete from tidemark.waiting where stream = $1`},
	{1, `delete from tidemark.lanes where stream = $1`},
}

// Remove deletes the stream's ledger in one transaction. If the schema has views, it calls stopViews as that
// transaction's last work. It does not upgrade the schema.
func (l *Lease) Remove(ctx context.Context, stopViews func(*wire.Session) error) error {
	return readSchema(ctx, l.pool, 1, func(s *wire.Session, version int) error {
		s.RunWithNext(beginTransaction)
		err := s.Finish(l.remove(ctx, s, version, stopViews))
		if err == nil {
			return s.Exec(ctx, wire.SQL("commit"))
		}
		if s.Usable() && s.InTransaction() {
			_, _ = s.RoundTrip(ctx, wire.SQL("rollback")) // if this fails, the pool closes the connection
		}
		return err
	})
}

func (l *Lease) remove(ctx context.Context, s *wire.Session, version int, stopViews func(*wire.Session) error) error {
	stream := wire.Text(l.bid.Stream)
	own, err := s.Query(ctx, lockOwnLanes, stream, wire.Bigint(int64(l.epoch)))
	if err != nil {
		return err
	}
	if len(own) == 0 {
		return dedup.ErrDeposed
	}
	var deletes []wire.Statement
	for _, removal := range removals {
		if version >= removal.version {
			deletes = append(deletes, wire.WithoutTimeout(wire.SQL(removal.sql, stream))...)
		}
	}
	if err := s.Exec(ctx, deletes...); err != nil || version < viewsVersion {
		return err
	}
	return stopViews(s)
}

// StreamsUnder returns the streams whose names begin with the name and a slash. It works before the schema exists.
func StreamsUnder(ctx context.Context, pool *wire.Pool, name string) (names []string, err error) {
	list := wire.SQL(`select name from tidemark.streams where starts_with(name, $1 || '/')`, wire.Text(name))
	err = readSchema(ctx, pool, 1, func(s *wire.Session, _ int) error {
		return s.Exec(ctx, list.Each(func(row wire.Row) { names = append(names, string(row[0])) }))
	})
	return names, err
}

// AdviseForget returns the words that tell an operator how to remove the ledgers of other streams in this database.
func AdviseForget(at pipeline.Location, streams ...string) string {
	commands := make([]string, len(streams))
	for i, stream := range streams {
		commands[i] = "`tidemark forget --stream " + shell.Quote(stream) + " " + at.Flags + "`"
	}
	advice := "remove its checkpoint, gaps and parked events with " + strings.Join(commands, " and ")
	if at.Note != "" {
		advice += ". " + at.Note
	}
	return advice
}
