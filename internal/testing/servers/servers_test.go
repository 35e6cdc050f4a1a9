package servers

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// The faults are tested through package integration, which exports them.

const ownerEnv = "SERVERS_TEST_OWNER"

func TestMain(m *testing.M) {
	if os.Getenv(ownerEnv) != "" {
		fmt.Fprintln(os.Stderr, actAsOwner(context.Background()))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// actAsOwner starts servers, prints their addresses and folders, and waits to
// be killed.
func actAsOwner(ctx context.Context) error {
	pg, err := StartPostgres(ctx, PostgresOptions{})
	if err != nil {
		return err
	}
	rs, err := StartReplicaSet(ctx, ReplicaSetOptions{})
	if err != nil {
		return err
	}
	if err := pg.daemon.proc.Freeze(ctx); err != nil {
		return err
	}
	left := []string{address(pg.daemon.port), rs.hosts(), pg.dir.Path(), rs.dir.Path()}
	for _, t := range templates.byProgram {
		left = append(left, t.dir.Path())
	}
	fmt.Println(strings.Join(left, "\t"))
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, pg.Close(), rs.Close())
}

func TestKilledOwnerLeavesNoServerOrData(t *testing.T) {
	owner := exec.Command(os.Args[0])
	owner.Env = append(os.Environ(), ownerEnv+"=1")
	owner.Stderr = os.Stderr
	_, err := owner.StdinPipe()
	noError(t, err)
	out, err := owner.StdoutPipe()
	noError(t, err)
	noError(t, owner.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	_ = owner.Process.Kill()
	_ = owner.Wait()
	noError(t, err)

	left := strings.Split(strings.TrimSpace(line), "\t")
	noError(t, poll(t.Context(), "the servers to go", func(context.Context) error {
		for _, addr := range left[:2] {
			l, err := net.Listen("tcp", addr)
			if err != nil {
				return err
			}
			_ = l.Close()
		}
		for _, dir := range left[2:] {
			if _, err := os.Stat(dir); err == nil {
				return fmt.Errorf("%s is still there", dir)
			}
		}
		return nil
	}))
}

func setting(t *testing.T, pg *Postgres, expression string) (value string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), pg.URL())
	noError(t, err)
	noError(t, conn.QueryRow(t.Context(), "select "+expression).Scan(&value))
	noError(t, conn.Close(t.Context()))
	return value
}

func TestPostgresRestartsAndCloses(t *testing.T) {
	pg, err := StartPostgres(t.Context(), PostgresOptions{DefaultSettings: true, Settings: map[string]string{"work_mem": "7MB"}})
	noError(t, err)
	defer func() { _ = pg.Close() }()
	noError(t, pg.Crash(t.Context()))
	if _, err := pgx.Connect(t.Context(), pg.URL()); err == nil {
		t.Fatal("the killed server answers")
	}
	noError(t, pg.Restart(t.Context()))

	for expression, want := range map[string]string{
		"current_setting('fsync')":           "on",
		"current_setting('work_mem')":        "7MB",
		"current_setting('server_encoding')": "UTF8",
		// Both need files of the installation, which the server's user must reach.
		"(timestamptz '2020-01-01 00:00Z' at time zone 'Asia/Tokyo')::text": "2020-01-01 09:00:00",
		"to_tsvector('english', 'the tides')::text":                         "'tide':2",
	} {
		if got := setting(t, pg, expression); got != want {
			t.Errorf("%s is %s, want %s", expression, got, want)
		}
	}
	noError(t, pg.Close())
	if _, err := os.Stat(pg.dir.Path()); err == nil || pg.daemon.running() {
		t.Error("the server or its data outlived Close")
	}
}

func TestTakenPortIsGivenUp(t *testing.T) {
	taken, err := net.Listen("tcp", address(0))
	noError(t, err)
	defer func() { _ = taken.Close() }()
	picks := 0
	takenFirst := func() int {
		picks++
		if picks == 1 {
			return taken.Addr().(*net.TCPAddr).Port
		}
		return freePort()
	}

	pg, err := startPostgres(t.Context(), PostgresOptions{}, takenFirst)
	noError(t, err)
	defer func() { _ = pg.Close() }()
	if picks < 2 {
		t.Error("Postgres claims the taken port")
	}

	program, err := Find(t.Context(), "mongodb", "")
	noError(t, err)
	n, err := newMongod(pg.dir, "mongod", program, MongoOptions{})
	noError(t, err)
	defer n.close()
	picks, n.pickPort = 0, takenFirst
	noError(t, n.start(t.Context()))
	if picks < 2 {
		t.Error("mongod claims the taken port")
	}
}

func TestFailedStartQuotesTheLog(t *testing.T) {
	_, err := StartPostgres(t.Context(), PostgresOptions{Settings: map[string]string{"no_such_setting": "1"}})
	wantErrorText(t, err, `unrecognized configuration parameter "no_such_setting"`)
	_, err = StartReplicaSet(t.Context(), ReplicaSetOptions{MongoOptions: MongoOptions{Args: []string{"--storageEngine", "paper"}}})
	wantErrorText(t, err, "paper")
	_, err = StartCluster(t.Context(), ClusterOptions{MongoOptions: MongoOptions{Args: []string{"--noSuchFlag"}}})
	wantErrorText(t, err, "noSuchFlag")
}

func TestStandaloneHasNoChangeStreams(t *testing.T) {
	server, err := StartStandalone(t.Context(), MongoOptions{})
	noError(t, err)
	defer func() { noError(t, server.Close()) }()
	client, err := mongo.Connect(options.Client().ApplyURI(server.URL()))
	noError(t, err)
	defer func() { _ = client.Disconnect(t.Context()) }()
	_, err = client.Watch(t.Context(), mongo.Pipeline{})
	wantErrorText(t, err, "only supported on replica sets")
}
