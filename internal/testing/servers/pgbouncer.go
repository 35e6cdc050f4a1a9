package servers

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

// Each transaction gets another server connection, wiped of all that the last one left, so that whatever
// relies on a session fails at once and not now and then.
const pgBouncerSettings = `[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = ` + loopback + `
listen_port = %d
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s
pool_mode = transaction
server_round_robin = 1
server_reset_query_always = 1
`

// preparedSince is the minor version of PgBouncer 1 that learned to carry prepared statements.
const preparedSince = 21

// PgBouncer is a running PgBouncer in transaction mode, which carries no prepared statements.
type PgBouncer struct {
	dir    *supervise.Dir
	daemon *daemon
	url    string
}

// StartPgBouncer starts one before the server of a postgres:// URL, for that URL's user alone.
func StartPgBouncer(ctx context.Context, postgresURL string) (*PgBouncer, error) {
	u, err := url.Parse(postgresURL)
	if err != nil || u.User == nil || u.Port() == "" {
		return nil, errors.New("want a URL such as postgres://user:password@host:port/database")
	}
	program, err := Find(ctx, "pgbouncer", "")
	if err != nil {
		return nil, err
	}
	user, err := unprivileged()
	if err != nil {
		return nil, err
	}
	settings, err := pgBouncerSettingsFor(ctx, program, user)
	if err != nil {
		return nil, err
	}
	dir, err := supervise.NewDir(user.tempDir(), "tidemark-pgbouncer-")
	if err != nil {
		return nil, err
	}
	write := func(name, text string) error {
		return errors.Join(os.WriteFile(dir.Path(name), []byte(text), 0o600), user.chown(dir.Path(name)))
	}
	b := &PgBouncer{dir: dir, daemon: &daemon{
		name: "pgbouncer",
		command: func(port int) *exec.Cmd {
			cmd := user.command(program, dir.Path("pgbouncer.ini"))
			cmd.Err = errors.Join(cmd.Err, write("pgbouncer.ini", fmt.Sprintf(settings, u.Hostname(), u.Port(), port, dir.Path("users"))))
			return cmd
		},
		ready:    "process up",
		logPath:  dir.Path("pgbouncer.log"),
		cleanup:  supervise.Options{Dir: dir},
		pickPort: freePort,
	}}
	password, _ := u.User.Password()
	quote := func(s string) string { return `"` + strings.ReplaceAll(s, `"`, `""`) + `"` }
	if err = errors.Join(user.chown(dir.Path()), write("users", quote(u.User.Username())+" "+quote(password)+"\n")); err == nil {
		err = b.daemon.start(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.url = (&url.URL{Scheme: u.Scheme, User: u.User, Host: address(b.daemon.port), Path: u.Path, RawQuery: "sslmode=disable"}).String()
	return b, nil
}

// An older PgBouncer behaves as with max_prepared_statements = 0, and refuses the setting.
func pgBouncerSettingsFor(ctx context.Context, program string, user account) (string, error) {
	printed, err := run(ctx, user.command(program, "--version"), nil)
	if err != nil {
		return "", err
	}
	var major, minor int
	if _, err := fmt.Sscanf(printed, "PgBouncer %d.%d", &major, &minor); err == nil && major == 1 && minor < preparedSince {
		return pgBouncerSettings, nil
	}
	return pgBouncerSettings + "max_prepared_statements = 0\n", nil
}

// URL connects through it.
func (b *PgBouncer) URL() string { return b.url }

// Close stops it.
func (b *PgBouncer) Close() error {
	b.daemon.kill()
	return b.dir.Remove()
}
