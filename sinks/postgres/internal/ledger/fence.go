package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	fencePoll    = 20 * time.Millisecond
	fenceTimeout = 2 * time.Second // a terminated backend is gone long before this
)

// stampLanes stamps the unlocked lanes with our epoch. It returns whether the lease is still ours, and whether any lane
// was unstamped when the statement began. The fence is complete only after a round that finds none, since an earlier
// holder's last commit may have added lanes.
const stampLanes = `
with ours as (
    select from tidemark.streams where name = $1 and epoch = $2 and owner = $3
), stamped as (
    update tidemark.lanes set epoch = $2
    where stream = $1 and exists (select from ours) and lane in (
        select lane from tidemark.lanes where stream = $1 and epoch < $2 for no key update skip locked)
)
select exists (select from ours) and not exists (select from tidemark.lanes where stream = $1 and epoch > $2),
       exists (select from tidemark.lanes where stream = $1 and epoch < $2)`

// A row that a transaction has locked or updated carries that transaction's id as its xmax.
const laneHolders = `
from tidemark.lanes l join pg_stat_activity a on a.backend_xid = l.xmax and a.pid <> pg_backend_pid()
where l.stream = $1`

const describeHolder = `format('Postgres backend %s (user %s, application %L)', a.pid, a.usename, a.application_name)`

// Fence stamps every lane with the lease's epoch. It terminates the transactions that hold unstamped lanes, since a
// frozen holder would keep its row locks for ever.
func (l *Lease) Fence(ctx context.Context) error {
	return wire.Use(ctx, l.pool, func(s *wire.Session) error { return l.fence(ctx, s.Conn) })
}

func (l *Lease) fence(ctx context.Context, conn *pgxpool.Conn) error {
	for began := time.Now(); ; {
		var ours, unstamped bool
		err := conn.QueryRow(ctx, stampLanes, wire.Unprepared, l.bid.Stream, int64(l.epoch), l.bid.Owner).Scan(&ours, &unstamped)
		switch {
		case err != nil:
			return err
		case !ours:
			return dedup.ErrDeposed
		case !unstamped:
			return nil
		}
		ended, err := conn.Exec(ctx, `select pg_terminate_backend(a.pid) `+laneHolders+` and l.epoch < $2`,
			wire.Unprepared, l.bid.Stream, int64(l.epoch))
		code := wire.Code(err)
		if err != nil && code != wire.CodeNoPrivilege {
			return err
		}
		if code == wire.CodeNoPrivilege || time.Since(began) > fenceTimeout {
			return l.cannotTerminate(ctx, conn)
		}
		if ended.RowsAffected() > 0 || time.Since(began) > fencePoll {
			time.Sleep(fencePoll)
		}
	}
}

// cannotTerminate returns the *dedup.BusyError that names the transaction which is in the fence's way.
func (l *Lease) cannotTerminate(ctx context.Context, conn *pgxpool.Conn) error {
	holder := "a transaction that pg_stat_activity does not show, such as a prepared one"
	err := conn.QueryRow(ctx, `select `+describeHolder+laneHolders+` and l.epoch < $2 limit 1`,
		wire.Unprepared, l.bid.Stream, int64(l.epoch)).Scan(&holder)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return err
	}
	return &dedup.BusyError{Holder: holder + ", which this user could not terminate (it needs the same role, or pg_signal_backend)"}
}

// inspectLane returns a lane's epoch and describes the transaction that has locked it.
//
// One of our attempts that has lost its connection keeps its locks until the server notices, which can take hours. So
// does a deposed holder that freezes before it has seen the stamp. Begin is never called while another attempt on the
// same lane is alive, so if the lane has our epoch, a transaction with a tidemark tag is one of those two. It is given
// the length of one lease to end by itself, and is then terminated.
const inspectLane = `
select l.epoch, coalesce((
    select ` + describeHolder + ` || case
        when l.epoch = $3 and a.application_name like '` + tagPrefix + `%'
         and a.state_change < clock_timestamp() - $4 * interval '1 millisecond'
        then case when pg_terminate_backend(a.pid) then ', now terminated' else '' end else '' end
    from pg_stat_activity a where a.backend_xid = l.xmax limit 1), 'a transaction that has just ended, or a prepared one')
from tidemark.lanes l where l.stream = $1 and l.lane = $2`

// whyNotLocked returns the reason that a lane could not be locked. If another transaction holds it, the claim is BUSY.
func (l *Lease) whyNotLocked(ctx context.Context, conn *pgx.Conn, lane int) error {
	var stamp dedup.Epoch
	var holder string
	err := conn.QueryRow(ctx, inspectLane, wire.Unprepared, l.bid.Stream, lane, int64(l.epoch), l.bid.Lease.Milliseconds()).Scan(&stamp, &holder)
	if errors.Is(err, pgx.ErrNoRows) {
		return dedup.ErrRewound
	}
	if err == nil {
		err = l.epoch.Admit(stamp)
	}
	if err != nil {
		return err
	}
	return &dedup.BusyError{Holder: holder}
}

const tagPrefix = "tidemark epoch "

// tag is the application_name of this lease's transactions.
func (l *Lease) tag() string { return fmt.Sprint(tagPrefix, int64(l.epoch)) }
