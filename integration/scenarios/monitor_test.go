package scenarios

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func (w *world) fetch(url string) (code int, body string) {
	w.t.Helper()
	response, err := http.Get(url)
	w.must(err)
	defer response.Body.Close() //nolint:errcheck // it was only read
	data, err := io.ReadAll(response.Body)
	w.must(err)
	return response.StatusCode, string(data)
}

func TestRunServesAHaltedStreamBesideARunningOne(t *testing.T) {
	w, _ := newWorld(t, integration.Auth())
	w.asReader() // who may not read the oplog
	more := fmt.Sprintf("  typed:\n    postgres:\n      url: %q\n      tables: {typed: {from: orders, columns: {card: integer}}}\n", w.pg.URL())
	w.file.More = more + "http: 127.0.0.1:0\n"
	p := w.start()
	address := regexp.MustCompile(`url=http://(\S+)/`).FindStringSubmatch(p.Output())[1]
	await := func(path string, code int, part string) (body string) {
		t.Helper()
		integration.Eventually(t, path+" to have "+part, func() error {
			var got int
			got, body = w.fetch("http://" + address + path)
			if got != code || !strings.Contains(body, part) {
				return fmt.Errorf("%d: %s", got, body)
			}
			return nil
		})
		if strings.Contains(body, "4111-secret") || strings.Contains(body, ":pw@") {
			t.Errorf("%s gives away %s", path, body)
		}
		return body
	}
	await("/readyz", http.StatusOK, "ready")

	_, err := w.orders.InsertOne(t.Context(), bson.M{"_id": 1, "card": "4111-secret"})
	w.must(err)
	await("/readyz", http.StatusServiceUnavailable, "shop/typed is halted: bad-event")
	await("/healthz", http.StatusOK, "ok")
	await("/", http.StatusOK, "<title>tidemark")
	await("/history", http.StatusOK, "runbooks.md#bad-event")
	if body := await("/metrics", http.StatusOK, `tidemark_events_total{outcome="applied",stream="shop/readmodel"} 1`); strings.Contains(body, "headroom") {
		t.Errorf("there is a headroom:\n%s", body)
	}
	integration.Eventually(t, "/status to agree with the command", func() error {
		var served struct{ Streams []status }
		w.must(json.Unmarshal([]byte(await("/status", http.StatusOK, "runbooks.md#bad-event")), &served))
		printed := w.statuses()
		w.wantText(printed[1].Runbook, "4111-secret")
		for i := range printed {
			served.Streams[i].Lag, served.Streams[i].Runbook = printed[i].Lag, printed[i].Runbook
			printed[i].Mark.Token = printed[i].Mark.Token[:18] // only its time is served
		}
		if diff := cmp.Diff(printed, served.Streams); diff != "" {
			return fmt.Errorf("they differ: %s", diff)
		}
		return nil
	})

	w.file.More = more + "http: " + address + "\n"
	w.wantText(w.tidemark(1, "run"), "http: listen tcp "+address, "address already in use", "give each process its own")
	w.stop(p)
}
