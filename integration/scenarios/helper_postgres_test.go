package scenarios

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

func (e *env) sql(statement string) {
	e.t.Helper()
	_, err := e.pg.Pool().Exec(e.t.Context(), statement)
	e.must(err)
}

// resetPostgres removes what earlier subtests have left on a shared server.
func (e *env) resetPostgres() {
	e.t.Helper()
	e.sql(`drop schema if exists public, tidemark cascade; create schema public`)
}

// queryValue runs a query that returns one row with one column, and returns that value.
func queryValue[T any](e *env, query string) T {
	e.t.Helper()
	var v T
	e.must(e.pg.Pool().QueryRow(e.t.Context(), query).Scan(&v))
	return v
}

func wantValue[T comparable](e *env, query string, want T) {
	e.t.Helper()
	if got := queryValue[T](e, query); got != want {
		e.t.Fatalf("%s: got %v, want %v", query, got, want)
	}
}

// wantRows checks a query's rows. They are written as Postgres prints records, sorted, with spaces between them.
func (e *env) wantRows(query, want string) {
	e.t.Helper()
	wantValue(e, `select coalesce(string_agg(r::text, ' ' order by r::text collate "C"), '') from (`+query+`) r`, want)
}

// awaitTrue waits until a query returns true.
func (e *env) awaitTrue(query string) {
	e.t.Helper()
	integration.Eventually(e.t, query, func() error {
		var holds bool
		err := e.pg.Pool().QueryRow(e.t.Context(), query).Scan(&holds)
		if err == nil && !holds {
			err = fmt.Errorf("it is false")
		}
		return err
	})
}

// compareMirror returns the first difference between a collection and its table.
func (e *env) compareMirror(c *mongo.Collection, table string) error {
	ctx := e.t.Context()
	rows, _ := e.pg.Pool().Query(ctx, `select id, doc from `+table)
	var id string
	var doc []byte
	have := map[string][]byte{}
	if _, err := pgx.ForEachRow(rows, []any{&id, &doc}, func() error { have[id] = doc; return nil }); err != nil {
		return err
	}
	cursor, err := c.Find(ctx, bson.M{})
	if err != nil {
		return err
	}
	defer cursor.Close(ctx) //nolint:errcheck // The server ends with the test.
	for cursor.Next(ctx) {
		key, _ := bsonjson.AppendKey(nil, cursor.Current.Lookup("_id"))
		want, _, _ := bsonjson.AppendDocument(nil, cursor.Current, bsonjson.Plain)
		if got := have[string(key)]; !sameJSON(got, want) {
			return fmt.Errorf("%s: the row %s is %.200q, and its document is %.200q", table, key, got, want)
		}
		delete(have, string(key))
	}
	if len(have) > 0 {
		return fmt.Errorf("%s has %d rows with no document, such as %s", table, len(have), slices.Min(slices.Collect(maps.Keys(have))))
	}
	return cursor.Err()
}

func sameJSON(a, b []byte) bool {
	var left, right any
	return json.Unmarshal(a, &left) == nil && json.Unmarshal(b, &right) == nil && reflect.DeepEqual(left, right)
}

func (e *env) wantMirror(c *mongo.Collection, table string) {
	e.t.Helper()
	e.must(e.compareMirror(c, table))
}

func (e *env) awaitMirror(c *mongo.Collection, table string) {
	e.t.Helper()
	integration.Eventually(e.t, table+" to equal its collection", func() error { return e.compareMirror(c, table) })
}

// holdLocks runs a statement in a transaction, which keeps its locks until release rolls it back.
func (e *env) holdLocks(statement string) (release func()) {
	e.t.Helper()
	tx, err := e.pg.Pool().Begin(e.t.Context())
	e.must(err)
	release = func() { _ = tx.Rollback(context.Background()) } // A takeover may have ended the transaction.
	e.t.Cleanup(release)
	_, err = tx.Exec(e.t.Context(), statement)
	e.must(err)
	return release
}

// holdLane holds a lane's claim, as another process's attempt would.
func (e *env) holdLane(lane int) (release func()) {
	e.t.Helper()
	return e.holdLocks(fmt.Sprintf(`select from tidemark.lanes where lane = %d for update`, lane))
}

func (e *env) awaitLockWait() {
	e.t.Helper()
	e.awaitTrue(`select exists (select from pg_stat_activity where wait_event_type = 'Lock')`)
}
