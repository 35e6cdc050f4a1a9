package integration

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
)

// silence is how long a test listens for something that must not come.
const silence = 300 * time.Millisecond

func isClosed(ch <-chan struct{}) bool { return closed(ch)() }

// wantCutOff checks that client has no way to any server but through link.
func wantCutOff(t *testing.T, link *Link, client *mongo.Client) {
	t.Helper()
	noError(t, client.Ping(t.Context(), nil))
	link.Cut()
	for range 3 {
		ctx, cancel := context.WithTimeout(t.Context(), silence)
		err := client.Ping(ctx, readpref.Nearest())
		cancel()
		if err == nil {
			t.Fatal("the client went round the cut link")
		}
	}
	link.Heal()
	Eventually(t, "the healed link", func() error { return client.Ping(t.Context(), nil) })
}

func TestCutResetsOldAndNewConnectionsUntilHealed(t *testing.T) {
	link := StartPostgres(t).Link()
	conn := dialPostgres(t, link.URL())
	link.Cut()
	if conn.Ping(t.Context()) == nil {
		t.Error("a connection survived the cut")
	}
	if _, err := pgx.Connect(t.Context(), link.URL()); err == nil {
		t.Error("a new connection got through the cut")
	}
	link.Heal()
	noError(t, dialPostgres(t, link.URL()).Ping(t.Context()))
}

func TestStallHoldsBytesAndClosesUntilHealed(t *testing.T) {
	pg := StartPostgres(t)
	link := pg.Link()
	waiting, leaving := dialPostgres(t, link.URL()), dialPostgres(t, link.URL())
	session := fmt.Sprintf("pg_stat_activity where pid = %d", leaving.PgConn().PID())

	link.Stall()
	noError(t, leaving.PgConn().Conn().Close())
	answer := make(chan error, 1)
	go func() { answer <- waiting.Ping(t.Context()) }()
	ctx, cancel := context.WithTimeout(t.Context(), silence)
	defer cancel()
	if _, err := pgx.Connect(ctx, link.URL()); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a new connection gave %v, want a timeout", err)
	}
	if len(answer) > 0 || countOf(t, pg, session) != 1 {
		t.Fatal("a query or a close got through the stall")
	}

	link.Heal()
	noError(t, <-answer)
	Eventually(t, "the close to arrive", func() error {
		if countOf(t, pg, session) != 0 {
			return errors.New("the session is still there")
		}
		return nil
	})
}

func TestSlowDelaysBothDirections(t *testing.T) {
	const delay, size = 200 * time.Millisecond, 2 << 20
	link := StartPostgres(t).Link()
	conn := dialPostgres(t, link.URL())
	link.Slow(delay)
	start := time.Now()
	results, err := conn.PgConn().Exec(t.Context(), fmt.Sprintf("select repeat('x', 1024) from generate_series(1, %d)", size/1024)).ReadAll()
	noError(t, err)
	if took := time.Since(start); took < 2*delay {
		t.Errorf("a round trip took %v with a delay of %v", took, delay)
	}
	if rows := len(results[0].Rows); rows != size/1024 {
		t.Errorf("%d rows arrived", rows)
	}
}

