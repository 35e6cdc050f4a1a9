package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// The NOT EXISTS keeps a standby's poll from locking, and so writing, the row of a lease that is held. The last
// SELECT sees that row as it was before the statement.
const takeLease = `
with taken as (
    insert into tidemark.streams as s (name, epoch, owner, expires_at, report)
    select $1, 1, $2, clock_timestamp() + $3 * interval '1 millisecond', $4::json
    where not exists (select from tidemark.streams where name = $1 and expires_at > clock_timestamp())
    on conflict (name) do update
        set epoch = s.epoch + 1, owner = excluded.owner, expires_at = excluded.expires_at, report = excluded.report
        where s.expires_at <= clock_timestamp()
    returning epoch
), first_lane as (
    insert into tidemark.lanes (stream, lane, epoch) select $1, 0, epoch from taken
    where not exists (select from tidemark.lanes where stream = $1)
)
select coalesce((select epoch from taken), 0), coalesce((select owner from tidemark.streams where name = $1), 'another process'),
       (select report::text from tidemark.streams where name = $1)`

// A released lease has no owner, so that a renewal that arrives late cannot revive it.
const (
	renewLease = `
update tidemark.streams set expires_at = clock_timestamp() + $5 * interval '1 millisecond', report = $4::json
where name = $1 and epoch = $2 and owner = $3`
	releaseLease = `
update tidemark.streams set expires_at = '-infinity', owner = '', report = $4::json
where name = $1 and epoch = $2 and owner = $3`
)

// Leases takes the leases of one sink.
type Leases struct {
	// Pool is the sink's pool. Leases are renewed on its pool for renewals.
	Pool *wire.Pool

	mu       sync.Mutex
	timeouts map[string]*timeouts // by stream
}

// timeouts holds those of a stream that grow. They outlast its lease, because a holder gives way after two failures. If
// they started over, two processes would pass a request that needs longer between them for ever.
type timeouts struct {
	commit  replyTimeout
	silence silenceLimit
}

func (ls *Leases) timeoutsOf(stream string) *timeouts {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.timeouts == nil {
		ls.timeouts = map[string]*timeouts{}
	}
	if ls.timeouts[stream] == nil {
		ls.timeouts[stream] = new(timeouts)
	}
	return ls.timeouts[stream]
}

// Lease is the right to write one stream. Its methods are those of pipeline.Lease.
type Lease struct {
	bid   pipeline.Bid
	epoch dedup.Epoch
	// pool serves attempts, and renewing serves renewals until doneRenewing is called.
	pool, renewing *wire.Pool
	doneRenewing   func()
	timeouts       *timeouts
	// connected is closed once renewing has got its first connection, or has failed to.
	connected chan struct{}

	// anyParked says that the stream had a parked event when an attempt last looked.
	anyParked atomic.Bool
	lastPlan  atomic.Pointer[largePlan]
}

// Acquire takes a stream's lease under a new epoch, or returns a *dedup.HeldError.
func (ls *Leases) Acquire(ctx context.Context, bid pipeline.Bid) (*Lease, error) {
	var epoch dedup.Epoch
	var holder string
	var replaced []byte
	err := wire.Use(ctx, ls.Pool, func(s *wire.Session) error {
		row := s.Conn.QueryRow(ctx, takeLease, wire.Unprepared, bid.Stream, bid.Owner, bid.Lease.Milliseconds(), string(bid.Report))
		return wire.Wrap("take the lease", row.Scan(&epoch, &holder, &replaced))
	})
	if err != nil {
		return nil, err
	}
	if epoch == 0 {
		return nil, &dedup.HeldError{Owner: holder}
	}
	if bid.Replaced != nil {
		bid.Replaced(replaced)
	}
	renewing, done, err := ls.Pool.Renewals()
	if err != nil {
		return nil, fmt.Errorf("make the lease's connection: %w", err)
	}
	l := &Lease{bid: bid, epoch: epoch, pool: ls.Pool, renewing: renewing, doneRenewing: done, timeouts: ls.timeoutsOf(bid.Stream)}
	l.connected = make(chan struct{})
	go l.connect(context.WithoutCancel(ctx))
	return l, nil
}

// connect opens the connection for renewals. The lanes may take every connection that the server has left, so attempts wait
// for this. If it fails, the first renewal tries again.
func (l *Lease) connect(ctx context.Context) {
	defer close(l.connected)
	ctx, cancel := context.WithTimeout(ctx, min(l.bid.Lease/3, time.Second))
	defer cancel()
	_ = wire.Use(ctx, l.renewing, func(*wire.Session) error { return nil })
}

// Epoch returns the epoch under which the lease was taken.
func (l *Lease) Epoch() dedup.Epoch { return l.epoch }

// Warnings implements pipeline.Warner. It tells of a server that has fewer connections left than the lanes would use.
func (l *Lease) Warnings() []string { return l.pool.Warnings() }

// Renew extends the lease and stores the report.
func (l *Lease) Renew(ctx context.Context, report json.RawMessage) error {
	<-l.connected // otherwise it would open a second connection
	return wire.Use(ctx, l.renewing, func(s *wire.Session) error {
		tag, err := s.Conn.Exec(ctx, renewLease, wire.Unprepared, l.bid.Stream, int64(l.epoch), l.bid.Owner, string(report), l.bid.Lease.Milliseconds())
		return leaseError("renew", tag, err)
	})
}

// Release gives up the lease and stores the report.
func (l *Lease) Release(ctx context.Context, report json.RawMessage) error {
	defer l.doneRenewing()
	<-l.connected
	release := func(s *wire.Session) error {
		tag, err := s.Conn.Exec(ctx, releaseLease, wire.Unprepared, l.bid.Stream, int64(l.epoch), l.bid.Owner, string(report))
		return leaseError("release", tag, err)
	}
	err := wire.Use(ctx, l.renewing, release)
	if err != nil && !errors.Is(err, dedup.ErrDeposed) { // the connections of either pool may be stale
		err = wire.Use(ctx, l.pool, release)
	}
	return err
}

func leaseError(verb string, tag pgconn.CommandTag, err error) error {
	if err == nil && tag.RowsAffected() == 0 {
		return dedup.ErrDeposed
	}
	return wire.Wrap(verb+" the lease", err)
}
