package ledger

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	lockLane = `
select epoch, state, pg_current_xact_id(), set_config('application_name', $3, true)
from tidemark.lanes where stream = $1 and lane = $2 for update skip locked`

	// anyParked is a separate statement, so that it sees everything that was committed before the lane was locked.
	anyParked = `select exists (select from tidemark.parked where stream = $1)`

	// storeLane stores the lane only if this is still the transaction that locked it. COMMIT follows in the same round
	// trip, so the statement must fail if it stores no row. It does so by dividing by zero. The transaction's id is NULL
	// if it has not been read, and then no Go projector has had the transaction.
	storeLane = `
with stored as (
    update tidemark.lanes set state = $4
    where stream = $1 and lane = $2 and (pg_current_xact_id() = $3::xid8) is not false returning 1
)
select 1 / count(*) from stored`

	rollbackTimeout = 2 * time.Second // after this the connection is closed, which also rolls back
	minReplyTimeout = 10 * time.Second
)

// ErrCheckFailed means that one of the statements given to Commit has divided by zero.
var ErrCheckFailed = errors.New("a check before the commit has failed")

// Tx is a transaction that has locked one lane's row.
type Tx struct {
	// Session runs the transaction's statements. The caller may replace it with a new one on the same connection.
	Session *wire.Session
	Stream  string

	conn      *wire.Connection
	watchdog  *watchdog       // nil until the lane is locked
	found     checkpoint.Lane // the lane as it was when it was locked
	foundPlan json.RawMessage // the reference to its plan, if it had one
	lease     *Lease
	lane, xid wire.Param
	anyParked bool
	report    pipeline.ParkReport
}

// Log returns the stream's logger.
func (tx *Tx) Log() *slog.Logger { return cmp.Or(tx.lease.bid.Logger, slog.Default()) }

func (l *Lease) newTx(ctx context.Context, lane int) (*Tx, error) {
	select {
	case <-l.connected:
	case <-ctx.Done():
	}
	conn, err := l.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &Tx{Session: wire.NewSession(ctx, conn.Conn), Stream: l.bid.Stream, conn: conn, lease: l, lane: wire.Bigint(int64(lane))}, nil
}

// Begin starts a transaction, locks the lane and returns the lane's row.
func (l *Lease) Begin(ctx context.Context, lane int) (*Tx, dedup.Row, error) {
	tx, err := l.newTx(ctx, lane)
	if err != nil {
		return nil, dedup.Row{}, err
	}
	s := tx.Session
	var row dedup.Row
	err = new(replyTimeout).do(ctx, func(ctx context.Context, start func()) error { // a claim waits for no lock, so it never needs longer
		start()
		var locked, parked wire.Result
		lock := wire.SQL(lockLane, wire.Text(tx.Stream), tx.lane, wire.Text(l.tag())).Into(&locked)
		_, err := s.RoundTrip(ctx, wire.SQL(beginTransaction), lock, wire.SQL(anyParked, wire.Text(tx.Stream)).Into(&parked))
		if err != nil {
			return wire.WithRemedy(err)
		}
		if len(locked) == 0 {
			return l.whyNotLocked(ctx, s.Conn.Conn(), lane)
		}
		tx.xid, tx.anyParked = wire.Untyped(locked[0][2]), wire.IsTrue(parked[0][0])
		l.anyParked.Store(tx.anyParked)
		row, tx.foundPlan, err = l.decodeRow(ctx, s.Conn.Conn(), locked[0][0], locked[0][1])
		return err
	})
	if err != nil {
		tx.end(ctx, err)
		return nil, dedup.Row{}, err
	}
	tx.found, tx.watchdog = row.Lane, l.watch(ctx, tx.conn, wire.SQL(noteTransaction, tx.xid))
	return tx, row, nil
}

// Silenced returns a fault if the transaction's connection has been closed because it went silent, and otherwise nil.
// That fault is the cause of any other error of the transaction.
func (tx *Tx) Silenced() error {
	if err := tx.watchdog.silence(); err != nil {
		return &recovery.Fault{Cause: recovery.SinkFailed, Err: err}
	}
	return nil
}

// ExpectLongStatements keeps the transaction from being shown as stuck while the server is working on one of its statements.
func (tx *Tx) ExpectLongStatements() { tx.watchdog.patient.Store(true) }

// Commit runs the statements, stores the lane and commits, all in one round trip with whatever the session has sent. If one of
// those earlier statements has failed, nothing has committed, and Session.Wait returns that failure.
func (tx *Tx) Commit(ctx context.Context, lane checkpoint.Lane, statements []wire.Statement) error {
	state, reference, err := tx.lease.encodeLane(lane)
	if err != nil {
		return err
	}
	checks := len(statements)
	if !bytes.Equal(reference, tx.foundPlan) {
		statements = append(statements, tx.lease.replacePlan(lane.Plan, reference))
	}
	if tx.anyParked {
		tx.lease.anyParked.Store(true)
	}
	store := wire.SQL(storeLane, wire.Text(tx.Stream), tx.lane, tx.xid, wire.Untyped(state))
	var failedAt int
	err = tx.lease.timeouts.commit.do(ctx, func(ctx context.Context, start func()) (err error) {
		defer tx.Session.Heartbeat.RequestSent().RequestAnswered()
		failedAt, err = tx.Session.Conclude(ctx, start, append(statements, store, wire.SQL("commit"))...)
		return err
	})
	switch {
	case err == nil && (lane.Applied != tx.found.Applied || lane.Revision != tx.found.Revision):
		tx.lease.timeouts.silence.reset()
	case err != nil && tx.Silenced() != nil:
		return tx.Silenced()
	case wire.Code(err) == wire.CodeDivisionByZero && tx.Session.Aborted():
		if failedAt < checks {
			return ErrCheckFailed
		}
		return wire.ErrTransactionEnded
	case wire.Code(err) != "" && !tx.Session.Aborted(): // COMMIT itself has failed, as when a deferred trigger rejects a row
		return tx.Session.SpanFault(err, recovery.SinkFailed)
	}
	return wire.WithRemedy(err)
}

