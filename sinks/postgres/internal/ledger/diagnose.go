package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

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

// Diagnose says what the lane's attempt is waiting for. It compares the server's view of the transaction with ours.
func (l *Lease) Diagnose(ctx context.Context, lane int) (string, error) {
	var pid int
	var active bool
	var waitEvent, blockers, locked string
	expecting := heartbeat.From(ctx).AwaitingReply()
	err := l.renewing.QueryRow(ctx, inspectAttempt, wire.Unprepared, l.bid.Stream, lane).Scan(&pid, &active, &waitEvent, &blockers, &locked)
	gone := errors.Is(err, pgx.ErrNoRows)
	switch pool := l.pool.Stat(); {
	case err != nil && !gone:
		return "", err
	case gone && expecting:
		return "it waits for a reply, and Postgres no longer has its transaction, so its connection is dead", nil
	case gone && pool.AcquiredConns() >= pool.MaxConns():
		return fmt.Sprintf("it has no transaction in Postgres, and all %d connections of the pool are in use", pool.MaxConns()), nil
	case gone:
		return "it has no transaction in Postgres: it cannot get a connection, or its projector hangs and has lost its own", nil
	case blockers != "":
		return fmt.Sprintf("its backend %d waits for a lock on %s, behind %s", pid, locked, blockers), nil
	case active && waitEvent != "ClientRead" && waitEvent != "ClientWrite":
		return fmt.Sprintf("its backend %d is still running one statement", pid), nil
	case expecting:
		return fmt.Sprintf("it waits for a reply while its backend %d waits for it, so its connection is dead", pid), nil
	}
	return fmt.Sprintf("its projector has not returned, and is not waiting for Postgres (backend %d)", pid), nil
}
