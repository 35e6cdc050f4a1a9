package index

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Build returns when the table has its indexes, except those whose table or columns do not exist. It waits for a build
// that another session has begun. A fault with the cause SinkRefused needs an operator, and any other error may pass.
// An index that is refused does not keep the others from being built.
func (t Table) Build(ctx context.Context, pool *wire.Pool, log *slog.Logger) error {
	b := builder{table: t, pool: pool, log: log.With("table", t.Name.Sanitize())}
	p, err := b.planWhenIdle(ctx)
	if err != nil {
		return err
	}
	if err := p.refusal(); err != nil || len(p.steps()) == 0 {
		return err
	}
	endBuild, err := pool.BeginBuild(ctx)
	if err != nil {
		return err
	}
	defer endBuild()
	// One connection runs a statement and the other watches it. They are the builder's own, so that no lane waits for them.
	b.pool, err = pool.Reserved(2)
	if err != nil {
		return err
	}
	defer b.pool.Close()
	if err := b.runAll(ctx, p.drops); err != nil {
		return fmt.Errorf("drop an invalid index of %s: %w", t.Name.Sanitize(), err)
	}
	var refusals []error
	for _, next := range p.builds {
		err := b.build(ctx, next)
		if isRefusal(err) {
			refusals = append(refusals, err)
			err = b.dropInvalid(ctx)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(refusals...)
}

func isRefusal(err error) bool {
	fault, ok := errors.AsType[*recovery.Fault](err)
	return ok && fault.Cause == recovery.SinkRefused
}

type builder struct {
	table Table
	pool  *wire.Pool
	log   *slog.Logger
}

// planWhenIdle returns a plan that was made while no other session was building an index on the table. That session's
// index is invalid until it is done, and a second build would deadlock with it.
func (b *builder) planWhenIdle(ctx context.Context) (*plan, error) {
	var logged string
	for retry := sleep.NewBackOff(); ; {
		var p *plan
		var before, after activity
		err := wire.Use(ctx, b.pool, func(s *wire.Session) (err error) {
			if err := s.Exec(ctx, before.read(b.table)); err != nil {
				return err
			}
			p, err = b.table.plan(ctx, s)
			if err != nil || len(p.steps()) == 0 {
				return err
			}
			return s.Exec(ctx, after.read(b.table))
		})
		if err != nil || len(p.steps()) == 0 || (before.holders == "" && after.holders == "") {
			return p, err
		}
		if after.holders != "" && after.holders != logged {
			logged = after.holders
			b.log.Info("an index waits for another build, or for a vacuum of its table", "backends", after.holders)
		}
		if err := sleep.For(ctx, retry.NextBackOff()); err != nil {
			return nil, err
		}
	}
}

func (b *builder) build(ctx context.Context, next build) error {
	columns, began := next.index.columnList(), time.Now()
	b.log.Info("building an index", "columns", columns)
	err := b.runAll(ctx, next.steps)
	if err == nil {
		b.log.Info("built an index", "columns", columns, "took", time.Since(began).Round(time.Millisecond))
		return nil
	}
	err = fmt.Errorf("build the index on %s (%s): %w", b.table.Name.Sanitize(), columns, err)
	switch code := wire.Code(err); {
	case wire.Class(err) == wire.ClassLimit:
		return wire.Refused(err, "A value is too long for an index. Shorten it in its document, or remove the index from indexes")
	case wire.LacksSpace(err):
		return wire.Refused(err, "Give Postgres more disk space or memory, raise the user's temp_file_limit, or remove the index from indexes")
	case code == wire.CodeNoPrivilege, wire.BlameOf(err) == wire.BlameTrigger: // an event trigger may forbid the user to create indexes
		return wire.Refused(err, "Have the table's owner or an administrator run, outside a transaction: "+joinSQL(next.steps))
	case code == wire.CodeUndefinedObject, code == wire.CodeNoFunction, code == wire.CodeUnsupported:
		return wire.Refused(err, "Postgres cannot index a column of that type in this way. Remove the index from indexes, and create one of your own")
	case errors.Is(err, errTimeoutBehindPooler):
		return wire.Refused(err, "Raise the user's timeouts, or run this without them, outside a transaction: "+b.remainingSQL(ctx, next))
	}
	return err
}

// remainingSQL returns the statements that are needed after a build has failed. They begin by dropping what it has left.
func (b *builder) remainingSQL(ctx context.Context, failed build) string {
	only := Table{Name: b.table.Name, Indexes: []Index{failed.index}}
	steps := failed.steps
	_ = wire.Use(ctx, b.pool, func(s *wire.Session) error { // if the catalog cannot be read, the first plan is the best advice
		p, err := only.plan(ctx, s)
		if err == nil {
			steps = p.steps()
		}
		return err
	})
	return joinSQL(steps)
}

// dropInvalid drops the index that a failed build has left, which would otherwise slow down or reject writes.
func (b *builder) dropInvalid(ctx context.Context) error {
	p, err := b.planWhenIdle(ctx)
	if err == nil {
		err = b.runAll(ctx, p.drops)
	}
	if errors.Is(err, errTimeoutBehindPooler) {
		return nil // the refusal's remedy drops it
	}
	return err
}

func (b *builder) runAll(ctx context.Context, steps []step) error {
	for _, s := range steps {
		if err := b.run(ctx, s); err != nil {
			return err
		}
	}
	return nil
}
