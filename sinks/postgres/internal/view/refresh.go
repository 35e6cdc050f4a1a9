package view

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	isDue = `
select from tidemark.views v
where key = $1 and kept and upkeep is null and exists (select from tidemark.view_marks m where m.key = v.key)
  and ($2 = 0 or clock_timestamp() not between refreshed_at and refreshed_at + $2 * interval '1 microsecond')`
	noteRefresh = `update tidemark.views set refreshed_at = clock_timestamp() where key = $1`

	// shortIdleness frees the stream's turn if the process freezes during a refresh.
	shortIdleness = `set local idle_in_transaction_session_timeout = '30s'`

	// A refresh has no timeout. So another connection asks the server whether it is still working on it.
	isWorking = `
select from pg_stat_activity where pid = $1 and coalesce(wait_event, '') not in ('ClientRead', 'ClientWrite')`
	watchEvery = 5 * time.Second
	// maxSilentChecks is how many checks in a row may find no sign of the refresh before it is given up.
	maxSilentChecks = 6
)

// Due reports whether a full view is behind, and its last refresh has ended at least that long ago.
func Due(ctx context.Context, s *wire.Session, target string, interval time.Duration) (bool, error) {
	st, err := readStore(ctx, s)
	if err != nil || st.kept(target) == nil {
		return false, err
	}
	return st.kept(target).isDue(ctx, s, interval)
}

func (r *record) isDue(ctx context.Context, s *wire.Session, interval time.Duration) (bool, error) {
	rows, err := s.Query(ctx, isDue, wire.Text(r.key()), wire.Bigint(interval.Microseconds()))
	return len(rows) > 0, err
}

// Refresh implements pipeline.Viewer.RefreshView.
func (set *Set) Refresh(ctx context.Context, target string, interval time.Duration) (err error) {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	conn, err := set.Pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer func() { conn.Release(err) }()
	s, backend := wire.NewSession(ctx, conn.Conn), make(chan int64, 1)
	watching.Go(func() { cancel(set.watchBackend(ctx, backend)) })
	err = inTransaction(ctx, s, "commit", func() error {
		s.RunWithNext(liftLimits)
		s.RunWithNext(shortIdleness)
		if err := s.Exec(ctx, wire.SQL(`select pg_backend_pid()`).Each(func(row wire.Row) { backend <- wire.Int(row[0]) })); err != nil {
			return err
		}
		return set.refreshIfDue(ctx, s, target, interval)
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return explain(target, err)
}

func (set *Set) refreshIfDue(ctx context.Context, s *wire.Session, target string, interval time.Duration) error {
	st, err := readStore(ctx, s)
	if err != nil || st.kept(target) == nil {
		return err
	}
	r := st.kept(target)
	if slices.ContainsFunc(st.readersOf(r.Table), func(reader *record) bool { return !reader.Full }) {
		begin(s, r.group, true)
	}
	s.RunWithNext("set local lock_timeout = 0") // another process may be refreshing the view
	if err := s.Exec(ctx, wire.SQL(lockView, wire.Text(r.key()))); err != nil {
		return err
	}
	if due, err := r.isDue(ctx, s, interval); err != nil || !due {
		return err
	}
	return set.refresh(ctx, s, r)
}

// refresh needs the view's lock, and the group's turn if an incremental view reads it.
func (set *Set) refresh(ctx context.Context, s *wire.Session, r *record) error {
	c, err := r.plan(ctx, s)
	if err != nil {
		return err
	}
	if damage, err := r.findDamage(ctx, s); err != nil || damage != "" {
		return cmp.Or(err, fmt.Errorf("it must be filled again first, because %s", damage))
	}
	if err := c.exec(ctx, s, append(clearMarksOf(r.key()), c.visible().sync())...); err != nil {
		return err
	}
	if err := set.Keep(ctx, s); err != nil {
		return err
	}
	return s.Exec(ctx, wire.SQL(noteRefresh, wire.Text(r.key())))
}

// watchBackend returns when ctx ends, or when the connection to a backend must be dead. It is sent that backend's process id.
func (set *Set) watchBackend(ctx context.Context, backend <-chan int64) error {
	if err := sleep.For(ctx, watchEvery); err != nil {
		return err
	}
	pool, err := set.Pool.Reserved(1)
	if err != nil {
		return err
	}
	defer pool.Close()
	var pid int64
	for silent := 0; silent < maxSilentChecks; silent++ {
		select {
		case pid = <-backend:
		default:
		}
		var working wire.Result
		err := wire.Use(ctx, pool, func(s *wire.Session) error {
			return s.Exec(ctx, wire.SQL(wire.AsSessionUser), wire.SQL(isWorking, wire.Bigint(pid)).Into(&working))
		})
		if len(working) > 0 || wire.Code(err) != "" { // a server that refuses the check, as for too many connections, is alive
			silent = 0
		}
		if err := sleep.For(ctx, watchEvery); err != nil {
			return err
		}
	}
	return wire.InternalFault("refresh a view", wire.NoReply(maxSilentChecks*watchEvery))
}
