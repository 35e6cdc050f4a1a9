package scenarios

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestHTTPServesNoIDInAnyEncoding(t *testing.T) {
	const id = "alice@example.com"
	secrets := []string{id, fmt.Sprintf("%X", id), fmt.Sprintf("%x", id)}
	for shift := range 3 {
		secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte(id[shift:shift+12])))
	}
	w, _ := newWorld(t, integration.Auth())
	w.asReader()
	w.file.Lease = "5s"
	typed := func(name, onBadEvent string) string {
		return fmt.Sprintf("  %s:\n    on_bad_event: %s\n    postgres:\n      url: %q\n      tables: {%[1]s: {from: orders, columns: {n: integer}}}\n",
			name, onBadEvent, w.pg.URL())
	}
	w.file.More = typed("typed", "halt") + typed("parking", "park") + "http: 127.0.0.1:0\n"
	var p *integration.Process
	// await reads every route until /history has the text, and checks each reply on the way.
	await := func(text string) {
		t.Helper()
		base := regexp.MustCompile(`url=(http://\S+/)`).FindStringSubmatch(p.Output())[1]
		integration.Eventually(t, "/history to have "+text, func() error {
			var body string
			for _, route := range []string{"", "metrics", "readyz", "status", "history"} {
				_, body = w.fetch(base + route)
				for _, secret := range secrets {
					if strings.Contains(body, secret) {
						t.Fatalf("/%s gives away %s:\n%s", route, secret, body)
					}
				}
			}
			if !strings.Contains(body, text) {
				return fmt.Errorf("it is %s", body)
			}
			return nil
		})
	}
	p = w.start()
	_, err := w.orders.InsertOne(t.Context(), bson.M{"_id": id, "n": id})
	w.must(err)
	await(`"applied":1`)
	await(`"state":"halted"`)
	await("tidemark dlq list") // in the warning of the stream that has parked it

	w.stop(p)
	w.tidemark(0, "checkpoint", "skip", "typed", "--yes")
	p = w.start()
	await(`"by":"operator"`)

	// MongoDB's refusal repeats the command, with the token of the last change in it.
	_, err = w.orders.UpdateByID(t.Context(), id, bson.M{"$set": bson.M{"n": 1}})
	w.must(err)
	await(`"applied":2`)
	w.must(w.db.RunCommand(t.Context(), bson.D{{Key: "revokeRolesFromUser", Value: "reader"}, {Key: "roles", Value: bson.A{"read"}}}).Err())
	await("to run aggregate")
	w.stop(p)
}
