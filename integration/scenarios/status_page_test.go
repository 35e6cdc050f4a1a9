package scenarios

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestRunServesAHaltedStreamBesideARunningOne(t *testing.T) {
	e, _ := newEnv(t, integration.Auth())
	e.useReadOnlyUser() // This user may not read the oplog.
	e.config.Extra = fmt.Sprintf("  typed:\n    postgres:\n      url: %q\n      tables: {typed: {from: orders, columns: {card: integer}}}\n", e.pg.URL())
	e.config.HTTP = "127.0.0.1:0"
	p := integration.StartProcess(t, e.command("run"))
	e.awaitStatus("the stream to run", func(s status) bool { return s.State == "running" })
	address := regexp.MustCompile(`url=http://(\S+)/`).FindStringSubmatch(p.Output())[1]
	statusPage := page{t, "http://" + address}
	await := func(path string, code int, part string) string {
		t.Helper()
		body := statusPage.await(path+" to have "+part, path, func(r httpReply) bool { return r.code == code && strings.Contains(r.body, part) })
		if strings.Contains(body, "4111-secret") || strings.Contains(body, ":pw@") {
			t.Errorf("%s reveals %s", path, body)
		}
		return body
	}
	await("/readyz", http.StatusOK, "ready")

	e.insertInto("orders", bson.M{"_id": 1, "card": "4111-secret"})
	await("/readyz", http.StatusServiceUnavailable, "shop/typed is halted: bad-event")
	await("/healthz", http.StatusOK, "ok")
	await("/", http.StatusOK, "<title>tidemark")
	await("/history", http.StatusOK, "runbooks.md#bad-event")
	if body := await("/metrics", http.StatusOK, `tidemark_events_total{outcome="applied",stream="shop/readmodel"} 1`); strings.Contains(body, "headroom") {
		t.Errorf("there is a headroom:\n%s", body)
	}
	integration.Eventually(t, "/status to agree with the command", func() error {
		var served struct{ Streams []status }
		e.must(json.Unmarshal([]byte(await("/status", http.StatusOK, "runbooks.md#bad-event")), &served))
		printed := e.statuses()
		e.wantText(printed[1].Runbook, "4111-secret")
		for i := range printed {
			served.Streams[i].Lag, served.Streams[i].Runbook = printed[i].Lag, printed[i].Runbook
			printed[i].Mark.Token = printed[i].Mark.Token[:18] // The page serves only the token's time.
		}
		if diff := cmp.Diff(printed, served.Streams); diff != "" {
			return fmt.Errorf("they differ: %s", diff)
		}
		return nil
	})

	e.config.HTTP = address
	e.wantText(e.tidemark(1, "run"), "http: listen tcp "+address, "address already in use", "give each process its own")
	e.stop(p)
}

func TestHTTPServesNoIDInAnyEncoding(t *testing.T) {
	const id = "alice@example.com"
	secrets := []string{id, fmt.Sprintf("%X", id), fmt.Sprintf("%x", id)}
	for shift := range 3 {
		secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte(id[shift:shift+12])))
	}
	e, _ := newEnv(t, integration.Auth())
	e.useReadOnlyUser()
	e.config.Lease = "5s"
	typed := func(name, onBadEvent string) string {
		return fmt.Sprintf("  %s:\n    on_bad_event: %s\n    postgres:\n      url: %q\n      tables: {%[1]s: {from: orders, columns: {n: integer}}}\n",
			name, onBadEvent, e.pg.URL())
	}
	e.config.Extra = typed("typed", "halt") + typed("parking", "park")
	var p *integration.Process
	// await reads every route until /history has the text, and checks each reply on the way.
	await := func(text string) {
		t.Helper()
		integration.Eventually(t, "/history to have "+text, func() error {
			var body string
			for _, route := range []string{"", "metrics", "readyz", "status", "history"} {
				reply, err := e.pages[p].get("/" + route)
				e.must(err)
				body = reply.body
				for _, secret := range secrets {
					if strings.Contains(body, secret) {
						t.Fatalf("/%s reveals %s:\n%s", route, secret, body)
					}
				}
			}
			if !strings.Contains(body, text) {
				return fmt.Errorf("it is %s", body)
			}
			return nil
		})
	}
	p = e.start()
	e.insertInto("orders", bson.M{"_id": id, "n": id})
	await(`"applied":1`)
	await(`"state":"halted"`)
	await("tidemark dlq list") // The stream that has parked the event advises this in its warning.

	e.stop(p)
	e.tidemark(0, "checkpoint", "skip", "typed", "--yes")
	p = e.start()
	await(`"by":"operator"`)

	// MongoDB's error repeats the command, which holds the token of the last change.
	_, err := e.orders.UpdateByID(t.Context(), id, bson.M{"$set": bson.M{"n": 1}})
	e.must(err)
	await(`"applied":2`)
	e.must(e.db.RunCommand(t.Context(), bson.D{{Key: "revokeRolesFromUser", Value: "reader"}, {Key: "roles", Value: bson.A{"read"}}}).Err())
	await("to run aggregate")
	e.stop(p)
}
