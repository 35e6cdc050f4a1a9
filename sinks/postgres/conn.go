package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// unprepared sends a statement in one round trip and leaves nothing in the session, so that the
	// ledger works through a pooler whatever the pool's own mode is.
	unprepared = pgx.QueryExecModeExec

	prepareTimeout  = 30 * time.Second
	rollbackTimeout = 2 * time.Second // after it the connection is closed, which rolls back too
	leastPatience   = 10 * time.Second
)

func acquire(ctx context.Context, pool *pgxpool.Pool) (*pgxpool.Conn, error) {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return nil, connectFault(err)
	}
	return conn, nil
}

// patience bounds the wait for a claim or a commit, whose reply may be lost on a connection that
// stays open. It doubles whenever it runs out, because a commit may also be slow for good reason
// (deferred triggers, a synchronous replica) and must then get through in the end.
type patience struct{ doublings atomic.Int32 }

func (p *patience) do(ctx context.Context, roundTrip func(context.Context) error) error {
	doublings := p.doublings.Load()
	limit := leastPatience << doublings
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := roundTrip(bounded)
	if err != nil && ctx.Err() == nil && errors.Is(bounded.Err(), context.DeadlineExceeded) {
		p.doublings.CompareAndSwap(doublings, doublings+1)
		return fmt.Errorf("no reply from Postgres in %s: %w", limit, err)
	}
	return err
}
