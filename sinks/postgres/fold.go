package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/fold"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/foldstate"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/staging"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
)

// Fold returns a projector that keeps a row for each aggregate of an event log, and needs the option EventLog. The row
// has the key as id text, the last event's sequence bigint, and state jsonb: what f has made of the zero S and each of
// the aggregate's events in turn, decoded as E. A span reads and writes each of its aggregates' rows once.
//
// f must be pure, but it may change the state that it is given. It always gets the state as encoding/json would read it
// back, so a field that JSON omits is zero in every call. If f returns an error or panics, or JSON cannot hold its
// result, the event is a bad event, and the row stays as it was before that event.
//
// The table is pgx.Identifier{"balances"} or pgx.Identifier{"bank", "balances"}, and the target is then "balances" or
// "bank.balances" unless it is Named. The table is created and rebuilt as Tables describes, and that option can add
// indexes to it. Raise the Version when f or S changes. pipeline.Verify replays the log and compares each row.
func Fold[S, E any](collection string, into pgx.Identifier, f func(S, E) (S, error), options ...ProjectorOption) Projector {
	p := configure(Projector{need: pipeline.Need{Collection: collection, Target: strings.Join(into, ".")}, named: true}, options)
	function, err := foldstate.New(f)
	p.fold = &foldSpec{table: fold.Table{Name: slices.Clone(into), Target: p.need.Target, Function: function}}
	p.fold.invalid = errors.Join(err, table.Name(into).Validate())
	if p.fold.invalid != nil {
		return p
	}
	tables := &staging.Definition{SQL: fold.CreateTable(into[len(into)-1]), Schema: strings.Join(into[:len(into)-1], "")}
	if p.tables != nil {
		tables.SQL += ";\n" + p.tables.SQL
	}
	p.tables, p.batch = tables, p.fold.apply
	return p
}

// foldSpec is what makes a Projector a Fold.
type foldSpec struct {
	table   fold.Table
	invalid error
}

func (f *foldSpec) apply(ctx context.Context, tx Tx, events []*pipeline.Event) error {
	t, session := f.table, tx.scope.session
	t.Name = tx.table(t.Name)
	return session.Finish(t.Apply(ctx, session, events))
}

// addFold makes a projector's Fold, if it is one, that of its target.
func (o *targetOptions) addFold(p Projector) error {
	switch {
	case p.fold == nil:
		o.hasOthers = true
		return nil
	case p.fold.invalid != nil:
		return fmt.Errorf("its Fold is not valid: %w", p.fold.invalid)
	case p.need.EventLog == nil:
		return errors.New("a Fold needs the option EventLog, which names the key and the sequence of its events")
	case o.fold != nil:
		return errors.New("it has two Folds; give each a table and a name of its own")
	}
	o.fold = p.fold
	return nil
}

// completeFold adds to a projector's need what follows if its target is a Fold. The rows already have each aggregate's
// last sequence, and can be compared with a replay. Neither holds for other projectors that share the target.
func (o *targetOptions) completeFold(need pipeline.Need) pipeline.Need {
	if o.fold != nil && !o.hasOthers {
		need.KeepsSequences, need.Verifiable = true, true
	}
	return need
}

// comparison is a walk that compares a target with the source, after its chunks have been applied.
type comparison interface {
	Met(ctx context.Context, changes []*pipeline.Event) error
	Sweep(ctx context.Context) (ended bool, err error)
}

// openReplay returns the walk that compares a Fold, or nil if the walk's target is something else.
func (c *call) openReplay(ctx context.Context, walk pipeline.Walk) (*fold.Replay, error) {
	t, err := c.sink.target(walk.Target)
	if err != nil || t.options().fold == nil {
		return nil, err
	}
	return t.options().fold.table.OpenReplay(ctx, c.ledger, walk)
}

// replayChunk reports whether the events are a chunk of a walk that compares a Fold, and if so replays them.
func (c *call) replayChunk(ctx context.Context, events []pipeline.Event) (replayed bool, err error) {
	if len(events) == 0 || events[0].Walk == nil || !events[0].Walk.Mode.Compares() {
		return false, nil
	}
	replay, err := c.openReplay(ctx, *events[0].Walk)
	if replay == nil || err != nil {
		return false, err
	}
	return true, replay.Chunk(ctx, events)
}

// openAnyComparison returns a walk that compares a Fold or a Mirror.
func (c *call) openAnyComparison(ctx context.Context, walk pipeline.Walk) (comparison, error) {
	if replay, err := c.openReplay(ctx, walk); replay != nil || err != nil {
		return replay, err
	}
	err := c.openComparison(ctx, walk)
	return c.comparison, err
}
