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

// statusWithSource runs status with this URL of MongoDB. Postgres is down, so a status that has come as far as the
// ledger says so.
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

func TestStatusReadsTheLedgerThoughTheSourceIsWrong(t *testing.T) {
	statusWithSource(t, "mongodb://127.0.0.1:1/?tlsCAFile=/no/such/file")
}

func TestStatusDoesNotWaitForTheSourcesName(t *testing.T) {
	// No lookup leaves the process: each waits until status has returned, or else for long.
	var waitedOut atomic.Bool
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
		case <-time.After(15 * time.Second):
			waitedOut.Store(true)
		}
		return nil, errors.New("these tests have no DNS")
	}
	statusWithSource(t, "mongodb+srv://cluster.shop.test")
	close(returned)
	<-asked
	if waitedOut.Load() {
		t.Error("status has waited for the lookup")
	}
}
