package scenarios

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

func (b *bridge) followsCollectionsThatComeAndGo() {
	b.use(b.kafka.Brokers(), "collections: [orders, /^log_/, /ü/], exclude_collections: [log_big, /_tmp$/]")
	b.once()
	ns := func(name string) string { return b.db.Name() + "." + name }
	for _, name := range []string{"orders", "log_a", "log_b", "log_big", "log_tmp", "blog_a", "grüße 1"} {
		b.insert(b.db.Collection(name), 0, 2)
	}
	b.must(b.db.Collection("log_a").Drop(b.t.Context()))
	b.rename(ns("log_b"), ns("log_c"))
	b.insert(b.db.Collection("log_c"), 2, 3)
	b.nextSecond()
	b.nextSecond() // far enough behind for the cursor that samples
	b.once()
	b.wantOps("log_a", map[string]int{"insert": 2, "drop": 3}) // one for each partition
	b.wantOps("log_b", map[string]int{"insert": 2, "rename": 3})
	b.wantOps("gr__e_1", map[string]int{"insert": 2})
	for _, name := range []string{"log_big", "log_tmp", "blog_a"} {
		b.wantOps(name, map[string]int{})
	}
	b.wantApplied(9)

	b.insert(b.db.Collection("log_d"), 0, 1)
	b.rename(ns("log_d"), ns("log_c"))
	b.wantText(b.wantHalt("invalidated"), "log_c was replaced")
	b.file.OnInvalidate = "continue"
	b.once()
	b.file.OnInvalidate = "halt"
	b.must(b.orders.Drop(b.t.Context()))
	b.wantText(b.wantHalt("invalidated"), "orders was dropped")
	b.tidemark(0, "checkpoint", "skip", "--yes")
	b.must(b.db.Drop(b.t.Context()))
	b.wantText(b.wantHalt("invalidated"), "the database "+b.db.Name()+" was dropped")
	b.tidemark(0, "checkpoint", "skip", "--yes")
	b.insertOne(7)
	b.once()
	b.wantOps("orders", map[string]int{"insert": 3, "drop": 3})
}

func (b *bridge) publishesAWholeCluster() {
	b.file.Database, b.file.OnInvalidate = "", "continue"
	b.use(b.kafka.Brokers(), "format: tidemark")
	p := b.start()
	b.insert(b.orders, 0, 2)
	b.update(b.orders, 0, bson.M{"$inc": bson.M{"n": 1}})
	_, err := b.orders.Aggregate(b.t.Context(), []bson.M{{"$out": "summary"}}) // through a temporary collection
	b.must(err)
	b.must(b.db.Drop(b.t.Context()))
	b.insertOne(5)
	s := b.awaitStatus("the changes", func(s status) bool { return s.Applied >= 4 })
	b.stop(p)
	b.wantApplied(4)
	b.wantOps("orders", map[string]int{"insert": 3, "update": 1, "drop": 3})
	if len(s.Gaps) != 1 || !strings.Contains(s.Gaps[0].Effect, "summary was replaced") {
		b.t.Fatalf("the gaps are %+v, want one for the documents that $out brought", s.Gaps)
	}
}

func (b *bridge) keepsExcludedFieldsBack() {
	b.keepImages()
	b.file.Documents = "images"
	name := b.file.Name
	formats := []string{"tidemark", "debezium", "mongo-kafka"}
	onceEach := func() {
		for _, format := range formats {
			b.file.Name = name + format
			b.use(b.kafka.Brokers(), fmt.Sprintf("format: %s, topic_prefix: %[1]s, exclude_fields: {orders: [ssn, cards.number]}", format))
			b.once()
		}
	}
	onceEach()
	card := bson.M{"number": "SECRET", "kind": "shown"}
	_, err := b.orders.InsertOne(b.t.Context(), bson.M{"_id": 1, "ssn": "SECRET", "cards": bson.A{card, bson.A{card}}})
	b.must(err)
	for _, set := range []bson.M{{"ssn": "SECRET 2"}, {"cards.0.number": "SECRET 2"}, {"cards.2": card}, {"cards": bson.M{"number": bson.M{"a": "SECRET"}}}, {"cards.number.a": "SECRET 2"}} {
		b.update(b.orders, 1, bson.M{"$set": set})
	}
	b.remove(b.orders, 1)
	onceEach()
	for _, format := range formats {
		var all string
		for _, r := range b.kafka.Records(format + "." + b.db.Name() + ".orders") {
			all += string(r.Key) + string(r.Value) + "\n"
		}
		if strings.Contains(all, "SECRET") || !strings.Contains(all, "shown") || strings.Count(all, "\n") < 7 {
			b.t.Fatalf("the %s records are:\n%s", format, all)
		}
	}
}

