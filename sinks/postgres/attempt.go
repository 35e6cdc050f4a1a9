package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	begin = `begin isolation level read committed`

	lockLane = `
select epoch, state, pg_current_xact_id(), set_config('application_name', $3, true)
from tidemark.lanes where stream = $1 and lane = $2 for update skip locked`

	// It is a statement of its own, so that it sees all that was committed before the lane was locked.
	anyParked = `select exists (select from tidemark.parked where stream = $1)`

	// Commit follows in the same round trip, so storing no row must be an error: hence the division.
	// No row is stored unless this is still the transaction that locked the lane.
	storeLane = `
with stored as (
    update tidemark.lanes set state = $4
    where stream = $1 and lane = $2 and pg_current_xact_id() = $3::xid8 returning 1
)
select 1 / count(*) from stored`
)

var errLeftTransaction = &recovery.Fault{
	Cause: recovery.TransactionEnded, Err: errors.New("a projector ended the span's transaction with its own COMMIT or ROLLBACK"),
}

// attempt is a transaction that holds one lane's row.
type attempt struct {
	lease *lease
	conn  *pgxpool.Conn
	lane  []byte
	xid   []byte
	// layouts are those of the mirrors that the attempt has used.
	layouts []usedLayout
	// checkedEarly counts the first layouts, which need no check at the commit. begun is set by the first call.
	checkedEarly int
	begun        bool
	// anyParked is false if none of the lane's documents has a parked event.
	anyParked bool
	// queue holds the changes that wait for later ones.
	queue queue
}

var _ interface {
	pipeline.Walker
	pipeline.Unparker
} = (*attempt)(nil)

func (l *lease) Begin(ctx context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	conn, err := acquire(ctx, l.sink.pool)
	if err != nil {
		return nil, dedup.Row{}, err
	}
	a := &attempt{lease: l, conn: conn, lane: []byte(strconv.Itoa(lane))}
	var row dedup.Row
	err = l.patience.do(ctx, func(ctx context.Context) error {
		var batch pgconn.Batch
		batch.ExecParams(begin, nil, nil, nil, nil)
		batch.ExecParams(lockLane, [][]byte{[]byte(l.bid.Stream), a.lane, []byte(l.tag())}, nil, nil, nil)
		batch.ExecParams(anyParked, [][]byte{[]byte(l.bid.Stream)}, nil, nil, nil)
		results, err := a.wire().ExecBatch(ctx, &batch).ReadAll()
		if err != nil {
			return ledgerFault(err)
		}
		if len(results[1].Rows) == 0 {
			return l.whyUnclaimed(ctx, conn.Conn(), lane)
		}
		columns := results[1].Rows[0]
		a.xid, a.anyParked = columns[2], isTrue(results[2].Rows[0][0])
		row, err = parseRow(columns[0], columns[1])
		return err
	})
	if err != nil {
		a.Rollback(ctx)
		return nil, dedup.Row{}, err
	}
	return a, row, nil
}

func parseRow(epoch, state []byte) (dedup.Row, error) {
	stamp, err := strconv.ParseInt(string(epoch), 10, 64)
	row := dedup.Row{Epoch: dedup.Epoch(stamp)}
	if err == nil && state != nil {
		err = json.Unmarshal(state, &row.Lane)
	}
	return row, err
}

func (a *attempt) wire() *pgconn.PgConn { return a.conn.Conn().PgConn() }

func (a *attempt) Project(ctx context.Context, events []pipeline.Event) error {
	return a.do(ctx, func(w *work) error {
		if err := w.project(ctx, events); err != nil || len(events) == 0 || events[0].Walk == nil || !a.anyParked {
			return err
		}
		chunk := make([]*pipeline.Event, len(events))
		for i := range events {
			chunk[i] = &events[i]
		}
		return w.blankParked(ctx, *events[0].Walk, chunk)
	})
}

// do runs one of the attempt's calls, and sorts its error.
func (a *attempt) do(ctx context.Context, call func(*work) error) error {
	bid := a.lease.bid
	w := &work{
		session: newSession(ctx, a.conn.Conn()), attempt: a, sink: a.lease.sink, stream: text(bid.Stream), park: bid.Park,
		tx: Tx{scope: &scope{conn: a.conn.Conn(), pulse: heartbeat.From(ctx)}}, held: map[document]bool{}, written: map[*mirror]map[string]bool{},
	}
	defer w.tx.scope.ended.Store(true)
	err := w.sink.invalid
	if err == nil {
		err = w.checkEarly(ctx)
	}
	if err == nil {
		err = w.whole(func() error { return call(w) })
	}
	if err == nil {
		err = w.exec(ctx)
	}
	if err == nil {
		return nil
	}
	fault := spanFault(err, a.wire(), recovery.ProjectorFailed)
	return cmp.Or(a.blameCatalog(ctx), fault)
}

func (a *attempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	state, err := json.Marshal(lane)
	if err != nil {
		return err
	}
	return a.lease.patience.do(ctx, func(ctx context.Context) error {
		var batch pgconn.Batch
		checks := stampChecks(a.layouts[a.checkedEarly:]...)
		for _, check := range checks {
			check.addTo(&batch)
		}
		empty := &a.lease.sink.empty
		counting, counts := empty.counting(a.layouts)
		if counts {
			counting.addTo(&batch)
		}
		batch.ExecParams(storeLane, [][]byte{[]byte(a.lease.bid.Stream), a.lane, a.xid, state}, nil, nil, nil)
		batch.ExecParams("commit", nil, nil, nil, nil)
		results, err := a.wire().ExecBatch(ctx, &batch).ReadAll()
		if err == nil {
			if counts {
				empty.forget(a.layouts, results[len(checks)].Rows)
			}
			return nil
		}
		if code, _ := sqlState(err); code == codeDivisionByZero && a.wire().TxStatus() == 'E' {
			if succeeded(results) < len(checks) {
				return a.explainFailedCheck(ctx)
			}
			return errLeftTransaction
		}
		if _, class := sqlState(err); class == classConstraint { // a deferred one
			return spanFault(err, a.wire(), recovery.SinkFailed)
		}
		return ledgerFault(err)
	})
}

func (st statement) addTo(batch *pgconn.Batch) {
	values, oids, formats := st.wireParams()
	batch.ExecParams(st.sql, values, oids, formats, nil)
}

// succeeded counts the statements of a batch that came before its failure.
func succeeded(results []*pgconn.Result) int {
	if n := len(results); n > 0 && results[n-1].Err != nil {
		return n - 1
	}
	return len(results)
}

// Rollback gives the connection back. The pool closes one that is still in a transaction.
func (a *attempt) Rollback(ctx context.Context) {
	defer a.conn.Release()
	if wire := a.wire(); !wire.IsClosed() && !wire.IsBusy() && wire.TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
		defer cancel()
		_ = wire.Exec(ctx, "rollback").Close() // if it fails, the connection is closed
	}
}
