//go:build soak

package postgres_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestSoakChangesThatWait(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"may be larger than a statement":            largeRowsWait,
		"name a missing TEMPORARY, if they need it": waitingWithoutTemporaryTables,
		"converge in more histories":                func(r *harness) { convergeFromMixedPositions(r, 24, false) },
		"converge in more histories with origins":   func(r *harness) { convergeFromMixedPositions(r, 24, true) },
	})
}

// The rows fill more than one page of waiting changes, and the first document's are stored and read in parts.
func largeRowsWait(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer references orders, email text)`)
	r.start(halting, mirror(orders))
	text := strings.Repeat("abc", 1<<20)
	r.span(mayWait(insert(1, "n", 2, "email", text+"!", "items", bson.A{text, text, text, text, text, "last"}))...)
	r.span(mayWait(insert(2, "n", 1))...)
	r.settle(allFinal)
	r.want(`select concat(id, n, length(email), right(email, 2)) from orders order by id`, "123145729c! 21")
	r.want(`select right(sku, 4) from items order by position`, "cabc cabc cabc cabc cabc last")
}

// Without temporary tables, only rows that fit in one page can be written together.
func waitingWithoutTemporaryTables(r *harness) {
	role, database := "limited_"+strings.ToLower(rand.Text()), r.pool.Config().ConnConfig.Database
	r.sql(fmt.Sprintf(`create role %[1]s; grant create on database %[2]s to %[1]s; grant create on schema public to %[1]s;
revoke temporary on database %[2]s from public`, role, database))
	admin, config := r.pool, r.pool.Config()
	config.ConnConfig.RuntimeParams["role"] = role
	limited, err := pgxpool.NewWithConfig(context.WithoutCancel(r.Context()), config)
	r.must(err)
	defer limited.Close()
	defer r.release()
	r.pool = limited
	r.sql(`create table orders (id bigint primary key, n integer references orders, email text)`)
	r.start(parking, mirror(byID))
	r.span(mayWait(insert(1, "n", 2), insert(3, "n", 99))...)
	r.span(mayWait(insert(2, "n", 1))...)
	r.settle(allFinal)
	r.wantParked("3")

	text := strings.Repeat("a", 8<<20)
	for i := range 3 {
		r.span(mayWait(insert(10+i, "n", 10+(i+1)%3, "email", text))...)
	}
	_, err = r.trySettle(allFinal)
	r.wantFault(err, recovery.SinkRefused, "TEMPORARY")
	_, err = admin.Exec(r.Context(), fmt.Sprintf(`grant temporary on database %s to %s`, database, role))
	r.must(err)
	r.settle(allFinal)
	r.want(`select id from orders order by id`, "1 2 10 11 12")
}