// takesOverFromAConnector follows the migration page, from an offset in the middle of a cluster time.
func (b *bridge) takesOverFromAConnector() {
	changes, err := b.orders.Watch(b.t.Context(), mongo.Pipeline{})
	b.must(err)
	b.insert(b.orders, 0, 10)
	for range 4 {
		changes.Next(b.t.Context())
	}
	token := changes.Current.Lookup("_id").Document()
	b.insertOne(10)

	enter, dir := b.terminal("docs/migration.md", "KAFKA_BROKERS="+strings.Join(b.kafka.Brokers(), ","))
	offset := fmt.Sprintf("[\"shop-cdc\",{\"server_id\":\"cdc\"}]\t{\"sec\":-1,\"ord\":-1,\"resume_token\":%q}\r\n", base64.StdEncoding.EncodeToString(token))
	b.must(os.WriteFile(filepath.Join(dir, "offsets.json"), []byte(offset), 0o600))
	lines := strings.Split(strings.TrimSpace(b.blocks("docs/migration.md", "sh")[0]), "\n")
	for _, line := range lines {
		p := enter(line)
		b.wantExit(p, p.Wait(), 0)
	}
	again := enter(lines[0])
	b.wantExit(again, again.Wait(), 1)
	b.wantText(again.Output(), "has a checkpoint already")
	records := b.kafka.Records(b.topic("orders"))
	if len(records) != 7 || !strings.Contains(string(records[0].Value), `"op":"c"`) {
		b.t.Fatalf("there are %d records, want Debezium's for the orders from 4 to 10", len(records))
	}

	path := filepath.Join(dir, "copying.json")
	b.must(os.WriteFile(path, []byte(`{"_id":"{\"_id\": 7, \"copyingData\": true}","copy":"true"}`), 0o600))
	b.wantText(b.tidemark(2, "checkpoint", "import", "--from", "mongo-kafka", "--file", path), "copy")
}

func (b *bridge) runsTheManualsFile() {
	enter, _ := b.terminal("docs/kafka.md", "KAFKA_BROKERS="+strings.Join(b.kafka.Brokers(), ","))
	for id := range 2 { // the first is before the start
		b.insertOne(id)
		p := enter("bin/tidemark run --once")
		b.wantExit(p, p.Wait(), 0)
	}
	b.wantOps("orders", map[string]int{"copy": 1, "insert": 1})
	for line := range strings.Lines(b.blocks("docs/kafka.md", "sh")[0]) {
		p := enter(line)
		b.wantExit(p, p.Wait(), 0)
	}
	b.wantOps("orders", map[string]int{"copy": 3, "insert": 1})
}

func TestBridgeLogsInFromTheFile(t *testing.T) {
	t.Parallel()
	kafka := integration.StartKafka(t, integration.Auth(), integration.KafkaSetting("allow.everyone.if.no.acl.found", "true"))
	b, login := newBridge(t, kafka), kafka.Login()
	as := func(mechanism, password string) {
		b.use(login.Brokers, fmt.Sprintf("tls: {ca_file: %q, cert_file: %q, key_file: %q}, sasl: {mechanism: %s, username: %s, password: %q}",
			login.CAFile, login.CertFile, login.KeyFile, mechanism, login.User, password))
	}
	for id, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		as(mechanism, "s3cr3t")
		if out := b.tidemark(1, "run"); strings.Contains(out, "s3cr3t") || !strings.Contains(out, "password") {
			t.Fatalf("with a wrong password for %s, tidemark said:\n%s", mechanism, out)
		}
		as(mechanism, login.Password)
		b.insertOne(id)
		b.once()
	}
	b.wantOps("orders", map[string]int{"insert": 2})
}
