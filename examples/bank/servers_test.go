package main

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// readModelsMatchEvents compares both tables with a replay of each account's events.
func readModelsMatchEvents(ctx context.Context, db integration.Databases) error {
	events := newStore(db.MongoDB)
	var ids []string
	if err := events.events.Distinct(ctx, "aggregateId", bson.M{}).Decode(&ids); err != nil {
		return err
	}
	for _, id := range ids {
		want, version, err := events.load(ctx, id)
		if err != nil {
			return err
		}
		var got Account
		var sequence, booked int64
		const query = `select state, sequence, (select coalesce(sum(cents), 0) from statement where account = id) from balances where id = $1`
		if err := db.Postgres.QueryRow(ctx, query, id).Scan(&got, &sequence, &booked); err != nil {
			return fmt.Errorf("read %s: %w", id, err)
		}
		if !reflect.DeepEqual(got, want) || sequence != version || booked != want.Cents {
			return fmt.Errorf("%s is %+v at %d with %d in its statement, want %+v at %d", id, got, sequence, booked, want, version)
		}
	}
	return nil
}

const accounts = 20

func openAccounts(ctx context.Context, db integration.Databases) error {
	events := newStore(db.MongoDB)
	err := events.prepare(ctx)
	for n := 0; n < accounts && err == nil; n++ {
		id := fmt.Sprint("account-", n)
		err = errors.Join(events.open(ctx, id, "Ada"), events.move(ctx, id, typeDeposited, 900), events.move(ctx, id, typeWithdrawn, 800))
	}
	return err
}

func TestBankSurvivesFailover(t *testing.T) {
	integration.Failover(t, integration.Scenario{
		Projectors: []postgres.Projector{balances, statements[2]},
		Copy:       true,
		Lanes:      4,
		Faults:     []integration.Fault{integration.LoseCommitReply, integration.RestartStream, integration.StepDown},
		Setup:      openAccounts,
		Workload: func(ctx context.Context, r integration.Round) error {
			id, eventType := fmt.Sprint("account-", r.Rand.IntN(accounts)), []string{typeDeposited, typeWithdrawn}[r.Rand.IntN(2)]
			if err := newStore(r.MongoDB).move(ctx, id, eventType, 1+r.Rand.Int64N(200)); !errors.Is(err, errOverdrawn) {
				return err
			}
			return nil
		},
		Check: readModelsMatchEvents,
	})
}

func TestProgramAppendsOptimisticallyAndUpgradesItsStatement(t *testing.T) {
	rs, pg := integration.StartReplicaSet(t), integration.StartPostgres(t)
	db := integration.Databases{MongoDB: rs.Database(), Postgres: pg.Pool()}
	t.Setenv("MONGODB_URL", rs.URL())
	t.Setenv("MONGODB_DATABASE", db.MongoDB.Name())
	t.Setenv("POSTGRES_URL", pg.URL())
	bank := func(args ...string) error { return run(t.Context(), 1, args) }
	if err := errors.Join(bank("open", "ada", "Ada"), bank("deposit", "ada", "500")); err != nil {
		t.Fatal(err)
	}

	// Only five of these withdrawals are covered, however they interleave.
	var withdrawals errgroup.Group
	for range 8 {
		withdrawals.Go(func() error { return newStore(db.MongoDB).move(t.Context(), "ada", typeWithdrawn, 100) })
	}
	if err := withdrawals.Wait(); !errors.Is(err, errOverdrawn) {
		t.Fatalf("the withdrawals gave %v", err)
	}

	for i, query := range []string{`select sum(cents) = 30 from statement`, `select sum(deposited) = 560 and sum(withdrawn) = 500 from statement`} {
		ctx, stop := context.WithCancel(t.Context())
		var program errgroup.Group
		program.Go(func() error { return run(ctx, i+1, []string{"project"}) })
		if err := bank("deposit", "ada", "30"); err != nil {
			t.Fatal(err)
		}
		integration.Eventually(t, fmt.Sprint("version ", i+1), func() error {
			var right bool
			if err := db.Postgres.QueryRow(ctx, query).Scan(&right); err != nil || !right {
				return errors.Join(errors.New("the statement is wrong"), err)
			}
			return readModelsMatchEvents(ctx, db)
		})
		stop()
		if err := program.Wait(); err != nil {
			t.Fatal(err)
		}
	}
}
