package wire

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// acquireTimeout is how long a pool may take to give a connection before the reason is looked for. It leaves time
	// for one connect or one ping to fail by itself.
	acquireTimeout = limits.PostgresConnectTimeout + time.Second
	// substituteFor is how long a substitute is used. It is also how long pgx waits for a connect that has no timeout.
	substituteFor = 2 * time.Minute
)

// Pool gives the sink connections from its user's pool, and makes up for what that pool's settings may lack. By
// default pgx waits two minutes for a connect and for ever for a ping, keeps a connection to a standby, and takes the
// first of several hosts even if that is a standby.
//
// The settings of an existing pool cannot be changed. So while that pool's connects hang or lead to a standby, a
// substitute is used: a pool with the same settings, except that it has timeouts and accepts only a writable server.
type Pool struct {
	*sharedPool
	// parent is the pool from which Reserved has made this one, or nil.
	parent *Pool
	turn   sinkTurn
}

// NewPool returns the Pool of one sink. It does no I/O.
func NewPool(given *pgxpool.Pool) *Pool { return &Pool{sharedPool: sharedPoolOf(given)} }

// Config returns a copy of the settings of the user's pool.
func (p *Pool) Config() *pgxpool.Config { return p.given.Config() }

// boundedConfig is Config with timeouts, for a pool that connects only when it is used.
func (p *Pool) boundedConfig() *pgxpool.Config {
	config := p.Config()
	config.MinConns, config.MinIdleConns = 0, 0
	config.PingTimeout = cmp.Or(config.PingTimeout, limits.PostgresConnectTimeout)
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, limits.PostgresConnectTimeout)
	beforeClose := config.BeforeClose
	config.BeforeClose = func(conn *pgx.Conn) {
		if beforeClose != nil {
			beforeClose(conn)
		}
		finishClosing(conn.PgConn()) // a connection whose ping has failed is never released
	}
	return config
}

// Reserved returns a separate pool of this size, for calls that must not wait for the attempts. If the server has no
// connection left for it, p gives up some of its own. The caller must close it.
func (p *Pool) Reserved(size int32) (*Pool, error) {
	config := p.boundedConfig()
	config.MaxConns = size
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	return &Pool{sharedPool: newSharedPool(pool), parent: p}, err
}

// Close closes a pool that Reserved has made. It waits for the connections that are in use.
func (p *Pool) Close() {
	p.dropSubstitute(p.current())
	p.given.Close()
}

// Reset closes the idle connections, and the others once they are released. It is for a fault of one connection that
// the others probably share.
func (p *Pool) Reset() { p.current().Reset() }

// Exhausted returns the pool's size, and whether that many connections are in use.
func (p *Pool) Exhausted() (size int32, exhausted bool) {
	stat := p.current().Stat()
	return stat.MaxConns(), stat.AcquiredConns() >= stat.MaxConns()
}

// current returns the substitute if there is one, and otherwise the user's pool.
func (p *Pool) current() *pgxpool.Pool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.substitute, p.given)
}

// useSubstitute makes a substitute, unless there is one, and returns it.
func (p *Pool) useSubstitute() (*pgxpool.Pool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.substitute != nil {
		return p.substitute, nil
	}
	config := p.boundedConfig()
	config.ConnConfig.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, err
	}
	p.substitute = pool
	time.AfterFunc(substituteFor, func() { p.dropSubstitute(pool) })
	return pool, nil
}

// dropSubstitute goes back to the user's pool, if this pool is still its substitute.
func (p *Pool) dropSubstitute(pool *pgxpool.Pool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.substitute == pool {
		p.substitute = nil
		go pool.Close() // it waits for the connections that are in use
	}
}

// Acquire returns a connection, which the caller must release. Its error is a fault, with a remedy if one is known.
// It waits without a bound only while other calls of the sinks use the connections, and each of those has its own bound.
func (p *Pool) Acquire(ctx context.Context) (*Connection, error) {
	if err := p.turn.begin(ctx, p.turns); err != nil {
		return nil, connectFault(err)
	}
	c, err := p.acquireWithinLimit(ctx)
	if err != nil {
		p.turn.end()
		return nil, err
	}
	if err := c.checkServer(); err != nil {
		c.Release(err)
		return nil, err
	}
	return c, nil
}

