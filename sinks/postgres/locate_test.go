package postgres_test

import (
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func TestLocationKeepsTheAddressAndHasNoSecret(t *testing.T) {
	for given, want := range map[string]string{
		"postgres://app:SECRET@127.0.0.1:1/shop?sslmode=disable&pool_max_conns=3":      "postgres://app@127.0.0.1:1/shop",
		"host=127.0.0.1 port=1 user=app password='SECRET sslcert=SECRET' dbname='a b'": "'postgres://app@127.0.0.1:1/a%20b'",
		"postgres://app@127.0.0.1:1/shop?password=SECRET&sslmode=verify-full":          "'postgres://app@127.0.0.1:1/shop?sslmode=verify-full'",
		"postgres://app:SECRET@127.0.0.1:1,127.0.0.1:2/shop?sslpassword=SECRET":        "postgres://app@127.0.0.1:1,127.0.0.1:2/shop",
		"host=/nonexistent port=1 user=app password=SECRET dbname=shop":                "'postgres://app@/shop?host=%2Fnonexistent&port=1'",
	} {
		pool, err := pgxpool.New(t.Context(), given) // It does not connect.
		if err != nil {
			t.Fatal(err)
		}
		if got := postgres.New(pool).Locate("s1"); got.Flags != "--postgres "+want || got.Note == "" {
			t.Errorf("for %s, got %+v, want %s and a note about the password", given, got, want)
		}
		pool.Close()
	}
}
