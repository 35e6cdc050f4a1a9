package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// offline names ports that are closed, for the commands that must finish without a server.
const offline = `name: shop
source:
  mongodb: {url: "mongodb://127.0.0.1:1", database: shop, start: now}
sinks:
  readmodel:
    postgres:
      url: postgres://app:SECRET@127.0.0.1:1/shop
      tables: {orders: {}}
`

func TestExitCodesAndOutput(t *testing.T) {
	write := func(text string) string {
		path := filepath.Join(t.TempDir(), "tidemark.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	good, misspelled := write(offline), write(strings.Replace(offline, "tables", "tabels", 1))
	for _, tc := range []struct {
		args           string
		code           int
		stdout, stderr string
	}{
		{"version", 0, "tidemark v", ""},
		{"completion bash", 0, "bash completion", ""},
		{"run --help", 0, "tidemark run --once", ""},
		{"", 2, "", "Available Commands"},
		{"rnu", 2, "", "run"},
		{"run --onec", 2, "", "unknown flag"},
		{"version now", 2, "", `"now"`},
		{"run", 2, "", "tidemark.yaml"},
		{"run --log-level loud -c " + good, 2, "", "debug, info, warn or error"},
		{"status -c " + misspelled, 2, "", misspelled + ":8: sinks.readmodel.postgres.tabels"},
		{"status -c " + good, 1, "", "Check that Postgres is running"},
		{"status --json -c " + good, 1, `"streams": []`, "stream shop/readmodel"},
		{"migrate -c " + good, 1, "", "Check that Postgres is running"},
		{"migrate --print -c " + good, 0, `grant select, insert, update, delete on "orders" to "app"`, ""},
		{"status --stream s1 --postgres postgres://app:SECRET@127.0.0.1:1/db", 1, "", "Check that Postgres is running"},
		{"status --stream s1 --postgres postgres://app:SECRET/SECRET@127.0.0.1:1/db", 2, "", "--postgres: the URL cannot be read"},
		{"status --stream s1", 2, "", "exactly one of"},
		{"status --stream s1 --postgres=", 2, "", "the URL is empty"},
		{"dlq list --kafka 127.0.0.1:1", 2, "", "give --stream"},
		{"dlq list --stream s1 --kafka 127.0.0.1:1 --kafka-sasl gssapi", 2, "", "scram-sha-512"},
		{"dlq drop --stream s1 --kafka 127.0.0.1:1 --database shop", 2, "", "only with --mongodb"},
		{"dlq drop --stream s1 --mongodb mongodb://app:SECRET@127.0.0.1:1/?appName=a/b", 2, "", "names no database"},
		{"dlq retry --stream s1", 2, "", "unknown flag"},
		{"checkpoint skip readmodel --stream s1 --kafka 127.0.0.1:1", 2, "", "give neither"},
		{"checkpoint", 2, "", "skip"},
		{"checkpoint skip other -c " + good, 2, "", "sinks: readmodel"},
		{"checkpoint set --time 03/04/2026 -c " + good, 2, "", "RFC 3339"},
	} {
		var stdout, stderr strings.Builder
		code := execute(t.Context(), append([]string{}, strings.Fields(tc.args)...), strings.NewReader(""), &stdout, &stderr)
		matches := func(got, want string) bool {
			return strings.Contains(got, want) && (want != "" || got == "") && !strings.Contains(got, "SECRET")
		}
		if code != tc.code || !matches(stdout.String(), tc.stdout) || !matches(stderr.String(), tc.stderr) {
			t.Errorf("tidemark %s: exit %d, want %d\nstdout: %s\nstderr: %s", tc.args, code, tc.code, &stdout, &stderr)
		}
	}
}