// acquireWithinLimit waits for one of the connections that are open already if the server refuses another.
func (p *Pool) acquireWithinLimit(ctx context.Context) (*Connection, error) {
	for retry, retried := sleep.NewBackOff(), false; ; retried = true {
		leave, err := p.limit.enter(ctx)
		if err != nil {
			return nil, connectFault(err)
		}
		c, err := p.acquireWritable(ctx)
		if err == nil {
			p.inUse.Add(1)
			c.leave = leave
			return c, nil
		}
		leave()
		if Code(err) != codeTooManyConnections || !p.lowerLimit(retried) || sleep.For(ctx, retry.NextBackOff()) != nil {
			return nil, connectFault(err)
		}
	}
}

// lowerLimit is called when the server has no connection left. It reports whether one of the sink's own will be free.
// The connections that are still being opened count only at a call's first refusal. After that they are mostly other retries.
func (p *Pool) lowerLimit(retried bool) bool {
	if p.parent != nil {
		return p.parent.lowerLimit(retried)
	}
	pool := p.current()
	stat := pool.Stat()
	open := stat.AcquiredConns() + stat.IdleConns()
	if open == 0 {
		return false
	}
	if !retried {
		open = stat.TotalConns()
	}
	p.limit.lower(int(open))
	if int(stat.IdleConns()) > p.limit.size() {
		pool.Reset() // no release would come to close these
	}
	return true
}

// acquireWritable returns a connection to a writable server if the address leads to one. Otherwise a sink that has never
// seen one gets a read-only connection, with which a command can still read the ledger. Any other sink gets an error,
// because a standby may show an older ledger than the one that it has already seen.
func (p *Pool) acquireWritable(ctx context.Context) (*Connection, error) {
	first, err := p.acquireInTime(ctx)
	if err != nil {
		return nil, err
	}
	if !first.isReadOnly(ctx) {
		p.sawPrimary.Store(true)
		return first, nil
	}
	first.from.Reset() // this also closes first when it is released
	substitute, err := p.useSubstitute()
	if err != nil {
		first.Conn.Release()
		return nil, err
	}
	if substitute == first.from {
		first.Conn.Release()
		return nil, pgconn.ErrReadOnlyConnection
	}
	writable, err := p.acquireInTime(ctx)
	if err != nil {
		p.dropSubstitute(substitute)
	}
	if err != nil && !p.sawPrimary.Load() {
		return first, nil
	}
	first.Conn.Release()
	if err == nil {
		p.sawPrimary.Store(true)
	}
	return writable, err
}

// acquireInTime gets a connection from the current pool. Whenever that takes too long, it removes the cause or names it.
func (p *Pool) acquireInTime(ctx context.Context) (*Connection, error) {
	for timeout, usedByOthers := acquireTimeout, false; ; {
		pool := p.current()
		bounded, cancel := context.WithTimeout(ctx, timeout)
		deadline, _ := bounded.Deadline()
		conn, err := pool.Acquire(bounded)
		cancel()
		switch {
		case err == nil:
			return &Connection{Conn: conn, pool: p, from: pool}, nil
		case ctx.Err() != nil:
			return nil, err
		case pool != p.given && pool != p.current():
			continue // the substitute was closed meanwhile
		case time.Now().Before(deadline):
			return nil, err
		}
		stat := pool.Stat()
		if stat.IdleConns() > 0 {
			pool.Reset() // a ping has had no answer, and the other idle connections would each take as long
		}
		size, exhausted := p.Exhausted()
		switch connecting := stat.ConstructingConns() > 0; {
		case connecting && pool.Config().ConnConfig.ConnectTimeout == 0:
			if _, err := p.useSubstitute(); err != nil {
				return nil, err
			}
		case connecting:
			timeout *= 2 // each of several hosts may take the whole connect timeout
		case exhausted && p.inUse.Load() == 0 && usedByOthers:
			return nil, &recovery.Fault{
				Cause: recovery.SinkFailed, Err: fmt.Errorf("all %d connections of the pool are in use outside the sink", size),
				Remedy: "Give the stream its own pool, with more connections than lanes",
			}
		}
		usedByOthers = exhausted && p.inUse.Load() == 0 // the first time, the ping may have held the last connection
	}
}