// Rollback rolls back unless the transaction has ended, and returns the connection to the pool. The pool closes a
// connection that is still in a transaction.
func (tx *Tx) Rollback(ctx context.Context) {
	tx.watchdog.stop()
	tx.end(ctx, tx.Silenced())
}

// end is Rollback for a transaction that may have failed with err.
func (tx *Tx) end(ctx context.Context, err error) {
	defer tx.conn.Release(err)
	if tx.Session.Usable() && tx.Session.InTransaction() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
		defer cancel()
		_ = tx.Session.Conn.Conn().PgConn().Exec(ctx, "rollback").Close() // if it fails, the connection is closed
	}
}

// replyTimeout bounds the wait for the reply to a claim or a commit, even if the server is working on it.
// It doubles each time that it expires, because a commit may also be slow for a good reason (deferred triggers, or a
// synchronous replica) and must then succeed in the end.
type replyTimeout struct{ doublings atomic.Int32 }

// do runs a round trip, which calls start when the time begins to count.
func (t *replyTimeout) do(ctx context.Context, roundTrip func(ctx context.Context, start func()) error) error {
	doublings := t.doublings.Load()
	limit := minReplyTimeout << doublings
	bounded, cancel := context.WithCancel(ctx)
	defer cancel()
	var timer *time.Timer
	err := roundTrip(bounded, func() { timer = time.AfterFunc(limit, cancel) })
	if timer != nil {
		timer.Stop()
	}
	if err != nil && ctx.Err() == nil && bounded.Err() != nil {
		t.doublings.CompareAndSwap(doublings, doublings+1)
		return wire.NoReply(limit)
	}
	return err
}

const replaceLanes = `
with surplus as (delete from tidemark.lanes where stream = $1 and lane >= cardinality($3::text[]))
insert into tidemark.lanes (stream, lane, epoch, state)
select $1, n - 1, $2, state::json from unnest($3::text[]) with ordinality lanes (state, n)
on conflict (stream, lane) do update set state = excluded.state`

var errLedgerMoved = errors.New("the stream has moved since its ledger was read")

// Rewrite replaces all the lanes and records the gap, if there is one. It fails unless the stored lanes are the same as from.
func (l *Lease) Rewrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error {
	states := make([]string, len(to))
	plan := l.replacePlan(nil, nil)
	for i, lane := range to {
		state, reference, err := l.encodeLane(lane)
		if err != nil {
			return err
		}
		states[i], plan = string(state), l.replacePlan(lane.Plan, reference) // all lanes have the same plan
	}
	rewrite := func(s *wire.Session, tx pgx.Tx) error {
		// This commit must survive a crash. If a span's commit is lost, the span is read again. But if the stream's
		// starting position is lost, a later one is chosen, and the changes in between are skipped.
		_, err := tx.Exec(ctx, `select set_config('synchronous_commit', 'on', true) where current_setting('synchronous_commit') = 'off'`, wire.Unprepared)
		if err != nil {
			return err
		}
		stored, err := l.lockAll(ctx, tx)
		if err != nil {
			return err
		}
		if !stored.Same(from) {
			return errLedgerMoved
		}
		err = s.Exec(ctx, plan, wire.SQL(replaceLanes, wire.Text(l.bid.Stream), wire.Bigint(int64(l.epoch)), wire.Texts(states)))
		if err != nil || gap == nil {
			return err
		}
		record, err := json.Marshal(gap)
		if err == nil {
			_, err = tx.Exec(ctx, `insert into tidemark.gaps (stream, gap) values ($1, $2::json)`, wire.Unprepared, l.bid.Stream, string(record))
		}
		return err
	}
	return wire.Use(ctx, l.pool, func(s *wire.Session) error {
		return pgx.BeginTxFunc(ctx, s.Conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error { return rewrite(s, tx) })
	})
}

// lockAll locks every lane, as an attempt locks one, and returns them.
func (l *Lease) lockAll(ctx context.Context, tx pgx.Tx) (checkpoint.Ledger, error) {
	var ledger checkpoint.Ledger
	for lane := 0; lane == 0 || (len(ledger) > 0 && lane < ledger[0].Of); lane++ {
		var epoch, state []byte
		err := tx.QueryRow(ctx, lockLane, wire.Unprepared, l.bid.Stream, lane, l.tag()).Scan(&epoch, &state, nil, nil)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil, l.whyNotLocked(ctx, tx.Conn(), lane)
		}
		if err != nil {
			return nil, err
		}
		row, _, err := l.decodeRow(ctx, tx.Conn(), epoch, state)
		if err == nil {
			err = l.epoch.Admit(row.Epoch)
		}
		if err != nil {
			return nil, err
		}
		if state != nil {
			ledger = append(ledger, row.Lane)
		}
	}
	return ledger, nil
}