func TestLostCommitReplyStillCommits(t *testing.T) {
	pg := StartPostgres(t)
	link := pg.Link()
	execSQL(t, dialPostgres(t, pg.URL()), "create table t (style text)")
	ctx := t.Context()

	for style, commit := range map[string]func(conn *pgx.Conn, insert string) error{
		"transaction": func(conn *pgx.Conn, insert string) error {
			return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, insert)
				return err
			})
		},
		"one simple query": func(conn *pgx.Conn, insert string) error {
			_, err := conn.Exec(ctx, "begin; "+insert+"; end")
			return err
		},
		"pipelined batch": func(conn *pgx.Conn, insert string) error {
			var batch pgx.Batch
			for _, sql := range []string{"start transaction", insert, "commit"} {
				batch.Queue(sql)
			}
			return conn.SendBatch(ctx, &batch).Close()
		},
		"prepared commit": func(conn *pgx.Conn, insert string) error {
			_, prepareErr := conn.Prepare(ctx, "finish", "commit")
			_, beginErr := conn.Exec(ctx, "begin; "+insert)
			_, err := conn.PgConn().ExecPrepared(ctx, "finish", nil, nil, nil).Close()
			return errors.Join(prepareErr, beginErr, err)
		},
	} {
		t.Run(style, func(t *testing.T) {
			conn := dialPostgres(t, link.URL())
			lost := link.LoseCommitReply()
			err := commit(conn, "insert into t values ('"+style+"')")
			if err == nil || !isClosed(lost) || conn.Ping(ctx) == nil {
				t.Fatalf("the commit gave %v, lost: %t; want a broken connection", err, isClosed(lost))
			}
			if n := countOf(t, pg, "t where style = '"+style+"'"); n != 1 {
				t.Fatalf("%d rows were committed, want 1", n)
			}
			noError(t, commit(dialPostgres(t, link.URL()), "select 1"))
		})
	}

	t.Run("can be aimed at a transaction that inserts", func(t *testing.T) {
		conn := dialPostgres(t, link.URL())
		lost := link.postgres.LoseInsertCommitReply()
		execSQL(t, conn, "insert into t values ('before')")
		execSQL(t, conn, "begin; update t set style = style; commit")
		if _, err := conn.Exec(ctx, "begin; insert into t values ('aimed'); commit"); err == nil || !isClosed(lost) {
			t.Fatalf("the commit gave %v, lost: %t", err, isClosed(lost))
		}
	})
	t.Run("only a commit counts", func(t *testing.T) {
		conn := dialPostgres(t, link.URL())
		lost := link.LoseCommitReply()
		for _, sql := range []string{"select 'COMMIT'", "insert into t values ('alone')", "begin; rollback", "commit", "begin"} {
			execSQL(t, conn, sql)
		}
		if _, err := conn.Exec(ctx, "select 1/0"); err == nil {
			t.Fatal("the transaction did not fail")
		}
		execSQL(t, conn, "commit")
		if isClosed(lost) {
			t.Fatal("a reply was lost though no transaction committed")
		}
	})
}

// wantNoAnswer fails the test unless a statement on conn times out.
func wantNoAnswer(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), silence)
	defer cancel()
	if _, err := conn.Exec(ctx, sql); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("%s gave %v, want a timeout", sql, err)
	}
}

func TestHalfWorkingPostgres(t *testing.T) {
	pg := StartPostgres(t)
	execSQL(t, dialPostgres(t, pg.URL()), "create table t (n int)")

	t.Run("Silence spares new connections", func(t *testing.T) {
		link := pg.Link()
		old := dialPostgres(t, link.URL())
		link.Silence()
		wantNoAnswer(t, old, "select")
		noError(t, dialPostgres(t, link.URL()).Ping(t.Context()))
	})
	t.Run("SilenceAfter loses the reply to one request", func(t *testing.T) {
		link := pg.Link()
		hit, spared := dialPostgres(t, link.URL()), dialPostgres(t, link.URL())
		silent := link.SilenceAfter("(7)")
		noError(t, hit.Ping(t.Context()))
		answer := make(chan error, 1)
		go func() {
			_, err := hit.Exec(t.Context(), "insert into t values (7)")
			answer <- err
		}()
		<-silent
		execSQL(t, spared, "insert into t values (7)")
		Eventually(t, "both inserts", func() error {
			if n := countOf(t, pg, "t"); n != 2 {
				return fmt.Errorf("there are %d rows", n)
			}
			return nil
		})
		link.Heal()
		if <-answer == nil {
			t.Error("the silent connection delivered its reply")
		}
	})
	t.Run("a connection made during LeadTo stays on the standby", func(t *testing.T) {
		link := pg.Link()
		link.LeadTo(pg.StartStandby())
		during := dialPostgres(t, link.URL())
		link.Heal()
		_, err := during.Exec(t.Context(), "insert into t values (1)")
		wantErrorText(t, err, "25006")
		execSQL(t, dialPostgres(t, link.URL()), "insert into t values (1)")
	})
	t.Run("Overload pauses a backend", func(t *testing.T) {
		conn := dialPostgres(t, pg.URL())
		end := pg.Overload()
		Eventually(t, "a slow answer", func() error {
			start := time.Now()
			noError(t, conn.Ping(t.Context()))
			if time.Since(start) < silence {
				return errors.New("the answer was quick")
			}
			return nil
		})
		end()
		noError(t, conn.Ping(t.Context()))
	})
}
