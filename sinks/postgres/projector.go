package postgres

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/staging"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Projector turns a collection's changes into writes. Make one with Project, ProjectBatch, Fold, Mirror or MirrorMany.
// The package views makes one that keeps a table equal to a query.
type Projector struct {
	need pipeline.Need
	// One of these three is set.
	one     func(context.Context, Tx, *pipeline.Event) error
	batch   func(context.Context, Tx, []*pipeline.Event) error
	mirrors bool
	// isHistory says that the sink has derived the projector from a Mirror, to fill the history in its mapping.
	isHistory bool
	// many takes the place of the need's Collection in a MirrorMany.
	many *Collections

	into    table.Name
	mapping *mapping.Spec
	named   bool
	reset   func(context.Context, Tx) error
	tables  *staging.Definition
	fold    *foldSpec
	// view is set for a view, and then nothing else is.
	view *viewplan.Spec
}

// ProjectorOption configures a projector.
type ProjectorOption func(*Projector)

// NeedsImages gives the projector each change's exact Document and Before. The collection must keep them
// (changeStreamPreAndPostImages). A change without them halts the stream.
func NeedsImages() ProjectorOption { return func(p *Projector) { p.need.Images = true } }

// Named names the projector's target. Projectors with the same name form one target, whatever their collections: they
// are copied, rebuilt and parked together, and Version, OnReset or NoCopy on one of them applies to all. Without a name,
// a collection's projectors form the target "projector(COLLECTION)". A Mirror's target is always its table. A new name
// is a new target, which gets every document again.
func Named(name string) ProjectorOption {
	return func(p *Projector) { p.need.Target, p.named = name, true }
}

// Version numbers the way in which the target is filled. Raise it when the projector would produce something else from
// the same documents. The target must then be rebuilt, and a process with a lower version stops writing.
func Version(version int) ProjectorOption { return func(p *Projector) { p.need.Version = version } }

// OnReset lets the target be rebuilt: f empties it, and the projectors then get every document again as an OpCopy. f is
// called before every copy, including the first, in the transaction that begins the copy. If several of a target's
// projectors have one, each is called, in the order given to New. A target needs OnReset or Tables to be rebuilt. With
// both, f is called on the new tables.
func OnReset(f func(context.Context, Tx) error) ProjectorOption {
	return func(p *Projector) { p.reset = f }
}

// NoCopy gives the target only changes, and never the documents that existed before it, which suits an outbox. A run
// that omits such a target records a gap for it.
func NoCopy() ProjectorOption { return func(p *Projector) { p.need.NoCopy = true } }

// Mapped gives a Mirror its columns, child tables, filter and masks. Sink.Prepare refuses a Spec that is not valid.
func Mapped(spec mapping.Spec) ProjectorOption { return func(p *Projector) { p.mapping = &spec } }

// Mirror returns a projector that keeps one row for each document of the collection. Unless it is Mapped, the table has
// the columns id text primary key, which is the change's Key, and doc jsonb. The table is pgx.Identifier{"orders"} or
// pgx.Identifier{"shop", "orders"}, and the target is then "orders" or "shop.orders".
//
// The table is created if it does not exist. A table that exists is used as it is, with its own indexes, triggers and
// other columns, provided that it has a unique key on id and that the mapped columns can hold their values.
func Mirror(collection string, into pgx.Identifier, options ...ProjectorOption) Projector {
	return configure(Projector{need: pipeline.Need{Collection: collection, Documents: true}, mirrors: true, into: table.Name(into)}, options)
}

// Project returns a projector that calls f for each change to the collection, with its documents decoded as T. The
// documents that exist come first, as a copy in the order of their _ids and not in the order in which they were written.
// Changes then come in order, though with several lanes only each document's do. For a log of events, add [EventLog].
// When the source watches a cluster, collection is DATABASE.COLLECTION.
//
// Do all the work through tx. That commits only once, but after a rollback f is called again with the same change, and
// with several lanes f is called concurrently. If f returns an error or panics, the span is rolled back and retried for
// ever. The change is a bad event if Postgres rejects the data (SQLSTATE classes 22, 23 and 54), if a trigger or a policy
// refuses its row, if a document does not decode as T, or if f's error is marked by pipeline.Permanent. The stream then
// either halts and names the change, or parks it together with the later changes to its document.
func Project[T any](collection string, f func(context.Context, Tx, pipeline.Change[T]) error, options ...ProjectorOption) Projector {
	return configure(Projector{
		need: pipeline.Need{Collection: collection},
		one: func(ctx context.Context, tx Tx, event *pipeline.Event) error {
			change, err := decoding.Decoder[T]{}.Change(event)
			if err != nil {
				return err
			}
			if err := f(ctx, tx, change); err != nil {
				return fmt.Errorf("project %s: %w", event, err)
			}
			return nil
		},
	}, options)
}

