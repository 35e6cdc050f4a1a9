package servers

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// StartStandby starts a read-only server that streams this one's changes, and waits until it takes connections.
func (p *Postgres) StartStandby(ctx context.Context) (*Postgres, error) {
	standby, err := newPostgres(p.program, p.user, p.opts, freePort)
	if err != nil {
		return nil, err
	}
	standby.daemon.ready = "ready to accept read-only connections"
	if err := standby.follow(ctx, p.url); err != nil {
		return nil, errors.Join(err, standby.Close())
	}
	standby.url = strings.Replace(p.url, p.Address(), standby.Address(), 1)
	return standby, nil
}

func (p *Postgres) follow(ctx context.Context, primaryURL string) error {
	if err := p.user.chown(p.dir.Path()); err != nil {
		return err
	}
	backup := p.user.command(sibling(p.program, "pg_basebackup"),
		"--dbname", primaryURL, "--pgdata", p.dir.Path("data"), "--write-recovery-conf", "--checkpoint", "fast", "--no-sync")
	if _, err := run(ctx, backup, p.dir); err != nil {
		return fmt.Errorf("run pg_basebackup: %w", err)
	}
	return p.daemon.start(ctx)
}

// Address is the server's host and port.
func (p *Postgres) Address() string { return address(p.daemon.port) }
