package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/dispatch"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// These tests need no server.

func encode[E any](event E) bson.Raw {
	document, _ := bson.Marshal(event) // every event can be encoded
	return document
}

func TestAccountFollowsItsEvents(t *testing.T) {
	var account Account
	for _, event := range []bson.Raw{
		encode(Opened{Header{Type: typeOpened}, "Ada"}),
		encode(Moved{Header{Type: typeDeposited}, 500}),
		encode(Moved{Header{Type: typeWithdrawn}, 450}),
		encode(Moved{Header{Type: typeDeposited}, 70}),
	} {
		var err error
		account, err = apply(account, event)
		if err != nil {
			t.Fatal(err)
		}
	}
	if account.Owner != "Ada" || account.Cents != 120 || *account.Lowest != 50 {
		t.Errorf("the account is %+v", account)
	}
}

func TestAccountRejectsAnOverdraftAndAnUnknownType(t *testing.T) {
	if _, err := withdraw(Account{Cents: 5}, Moved{Cents: 6}); !errors.Is(err, errOverdrawn) {
		t.Errorf("an overdraft gave %v", err)
	}
	if _, err := apply(Account{}, encode(Header{Type: "frozen"})); !errors.Is(err, dispatch.ErrUnknownType) {
		t.Errorf("an unknown type gave %v", err)
	}
}

// recorder takes the place of a postgres.Tx, and keeps the arguments of each statement.
type recorder struct{ calls []string }

func (r *recorder) Exec(_ context.Context, _ string, args ...any) (pgconn.CommandTag, error) {
	r.calls = append(r.calls, fmt.Sprintf("%v", args))
	return pgconn.CommandTag{}, nil
}

func TestStatementBooksAWithdrawalInItsMonth(t *testing.T) {
	tx, project := &recorder{}, addToStatement[*recorder](upsertNet)
	for _, event := range []bson.Raw{
		encode(Opened{Header{Account: "ada", Type: typeOpened}, "Ada"}),
		encode(Moved{Header{Account: "ada", Type: typeWithdrawn, At: time.Date(2026, 3, 31, 23, 59, 0, 0, time.UTC)}, 450}),
	} {
		if err := project(t.Context(), tx, pipeline.Change[bson.Raw]{Op: pipeline.OpInsert, Document: &event}); err != nil {
			t.Fatal(err)
		}
	}
	if want := []string{"[ada 2026-03-01 -450]"}; !slices.Equal(tx.calls, want) {
		t.Errorf("the projector wrote %v, want %v", tx.calls, want)
	}
}
