package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// call sends a request such as "GET /revenue", and checks the answer's status and a part of its body.
func call(t *testing.T, address, request, body string, status int, part string) {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(t.Context(), method, "http://"+address+path, strings.NewReader(body))
	must(t, err)
	answer, err := http.DefaultClient.Do(r)
	must(t, err)
	got, err := io.ReadAll(answer.Body)
	must(t, err)
	must(t, answer.Body.Close())
	if answer.StatusCode != status || !strings.Contains(string(got), part) {
		t.Fatalf("%s gave %d %s, want %d with %s", request, answer.StatusCode, got, status, part)
	}
}

func TestService(t *testing.T) {
	program := filepath.Join(t.TempDir(), "orders")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	rs, pg := integration.StartReplicaSet(t), integration.StartPostgres(t)
	db := integration.Databases{MongoDB: rs.Database(), Postgres: pg.Pool()}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	api := listener.Addr().String()
	must(t, listener.Close())
	must(t, fillShop(t.Context(), db.MongoDB))
	cmd := exec.Command(program, "-listen", api)
	cmd.Env = append(os.Environ(), "MONGODB_URL="+rs.URL(), "MONGODB_DATABASE="+db.MongoDB.Name(), "POSTGRES_URL="+pg.URL())
	service := integration.StartProcess(t, cmd)
	integration.Eventually(t, "the API", func() error {
		conn, err := net.Dial("tcp", api)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	m := newModel(db.MongoDB, db.Postgres)
	// The API answers before the copy has ended, and the first write's short wait would not cover the copy.
	copied, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, pipeline.Wait(copied, m.name, m.source, m.sink))
	order, customer := "/orders/"+id(200).Hex(), "/customers/"+id(200).Hex()
	costing := func(cents int) string { return fmt.Sprintf(`{"customer": %q, "cents": %d}`, id(200).Hex(), cents) }

	t.Run("each write can be read at once", func(t *testing.T) {
		call(t, api, "PUT "+order, costing(500), http.StatusNoContent, "")
		call(t, api, "GET "+order, "", http.StatusOK, `"customer_name":null,"cents":500`)
		call(t, api, "GET /revenue", "", http.StatusOK, "15500") // with the orders that were copied
		for _, name := range []string{"Grace", "O'Hara"} {
			call(t, api, "PUT "+customer, `{"name": "`+name+`"}`, http.StatusNoContent, "")
			call(t, api, "GET "+order, "", http.StatusOK, `"customer_name":"`+name+`"`)
		}
		call(t, api, "DELETE "+order, "", http.StatusNoContent, "")
		call(t, api, "GET "+order, "", http.StatusNotFound, "")
		call(t, api, "GET /revenue", "", http.StatusOK, "15000")
	})
	t.Run("bad requests are rejected", func(t *testing.T) {
		call(t, api, "PUT /orders/7", costing(1), http.StatusBadRequest, "ObjectID")
		call(t, api, "PUT "+order, costing(-1), http.StatusBadRequest, "cents")
		call(t, api, "PUT "+order, "{", http.StatusBadRequest, "EOF")
		call(t, api, "PUT "+customer, `{"name": "\u0000"}`, http.StatusBadRequest, "NUL")
		call(t, api, "PUT "+customer, `{"name": "`+strings.Repeat("a", maxBodyBytes)+`"}`, http.StatusBadRequest, "too large")
	})
	t.Run("a write that Postgres does not show yet is accepted", func(t *testing.T) {
		tx, err := db.Postgres.Begin(t.Context())
		must(t, err)
		_, err = tx.Exec(t.Context(), `lock revenue`)
		must(t, err)
		defer func() { must(t, tx.Rollback(t.Context())) }()
		call(t, api, "PUT "+order, costing(70), http.StatusAccepted, "")
	})
	t.Run("a rebuild repairs the tables", func(t *testing.T) {
		_, err := db.Postgres.Exec(t.Context(), `update revenue set cents = 1; insert into order_summary values ('extra', '', null, 1)`)
		must(t, err)
		_, err = pipeline.Rebuild(t.Context(), m.name, m.source, m.sink, nil)
		must(t, err)
		must(t, pipeline.Wait(t.Context(), m.name, m.source, m.sink))
		must(t, summaryMatchesShop(t.Context(), db))
	})
	if code := service.Stop(); code != 0 {
		t.Fatalf("exit code %d:\n%s", code, service.Output())
	}
}
