package servers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

// quitLimit covers the five seconds after which a quitting Postgres kills the
// children that do not answer.
const quitLimit = 15 * time.Second

// PostgresOptions configure a Postgres server. The zero value suits a test.
type PostgresOptions struct {
	// Version is a major version such as "18". Empty takes
	// $TIDEMARK_POSTGRES_VERSION, else any installed 14 or later, else 18.
	Version string
	// DefaultSettings leaves the server as initdb configures it, for measuring.
	// Otherwise fsync is off: commits survive a crash of the server's processes,
	// though not of the machine.
	DefaultSettings bool
	// TLS refuses plain connections. URL then verifies the server against a CA of its own.
	TLS bool
	// Settings are more server settings, by name.
	Settings map[string]string
}

// Postgres is a running Postgres server that asks for a password.
type Postgres struct {
	dir     *supervise.Dir
	url     string
	program string
	user    account
	opts    PostgresOptions

	mu     sync.Mutex
	daemon *daemon
}

// StartPostgres starts an empty server and waits until it takes connections.
func StartPostgres(ctx context.Context, opts PostgresOptions) (*Postgres, error) {
	return startPostgres(ctx, opts, freePort)
}

func startPostgres(ctx context.Context, opts PostgresOptions, pickPort func() int) (*Postgres, error) {
	program, err := Find(ctx, "postgres", opts.Version)
	if err != nil {
		return nil, err
	}
	user, err := unprivileged()
	if err != nil {
		return nil, err
	}
	tmpl, err := templateFor(ctx, program, user)
	if err != nil {
		return nil, err
	}
	p, err := newPostgres(program, user, opts, pickPort)
	if err != nil {
		return nil, err
	}
	dir := p.dir
	if err := errors.Join(tmpl.copyTo(dir.Path("data"), user), user.chown(dir.Path())); err != nil {
		return nil, errors.Join(fmt.Errorf("make a data folder for Postgres: %w", err), p.Close())
	}
	query := url.Values{"sslmode": {"disable"}}
	if opts.TLS {
		query = url.Values{"sslmode": {"verify-full"}, "sslrootcert": {dir.Path("data", caFile)}}
		if err := requireTLS(dir.Path("data"), user); err != nil {
			return nil, errors.Join(err, p.Close())
		}
	}
	if err := p.daemon.start(ctx); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	p.url = (&url.URL{
		Scheme: "postgres", User: url.UserPassword(postgresUser, tmpl.password),
		Host: address(p.daemon.port), Path: "/postgres", RawQuery: query.Encode(),
	}).String()
	return p, nil
}

// newPostgres returns a server that has no data yet and is not running.
func newPostgres(program string, user account, opts PostgresOptions, pickPort func() int) (*Postgres, error) {
	dir, err := supervise.NewDir(user.tempDir(), "tidemark-postgres-")
	if err != nil {
		return nil, err
	}
	args := append([]string{"-D", dir.Path("data")}, opts.args()...)
	return &Postgres{dir: dir, program: program, user: user, opts: opts, daemon: &daemon{
		name: "postgres",
		command: func(port int) *exec.Cmd {
			return user.command(program, append([]string{"-p", strconv.Itoa(port)}, args...)...)
		},
		ready:    "ready to accept connections",
		logPath:  dir.Path("postgres.log"),
		cleanup:  supervise.Options{Dir: dir, QuitFirst: true},
		pickPort: pickPort,
	}}, nil
}

func requireTLS(data string, user account) error {
	return errors.Join(
		writeCertificates(data), user.chown(filepath.Join(data, serverFile)),
		os.WriteFile(filepath.Join(data, "pg_hba.conf"), []byte("hostssl all all "+loopback+"/32 scram-sha-256\n"), 0o600),
	)
}

func (o PostgresOptions) args() []string {
	settings := map[string]string{"listen_addresses": loopback, "unix_socket_directories": ""}
	if !o.DefaultSettings {
		settings["fsync"] = "off"
		settings["shared_buffers"] = "32MB"
		// Shared memory is kept in the data folder, so that a crash leaves nothing in /dev/shm.
		settings["dynamic_shared_memory_type"] = "mmap"
	}
	if o.TLS {
		settings["ssl"], settings["ssl_cert_file"], settings["ssl_key_file"] = "on", serverFile, serverFile
	}
	maps.Copy(settings, o.Settings)
	var args []string
	for name, value := range settings {
		args = append(args, "-c", name+"="+value)
	}
	return args
}

// URL connects to the database postgres as its superuser. It stays valid across
// Restart.
func (p *Postgres) URL() string { return p.url }

// Crash kills all the server's processes with SIGKILL. It does nothing to a
// server that is down.
func (p *Postgres) Crash(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.daemon.running() {
		return nil
	}
	if err := p.daemon.proc.KillWithChildren(ctx); err != nil {
		return fmt.Errorf("crash Postgres: %w", err)
	}
	p.freeSharedMemory()
	return nil
}

// freeSharedMemory removes the System V segment of a killed server, which would
// otherwise stay until the machine restarts. macOS allows only 32 of them.
func (p *Postgres) freeSharedMemory() {
	const segmentLine = 6 // "key id"
	text, _ := os.ReadFile(p.dir.Path("data", "postmaster.pid"))
	lines := strings.Split(string(text), "\n")
	if len(lines) <= segmentLine {
		return
	}
	var key, id int
	if _, err := fmt.Sscan(lines[segmentLine], &key, &id); err == nil {
		_, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil)
	}
}

// Restart starts the server after Crash, and waits until it has recovered.
// It does nothing to a server that is up.
func (p *Postgres) Restart(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.daemon.restart(ctx)
}

// Close stops the server and deletes its data.
func (p *Postgres) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.daemon.running() {
		ctx, cancel := context.WithTimeout(context.Background(), quitLimit)
		defer cancel()
		if _, err := p.daemon.proc.Stop(ctx, syscall.SIGQUIT); err != nil {
			p.daemon.kill()
		}
	}
	return p.dir.Remove()
}
