package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/dedup"
)

const (
	fencePoll     = 20 * time.Millisecond
	fencePatience = 2 * time.Second // a terminated backend is gone long before
)

// Stamps the lanes that are free, and says whether the lease is still ours and whether any lane was
// unstamped when the statement began. Only a round that finds none proves the fence: an earlier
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

// Fence ends the transactions that hold unstamped lanes, since a frozen holder would keep its row
// locks for ever, and stamps every lane.
func (l *lease) Fence(ctx context.Context) error {
	conn, err := acquire(ctx, l.sink.pool)
	if err != nil {
		return err
	}
	defer conn.Release()
	for began := time.Now(); ; {
		var ours, unstamped bool
		err := conn.QueryRow(ctx, stampLanes, unprepared, l.bid.Stream, int64(l.epoch), l.bid.Owner).Scan(&ours, &unstamped)
		switch {
		case err != nil:
			return ledgerFault(err)
		case !ours:
			return dedup.ErrDeposed
		case !unstamped:
			return nil
		}
		ended, err := conn.Exec(ctx, `select pg_terminate_backend(a.pid) `+laneHolders+` and l.epoch < $2`,
			unprepared, l.bid.Stream, int64(l.epoch))
		code, _ := sqlState(err)
		if err != nil && code != codeNoPrivilege {
			return err
		}
		if code == codeNoPrivilege || time.Since(began) > fencePatience {
			return l.cannotEnd(ctx, conn)
		}
		if ended.RowsAffected() > 0 || time.Since(began) > fencePoll {
			time.Sleep(fencePoll)
		}
	}
}

func (l *lease) cannotEnd(ctx context.Context, conn *pgxpool.Conn) error {
	holder := "a transaction that pg_stat_activity does not show, such as a prepared one"
	err := conn.QueryRow(ctx, `select `+describeHolder+laneHolders+` and l.epoch < $2 limit 1`,
		unprepared, l.bid.Stream, int64(l.epoch)).Scan(&holder)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return err
	}
	return &dedup.BusyError{Holder: holder + ", which this user could not terminate (it needs the same role, or pg_signal_backend)"}
}

// An attempt of ours that outlives its connection keeps its locks until the server notices, which
// can take hours; so does a deposed holder that freezes before it has seen the stamp. Begin is never
// called beside a live attempt on the same lane, so if the lane is ours, a holder with a tidemark tag
// is one of those. It gets one lease to end by itself, and is then ended.
const inspectLane = `
select l.epoch, coalesce((
    select ` + describeHolder + ` || case
        when l.epoch = $3 and a.application_name like '` + tagPrefix + `%'
         and a.state_change < clock_timestamp() - $4 * interval '1 millisecond'
        then case when pg_terminate_backend(a.pid) then ', now terminated' else '' end else '' end
    from pg_stat_activity a where a.backend_xid = l.xmax limit 1), 'a transaction that has just ended, or a prepared one')
from tidemark.lanes l where l.stream = $1 and l.lane = $2`

// whyUnclaimed returns the reason that a lane could not be locked.
func (l *lease) whyUnclaimed(ctx context.Context, conn *pgx.Conn, lane int) error {
	var stamp int64
	var holder string
	err := conn.QueryRow(ctx, inspectLane, unprepared, l.bid.Stream, lane, int64(l.epoch), l.bid.Lease.Milliseconds()).Scan(&stamp, &holder)
	if errors.Is(err, pgx.ErrNoRows) {
		return dedup.ErrRewound
	}
	if err == nil {
		err = l.epoch.Admit(dedup.Epoch(stamp))
	}
	if err != nil {
		return err
	}
	return &dedup.BusyError{Holder: holder}
}

const tagPrefix = "tidemark epoch "

// tag is the application_name of this lease's transactions.
func (l *lease) tag() string { return fmt.Sprint(tagPrefix, int64(l.epoch)) }
