package scenarios

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

func runsTheManualsExample(e *env) {
	enter, _ := e.shellFor("docs/kafka.md", "KAFKA_BROKERS="+e.brokers())
	for id := range 2 { // The first order is inserted before the stream starts.
		e.insertOrder(id)
		p := enter("bin/tidemark run --once")
		e.awaitExit(p, 0)
	}
	e.wantOps("orders", map[string]int{"copy": 1, "insert": 1})
	for line := range strings.Lines(e.codeBlocks("docs/kafka.md", "sh")[0]) {
		p := enter(line)
		e.awaitExit(p, 0)
	}
	e.wantOps("orders", map[string]int{"copy": 3, "insert": 1})
}

// This follows the steps of docs/migration.md. The connector's offset is in the middle of the changes of one cluster
// time.
func takesOverFromAConnector(e *env) {
	changes, err := e.orders.Watch(e.t.Context(), mongo.Pipeline{})
	e.must(err)
	e.insertRange(e.orders, 0, 10)
	for range 4 {
		changes.Next(e.t.Context())
	}
	token := changes.Current.Lookup("_id").Document()
	e.insertOrder(10)

	enter, dir := e.shellFor("docs/migration.md", "KAFKA_BROKERS="+e.brokers())
	offset := fmt.Sprintf("[\"shop-cdc\",{\"server_id\":\"cdc\"}]\t{\"sec\":-1,\"ord\":-1,\"resume_token\":%q}\r\n", base64.StdEncoding.EncodeToString(token))
	e.must(os.WriteFile(filepath.Join(dir, "offsets.json"), []byte(offset), 0o600))
	connector := strings.ReplaceAll(e.codeBlocks("docs/migration.md", "json")[0], `"shop`, `"`+e.db.Name())
	e.must(os.WriteFile(filepath.Join(dir, "connector.json"), []byte(connector), 0o600))
	lines := strings.Split(strings.TrimSpace(strings.Join(e.codeBlocks("docs/migration.md", "sh"), "")), "\n")
	for _, line := range lines {
		p := enter(line)
		e.awaitExit(p, 0)
	}
	again := enter(lines[2])
	e.awaitExit(again, 1)
	e.wantText(again.Output(), "has a checkpoint already")
	records := e.kafka.Records(e.ordersTopic())
	if len(records) != 7 || !strings.Contains(string(records[0].Value), `"__op":"c"`) {
		e.t.Fatalf("there are %d records, want Debezium's for the orders from 4 to 10", len(records))
	}

	path := filepath.Join(dir, "copying.json")
	e.must(os.WriteFile(path, []byte(`{"_id":"{\"_id\": 7, \"copyingData\": true}","copy":"true"}`), 0o600))
	e.wantText(e.tidemark(2, "checkpoint", "import", "--from", "mongo-kafka", "--file", path), "copy")
}
