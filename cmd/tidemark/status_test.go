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

	"github.com/tidemark-cdc/tidemark/pipeline"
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

func TestStatusListsWhatALogLacks(t *testing.T) {
	var text strings.Builder
	err := writeStatusText(&text, []pipeline.Status{{
		Name: "bank", Counters: map[string]int64{"deleted_events": 1}, SkippedCount: 5,
		Skipped: []pipeline.SkippedEvent{{Collection: "events", Key: "7"}, {Target: "balances", Collection: "events", Key: "8"}},
	}})
	for _, want := range []string{
		"bank: 1 event deleted from its logs",
		"bank: skipped: 3 earlier events, too many to list",
		"bank: skipped: the event with _id 7 in events, for every target",
		"bank: skipped: the event with _id 8 in events, for balances",
	} {
		if err != nil || !strings.Contains(text.String(), want) {
			t.Errorf("got %v, and the status does not say %q:\n%s", err, want, &text)
		}
	}
}
