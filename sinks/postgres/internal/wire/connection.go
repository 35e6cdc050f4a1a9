package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/internal/limits"
)

const (
	// callTimeout bounds a call outside an attempt, unless its caller has set a deadline.
	callTimeout = 20 * time.Second
	// closeGrace is how long pgx gets to cancel a failed connection's statement and to tell the server that it is leaving.
	closeGrace = time.Second
)

// Use runs f on a connection from the pool, and passes its error through WithRemedy. If ctx has no deadline, the
// connection is closed when f has taken callTimeout.
func Use(ctx context.Context, pool *Pool, f func(*Session) error) (err error) {
	bounded := ctx
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, callTimeout)
		defer cancel()
	}
	c, err := pool.Acquire(bounded)
	if err != nil {
		return err
	}
	defer func() { c.Release(err) }()
	if bounded == ctx {
		return WithRemedy(f(NewSession(ctx, c.Conn)))
	}
	stop := context.AfterFunc(bounded, c.Interrupter())
	err = f(NewSession(ctx, c.Conn))
	if interrupted := !stop(); interrupted {
		c.close() // the pool must not lend it again, even if f has just succeeded
		if err != nil && ctx.Err() == nil {
			err = NoReply(callTimeout)
		}
	}
	return WithRemedy(err)
}

// NoReply returns the error for a request that was given up after this long.
func NoReply(waited time.Duration) error {
	return fmt.Errorf("no reply from Postgres in %s: %w", waited, context.DeadlineExceeded)
}

// Connection is a connection that a Pool has lent.
type Connection struct {
	Conn *pgxpool.Conn

	pool  *Pool
	from  *pgxpool.Pool
	leave func() // gives back its place under the limit; it is nil once the connection is released
}

// isReadOnly costs a round trip only if the server has said so unasked. A pooler may repeat what an earlier server said.
func (c *Connection) isReadOnly(ctx context.Context) bool {
	pg := c.Conn.Conn().PgConn()
	if pg.ParameterStatus("in_hot_standby") != "on" && pg.ParameterStatus("default_transaction_read_only") != "on" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, limits.PostgresConnectTimeout)
	defer cancel()
	return pgconn.ValidateConnectTargetSessionAttrsReadWrite(ctx, pg) != nil
}

// Release returns the connection to its pool, unless that has been done. err is the outcome of its last use.
func (c *Connection) Release(err error) {
	if c.leave == nil {
		return
	}
	pg := c.Conn.Conn().PgConn()
	switch limit := c.pool.limit.size(); {
	case Code(err) == codeReadOnly, errors.Is(err, context.DeadlineExceeded) && pg.IsClosed():
		c.from.Reset()
	case limit > 0 && int(c.from.Stat().TotalConns()) > limit:
		c.close()
	}
	finishClosing(pg)
	c.Conn.Release()
	c.pool.inUse.Add(-1)
	c.leave()
	c.leave = nil
	c.pool.turn.end()
}

// Interrupter returns a function that closes the connection's socket, so that a call that waits on it fails. Any
// goroutine may call that function.
func (c *Connection) Interrupter() func() { return socketCloser(c.Conn.Conn().PgConn()) }

// finishClosing frees the place of a connection that has failed. Its pool would wait up to 15 seconds for the server.
func finishClosing(pg *pgconn.PgConn) {
	if pg.IsClosed() {
		time.AfterFunc(closeGrace, socketCloser(pg))
	}
}

func socketCloser(pg *pgconn.PgConn) func() {
	socket := pg.Conn()
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn() // closing the TLS connection would first wait to write to the server
	}
	return func() { _ = socket.Close() } // it fails only if it is closed already
}

func (c *Connection) close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	_ = c.Conn.Conn().Close(ctx) // it is closed even after an error
}
