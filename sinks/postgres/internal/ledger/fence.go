package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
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
	return wire.Use(ctx, l.pool, func(s *wire.Session) error { return l.fence(ctx, s) })
}

func (l *Lease) fence(ctx context.Context, s *wire.Session) error {
	conn := s.Conn
	stamp := wire.SQL(stampLanes, wire.Text(l.bid.Stream), wire.Bigint(int64(l.epoch)), wire.Text(l.bid.Owner))
	for began := time.Now(); ; {
		var ours, unstamped bool
		// A new holder needs at least two rounds, so they share a round trip.
		err := s.Exec(ctx, stamp, stamp.Each(func(row wire.Row) { ours, unstamped = wire.IsTrue(row[0]), wire.IsTrue(row[1]) }))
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
// the length of one lease, but at most minSilence, to end by itself, and is then terminated.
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
	grace := min(l.bid.Lease, minSilence)
	err := conn.QueryRow(ctx, inspectLane, wire.Unprepared, l.bid.Stream, lane, int64(l.epoch), grace.Milliseconds()).Scan(&stamp, &holder)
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

// inspectAttempt does not read the text of any statement, since that may hold a document's values. A prepared
// transaction that blocks another shows as pid 0.
const inspectAttempt = `
select own.pid, coalesce(own.state = 'active', false), coalesce(own.wait_event, ''),
       coalesce((select string_agg(coalesce(a.who, 'a prepared transaction'), ' and ')
                 from (select distinct pid from unnest(pg_blocking_pids(own.pid)) pid limit 3) b
                 left join (select a.pid, ` + describeHolder + ` as who from pg_stat_activity a) a using (pid)), ''),
       coalesce((select relation::regclass::text from pg_locks where pid = own.pid and not granted limit 1), 'a row')
from tidemark.lanes l join pg_stat_activity own on own.backend_xid = l.xmax
where l.stream = $1 and l.lane = $2`

const (
	remedyForLock          = "End the transaction that holds the lock, and the stream goes on by itself"
	remedyForSlowStatement = "Look for a slow trigger or a missing index on the stream's tables. The stream goes on by itself when the statement ends"
)

// Diagnose says what the lane's attempt is waiting for. It compares the server's view of the transaction with ours.
func (l *Lease) Diagnose(ctx context.Context, lane int) (string, error) {
	var pid int
	var active bool
	var waitEvent, blockers, locked string
	expecting := heartbeat.From(ctx).AwaitingReply()
	err := wire.Use(ctx, l.renewing, func(s *wire.Session) error {
		return s.Conn.QueryRow(ctx, inspectAttempt, wire.Unprepared, l.bid.Stream, lane).Scan(&pid, &active, &waitEvent, &blockers, &locked)
	})
	gone := errors.Is(err, pgx.ErrNoRows)
	switch size, exhausted := l.pool.Exhausted(); {
	case err != nil && !gone:
		return "", err
	case gone && expecting:
		return "it waits for a reply, and Postgres no longer has its transaction, so its connection is dead", nil
	case gone && exhausted:
		return fmt.Sprintf("it has no transaction in Postgres, and all %d connections of the pool are in use", size), nil
	case gone:
		return "it has no transaction in Postgres: it cannot get a connection, or its projector hangs and has lost its own", nil
	case blockers != "":
		return fmt.Sprintf("its backend %d waits for a lock on %s, behind %s\n%s", pid, locked, blockers, remedyForLock), nil
	case active && waitEvent != "ClientRead" && waitEvent != "ClientWrite":
		return fmt.Sprintf("its backend %d is still running one statement\n%s", pid, remedyForSlowStatement), nil
	case expecting:
		return fmt.Sprintf("it waits for a reply while its backend %d waits for it, so its connection is dead", pid), nil
	}
	return fmt.Sprintf("its projector has not returned, and is not waiting for Postgres (backend %d)", pid), nil
}
