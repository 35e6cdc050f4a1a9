package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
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
	// trip, so the statement must fail if it stores no row. It does so by dividing by zero.
	storeLane = `
with stored as (
    update tidemark.lanes set state = $4
    where stream = $1 and lane = $2 and pg_current_xact_id() = $3::xid8 returning 1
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

	lease     *Lease
	lane, xid []byte
	anyParked bool
}

// Begin starts a transaction, locks the lane and returns the lane's row.
func (l *Lease) Begin(ctx context.Context, lane int) (*Tx, dedup.Row, error) {
	s, err := wire.Connect(ctx, l.pool)
	if err != nil {
		return nil, dedup.Row{}, err
	}
	tx := &Tx{Session: s, Stream: l.bid.Stream, lease: l, lane: []byte(strconv.Itoa(lane))}
	var row dedup.Row
	err = l.timeout.do(ctx, func(ctx context.Context) error {
		var batch pgconn.Batch
		batch.ExecParams(beginTransaction, nil, nil, nil, nil)
		batch.ExecParams(lockLane, [][]byte{[]byte(tx.Stream), tx.lane, []byte(l.tag())}, nil, nil, nil)
		batch.ExecParams(anyParked, [][]byte{[]byte(tx.Stream)}, nil, nil, nil)
		results, err := tx.conn().ExecBatch(ctx, &batch).ReadAll()
		if err != nil {
			return wire.WithRemedy(err)
		}
		if len(results[1].Rows) == 0 {
			return l.whyNotLocked(ctx, s.Conn.Conn(), lane)
		}
		columns := results[1].Rows[0]
		tx.xid, tx.anyParked = columns[2], wire.IsTrue(results[2].Rows[0][0])
		row, err = parseRow(columns[0], columns[1])
		return err
	})
	if err != nil {
		tx.Rollback(ctx)
		return nil, dedup.Row{}, err
	}
	return tx, row, nil
}

func parseRow(epoch, state []byte) (dedup.Row, error) {
	stamp, err := strconv.ParseInt(string(epoch), 10, 64)
	row := dedup.Row{Epoch: dedup.Epoch(stamp)}
	if err == nil && state != nil {
		err = json.Unmarshal(state, &row.Lane)
	}
	return row, err
}

func (tx *Tx) conn() *pgconn.PgConn { return tx.Session.Conn.Conn().PgConn() }

// Commit runs the statements, stores the lane and commits, all in one round trip. The results begin with those of the statements.
func (tx *Tx) Commit(ctx context.Context, lane checkpoint.Lane, statements []wire.Statement) (results []*pgconn.Result, err error) {
	state, err := json.Marshal(lane)
	if err != nil {
		return nil, err
	}
	var batch pgconn.Batch
	for _, st := range statements {
		st.AddTo(&batch)
	}
	batch.ExecParams(storeLane, [][]byte{[]byte(tx.Stream), tx.lane, tx.xid, state}, nil, nil, nil)
	batch.ExecParams("commit", nil, nil, nil, nil)
	err = tx.lease.timeout.do(ctx, func(ctx context.Context) (err error) {
		results, err = tx.conn().ExecBatch(ctx, &batch).ReadAll()
		return err
	})
	switch {
	case wire.Code(err) == wire.CodeDivisionByZero && tx.Session.Aborted():
		if succeeded(results) < len(statements) {
			return nil, ErrCheckFailed
		}
		return nil, wire.ErrTransactionEnded
	case wire.Class(err) == wire.ClassConstraint: // a deferred constraint has rejected a row
		return nil, tx.Session.SpanFault(err, recovery.SinkFailed)
	}
	return results, wire.WithRemedy(err)
}

// succeeded counts the statements of a batch that came before its failure.
func succeeded(results []*pgconn.Result) int {
	if n := len(results); n > 0 && results[n-1].Err != nil {
		return n - 1
	}
	return len(results)
}

// Rollback rolls back unless the transaction has ended, and returns the connection to the pool. The pool closes a
// connection that is still in a transaction.
func (tx *Tx) Rollback(ctx context.Context) {
	defer tx.Session.Conn.Release()
	if tx.Session.Usable() && tx.Session.InTransaction() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
		defer cancel()
		_ = tx.conn().Exec(ctx, "rollback").Close() // if it fails, the connection is closed
	}
}

// replyTimeout bounds the wait for the reply to a claim or a commit, which may be lost on a connection that stays open.
// It doubles each time that it expires, because a commit may also be slow for a good reason (deferred triggers, or a
// synchronous replica) and must then succeed in the end.
type replyTimeout struct{ doublings atomic.Int32 }

func (t *replyTimeout) do(ctx context.Context, roundTrip func(context.Context) error) error {
	doublings := t.doublings.Load()
	limit := minReplyTimeout << doublings
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := roundTrip(bounded)
	if err != nil && ctx.Err() == nil && errors.Is(bounded.Err(), context.DeadlineExceeded) {
		t.doublings.CompareAndSwap(doublings, doublings+1)
		return fmt.Errorf("no reply from Postgres in %s: %w", limit, err)
	}
	return err
}
