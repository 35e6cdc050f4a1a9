package monitor

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// connections counts a node's on the servers.
func (s *site) connections() (toMongoDB, toPostgres int) {
	s.t.Helper()
	var ops []bson.Raw
	cursor, err := s.rs.Client().Database("admin").Aggregate(s.t.Context(), bson.A{
		bson.M{"$currentOp": bson.M{"allUsers": true, "idleConnections": true}}, bson.M{"$match": bson.M{"appName": appName}},
	})
	s.must(err)
	s.must(cursor.All(s.t.Context(), &ops))
	s.must(s.pg.Pool().QueryRow(s.t.Context(),
		`select count(*) from pg_stat_activity where application_name = $1 or application_name like 'tidemark epoch%'`, appName).Scan(&toPostgres))
	return len(ops), toPostgres
}

// goroutines returns the stacks of all but the links', which come and go with the connections.
func goroutines() []string {
	dump := make([]byte, 1<<23)
	stacks := strings.Split(string(dump[:runtime.Stack(dump, true)]), "\n\n")
	return slices.DeleteFunc(stacks, func(stack string) bool { return strings.Contains(stack, "internal/testing/faultnet") })
}

func (s *site) noLeaksOver200Recoveries() {
	streams := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
	s.connections() // so that the test's own clients have their goroutines
	var failures atomic.Int32
	n := s.start(time.Second, func(context.Context, postgres.Tx, pipeline.Change[bson.Raw]) error {
		if failures.Add(-1) >= 0 {
			return errors.New("boom")
		}
		return nil
	}, streams...)
	s.awaitWell(n, len(streams))
	s.write()
	s.awaitWell(n, len(streams))
	before := len(goroutines())
	toMongoDB, toPostgres := s.connections()
	if toMongoDB == 0 || toPostgres == 0 {
		s.t.Fatalf("the servers show %d and %d connections", toMongoDB, toPostgres)
	}

	recoveries := func() float64 {
		return value(n.Monitor, "tidemark_reopens_total") - value(n.Monitor, "tidemark_reopens_total", "cause=planned")
	}
	for round := 0; recoveries() < 200; round++ {
		switch round % 3 {
		case 0:
			n.toMongoDB.Cut()
			n.toMongoDB.Heal()
		case 1:
			n.toPostgres.LoseCommitReply()
			n.toPostgres.Cut()
			n.toPostgres.Heal()
		case 2:
			failures.Store(2 * int32(len(streams)))
		}
		s.write()
		s.awaitWell(n, len(streams))
	}

	// Pools may have grown, by a connection for each stream. A leak of one for each recovery of any one kind
	// is more than that.
	integration.Eventually(s.t, "the counts to settle", func() error {
		nowMongoDB, nowPostgres := s.connections()
		if now := len(goroutines()); now > before+2*len(streams) || nowMongoDB > toMongoDB+len(streams) || nowPostgres > toPostgres+len(streams) {
			return fmt.Errorf("goroutines went from %d to %d, connections to MongoDB from %d to %d, and to Postgres from %d to %d",
				before, now, toMongoDB, nowMongoDB, toPostgres, nowPostgres)
		}
		return nil
	})
	n.stop()
	integration.Eventually(s.t, "all that was borrowed to be given back", func() error {
		if conns, sessions := n.pool.Stat().AcquiredConns(), n.client.NumberSessionsInProgress(); conns > 0 || sessions > 0 {
			return fmt.Errorf("%d connections and %d sessions are in use", conns, sessions)
		}
		return nil
	})
	n.close()
	integration.Eventually(s.t, "nothing to be left", func() error {
		if toMongoDB, toPostgres := s.connections(); toMongoDB+toPostgres > 0 {
			return fmt.Errorf("%d connections to MongoDB and %d to Postgres", toMongoDB, toPostgres)
		}
		text := strings.Join(goroutines(), "\n\n")
		for _, ours := range []string{"tidemark/pipeline.", "tidemark/sinks/", "tidemark/sources/", "monitor.ask", "watermill"} {
			if strings.Contains(text, ours) {
				return fmt.Errorf("a goroutine is in %s:\n%s", ours, text)
			}
		}
		return nil
	})
}
