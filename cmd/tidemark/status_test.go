package main

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// statusWithSource runs status with the given MongoDB URL, and checks that it got as far as reading the ledger.
// Postgres is down, so that attempt shows as an error about Postgres.
func statusWithSource(t *testing.T, url string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tidemark.yaml")
	if err := os.WriteFile(path, []byte(strings.Replace(offline, "mongodb://127.0.0.1:1", url, 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	var stdout, stderr strings.Builder
	code := execute(t.Context(), []string{"status", "-c", path}, strings.NewReader(""), &stdout, &stderr)
	if code != 1 || !strings.Contains(stderr.String(), "Check that Postgres is running") {
		t.Errorf("status with %s: exit %d: %s", url, code, &stderr)
	}
}

func TestStatusReadsTheLedgerEvenIfTheSourceIsInvalid(t *testing.T) {
	statusWithSource(t, "mongodb://127.0.0.1:1/?tlsCAFile=/no/such/file")
}

func TestStatusDoesNotWaitForDNS(t *testing.T) {
	// No DNS query leaves the process. Each blocks until status has returned, or until a generous deadline.
	var timedOut atomic.Bool
	returned, asked := make(chan struct{}), make(chan struct{}, 1)
	resolver := net.DefaultResolver
	resolver.PreferGo = true
	resolver.Dial = func(context.Context, string, string) (net.Conn, error) {
		select {
		case asked <- struct{}{}:
		default:
		}
		select {
		case <-returned:
		case <-time.After(2 * time.Minute):
			timedOut.Store(true)
		}
		return nil, errors.New("these tests have no DNS")
	}
	statusWithSource(t, "mongodb+srv://cluster.shop.test")
	close(returned)
	<-asked
	if timedOut.Load() {
		t.Error("status has waited for the lookup")
	}
}
