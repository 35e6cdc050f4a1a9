package staging

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// If readers lock two tables in opposite orders and never pause, no order of locking succeeds: by the time that the swap
// has one table, a reader has the other and waits for the first. New readers must be held back at both tables at once,
// while those who have begun must finish. A connection can wait for only one lock, so this file uses extra ones:
//
//  1. The swap takes a reader's lock on each relation that is in use.
//  2. An extra connection asks for the exclusive lock on each. It waits for the swap, and new readers queue behind it.
//  3. The swap asks for the exclusive locks. Postgres puts it first in each queue, because it has a lock there already.
//  4. A reader that has one table and queues for another now closes a cycle: the swap waits for the reader, the reader
//     for an extra connection, and that for the swap. Postgres's deadlock check resolves such a cycle without failing
//     anyone, by moving that reader to the front of its queue.
//
// That check runs once in each wait, after deadlock_timeout. So the swap shortens its own, and waits briefly and often.

const (
	// holdBackAfter is how many tries must have run out of time first.
	holdBackAfter = 3
	// shortDeadlockTimeout and heldBackLockWait are in milliseconds.
	shortDeadlockTimeout = 3
	heldBackLockWait     = 15

	maxExtraConnections = 8
	// extraConnectTimeout is well below the time for which the swap's transaction may be idle.
	extraConnectTimeout = 2 * time.Second
)

// holdBackReaders makes new readers queue until release is called, or for at most wait milliseconds. It returns no
// function if that is needless or impossible, and in the second case sets the remedy.
func (l *locker) holdBackReaders(ctx context.Context, s *wire.Session, wait int64) (release func(), err error) {
	inUse := slices.DeleteFunc(slices.Clone(l.locks), func(lock lock) bool { return !lock.inUse })
	if len(inUse) < 2 {
		return nil, nil
	}
	inUse = inUse[:min(len(inUse), maxExtraConnections)]
	if permitted, err := l.shortenDeadlockTimeout(ctx, s); !permitted {
		return nil, err
	}
	var reads []string
	for _, lock := range inUse {
		reads = append(reads, "select from only "+lock.name+" limit 0")
	}
	if rejection, err := s.Try(isRefusal, func() error { return run(ctx, s, reads...) }); rejection != nil || err != nil {
		return nil, err
	}
	conns, closeAll := connectExtra(ctx, l.pool, len(inUse))
	if conns == nil {
		l.remedy = fmt.Sprintf("pause them for a moment, or let the user open %d more connections", len(inUse))
		return nil, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	var waiting sync.WaitGroup
	for i, lock := range inUse {
		// This is one message, so the server frees the lock by itself even if the process freezes.
		commands := fmt.Sprintf("begin; set local statement_timeout = %d; %s; rollback", wait, lock.command)
		waiting.Go(func() { _, _ = conns[i].Exec(ctx, commands, pgx.QueryExecModeSimpleProtocol) }) // only its waiting matters
	}
	return func() {
		cancel()
		waiting.Wait()
		closeAll()
	}, nil
}

// shortenDeadlockTimeout does that for the swap's transaction, or sets the remedy if the user may not.
func (l *locker) shortenDeadlockTimeout(ctx context.Context, s *wire.Session) (permitted bool, err error) {
	rejection, err := s.Try(isRefusal, func() error {
		return run(ctx, s, fmt.Sprint("set local deadlock_timeout = ", shortDeadlockTimeout))
	})
	if rejection == nil {
		return err == nil, err
	}
	return false, s.Exec(ctx, wire.SQL(`select quote_ident(current_user)`).Each(func(row wire.Row) {
		l.remedy = fmt.Sprintf("pause them for a moment, or on Postgres 15 or later let the swap hold back new ones with "+
			"`grant set on parameter deadlock_timeout to %s`", row[0])
	}))
}

// connectExtra opens n connections beside those of the pool, which may have none to spare. It returns nil if it cannot.
func connectExtra(ctx context.Context, beside *wire.Pool, n int) (conns []*pgxpool.Conn, closeAll func()) {
	config := beside.Config()
	config.MinConns, config.MinIdleConns, config.MaxConns = 0, 0, maxExtraConnections
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, extraConnectTimeout)
	defer cancel()
	opened := make([]*pgxpool.Conn, n)
	var connecting errgroup.Group
	for i := range opened {
		connecting.Go(func() (err error) {
			opened[i], err = pool.Acquire(ctx)
			return err
		})
	}
	closeAll = func() {
		for _, conn := range opened {
			if conn != nil {
				conn.Release()
			}
		}
		go pool.Close() // it waits for the server, while the swap may hold its locks
	}
	if connecting.Wait() != nil {
		closeAll()
		return nil, nil
	}
	return opened, closeAll
}