// ProjectBatch is like Project, but calls f once with all of a span's changes to the collection, in
// order, so that it can write them in one statement. A document may change several times in a batch.
// Where bad events are parked, or after a statement has timed out, a span may come in several batches.
func ProjectBatch[T any](collection string, f func(context.Context, Tx, []pipeline.Change[T]) error, options ...ProjectorOption) Projector {
	return configure(Projector{
		need: pipeline.Need{Collection: collection},
		batch: func(ctx context.Context, tx Tx, events []*pipeline.Event) error {
			changes, shared := make([]pipeline.Change[T], len(events)), decoding.Decoder[T]{}
			for i, event := range events {
				var err error
				changes[i], err = shared.Change(event)
				if err != nil {
					return err
				}
			}
			if err := f(ctx, tx, changes); err != nil {
				return fmt.Errorf("project %s: %w", events[0].Namespace, err)
			}
			return nil
		},
	}, options)
}

// ViewProjector is for the package views, which alone can make its argument. Call views.New instead.
func ViewProjector(view viewplan.Spec) Projector { return Projector{view: &view} }

func configure(p Projector, options []ProjectorOption) Projector {
	for _, option := range options {
		option(&p)
	}
	return p
}

// Tx is the transaction in which a span's checkpoint will commit. Its methods are those of pgx.Tx,
// and it fits the interface that sqlc generates. It has no Commit or Rollback: return nil or an
// error. It is not for concurrent use, and panics if it is used after the span's projectors return.
type Tx struct{ scope *txScope }

// txScope ends with the call on the attempt, so that a Tx that a projector has kept stops working.
type txScope struct {
	session   *wire.Session
	conn      *pgx.Conn
	heartbeat *heartbeat.Counter
	ended     atomic.Bool
	// newTables is set while the projectors fill a target's new tables, and is the comment for their statements.
	newTables string
}

// startRequest records a request. It panics once the scope has ended, because the connection goes on to serve other transactions.
func (tx Tx) startRequest() *heartbeat.Counter {
	if tx.scope == nil {
		panic("a zero postgres.Tx has no transaction; in a test, use integration.Apply, or let the projector take an interface " +
			"(docs/testing.md#without-a-server)")
	}
	if tx.scope.ended.Load() {
		panic("postgres.Tx was used outside the projector that it was passed to")
	}
	return tx.scope.heartbeat.RequestSent()
}

// Exec runs a statement.
func (tx Tx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	defer tx.startRequest().RequestAnswered()
	return tx.scope.conn.Exec(ctx, tx.statement(sql), args...)
}

// Query runs a query. Close its rows before the next statement.
func (tx Tx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	defer tx.startRequest().RequestAnswered()
	rows, err := tx.scope.conn.Query(ctx, tx.statement(sql), args...)
	return countedRows{rows, tx.scope.heartbeat}, err
}

// QueryRow runs a query for one row.
func (tx Tx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	defer tx.startRequest().RequestAnswered()
	return countedRow{tx.scope.conn.QueryRow(ctx, tx.statement(sql), args...), tx.scope.heartbeat}
}

// SendBatch sends many statements in one round trip. Close its results before the next statement.
func (tx Tx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	for _, query := range batch.QueuedQueries {
		query.SQL = tx.statement(query.SQL)
	}
	defer tx.startRequest().RequestAnswered()
	return countedBatch{tx.scope.conn.SendBatch(ctx, batch), tx.scope.heartbeat}
}

// CopyFrom inserts rows with COPY.
func (tx Tx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	defer tx.startRequest().RequestAnswered()
	return tx.scope.conn.CopyFrom(ctx, table, columns, countedSource{rows, tx.scope.heartbeat})
}
