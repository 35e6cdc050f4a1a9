package scenarios

import (
	"encoding/json"
	"net"
	"os/exec"
	"regexp"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// The tests have no mongosh, so this takes each command's arguments from the message and sends what mongosh would.
func TestAdviceForMongoDBWorksAsPrinted(t *testing.T) {
	t.Parallel()
	dir, rs := t.TempDir(), &restorable{t: t, address: closedPort(t)}
	var err error
	rs.client, err = mongo.Connect(options.Client().ApplyURI(rs.URL()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = rs.client.Disconnect(t.Context()) })
	w := worldOn(t, rs, integration.StartPostgres(t))
	mongod, err := servers.Find(t.Context(), "mongodb", "")
	w.must(err)
	start := func(more ...string) *integration.Process {
		_, port, _ := net.SplitHostPort(rs.address)
		args := []string{"--dbpath", dir, "--port", port, "--bind_ip", "127.0.0.1", "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"}
		p := integration.StartProcess(t, exec.Command(mongod, append(args, more...)...))
		p.WaitForOutput("Waiting for connections")
		return p
	}
	find := func(pattern, text string) []string {
		t.Helper()
		match := regexp.MustCompile(pattern).FindStringSubmatch(text)
		if match == nil {
			t.Fatalf("%s is missing from:\n%s", pattern, text)
		}
		return match[1:]
	}

	const name = "or\"d\\ers\U000E0041" // Go would quote the last character in a way that JavaScript reads as another name
	orders := w.db.Collection(name)
	w.file.Tables, w.file.Start, w.file.Documents = map[string]string{"orders": name}, "copy", "images"
	standalone := start()
	w.insert(orders, 0, 1)
	flags := find(`Restart mongod with (--replSet) (\S+) and run rs\.initiate\(\)`, w.tidemark(1, "run", "--once"))
	standalone.Stop()
	start(append(flags, "--oplogSize", "50")...)
	integration.Eventually(t, "the set to be initiated", func() error {
		return rs.client.Database("admin").RunCommand(t.Context(), bson.M{"replSetInitiate": bson.M{}}).Err()
	})
	integration.Eventually(t, "a primary", func() error {
		_, err := rs.client.Database("other").Collection("pings").InsertOne(t.Context(), bson.M{})
		return err
	})

	var report struct {
		Streams []struct{ Findings []struct{ Remedy string } }
	}
	out, _ := w.command("check", "--json").Output() // it exits with 3
	w.must(json.Unmarshal(out, &report))
	var remedies string
	for _, finding := range report.Streams[0].Findings {
		remedies += finding.Remedy + "\n"
	}
	quoted := find(`db\.getSiblingDB\((".*")\)\.runCommand\(\{collMod: (".*"), changeStreamPreAndPostImages: \{enabled: true\}\}\)`, remedies)
	var database, collection string
	w.must(json.Unmarshal([]byte(quoted[0]), &database))
	w.must(json.Unmarshal([]byte(quoted[1]), &collection))
	w.must(rs.client.Database(database).RunCommand(t.Context(), bson.D{
		{Key: "collMod", Value: collection}, {Key: "changeStreamPreAndPostImages", Value: bson.M{"enabled": true}},
	}).Err())
	w.tidemark(0, "check")
	w.once()
	w.update(orders, 0, bson.M{"$set": bson.M{"n": 1}})
	w.once()
	wantValue(w, `select doc->>'n' from orders`, "1")
}
