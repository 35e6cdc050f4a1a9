package postgres

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"
)

// renewalConnections serve all of a sink's leases, of which a Kafka source has one for each partition.
const renewalConnections = 2

// renewals is the pool on which leases are renewed. It exists while any is held.
type renewals struct {
	mu     sync.Mutex
	pool   *pgxpool.Pool
	leases int
}

// join returns the pool, which has the settings of like, and the function that gives it up.
func (r *renewals) join(ctx context.Context, like *pgxpool.Pool) (pool *pgxpool.Pool, leave func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leases == 0 {
		config := like.Config()
		config.MaxConns, config.MinConns, config.MinIdleConns = renewalConnections, 0, 0
		r.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
		if err != nil {
			return nil, nil, err
		}
	}
	r.leases++
	return r.pool, sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.leases--
		if r.leases == 0 {
			go r.pool.Close() // it waits for a cancel request to a server that may not answer, and a stop must not
		}
	}), nil
}
