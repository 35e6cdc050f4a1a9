package scenarios

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

type tailLine struct {
	Stream, Target, Op, ID, Origin, Problem string
	Row                                     json.RawMessage
	Children                                map[string][]json.RawMessage
	Records                                 []struct {
		Topic   string
		Key     string
		Headers map[string]string
		Value   json.RawMessage
	}
}

// startTail starts tail, and waits until it listens.
func (e *env) startTail(args ...string) *integration.Process {
	e.t.Helper()
	p := integration.StartProcess(e.t, e.command(append([]string{"tail"}, args...)...))
	p.WaitForOutput("listening")
	return p
}

// tailLines returns the lines of a tail's output, and a summary with the target, the op and the id of each.
func (e *env) tailLines(output string) (lines []tailLine, summary string) {
	e.t.Helper()
	for text := range strings.Lines(output) {
		if strings.HasPrefix(text, "{") {
			var line tailLine
			e.must(json.Unmarshal([]byte(text), &line))
			lines, summary = append(lines, line), summary+fmt.Sprintf("%s %s %s; ", line.Target, line.Op, line.ID)
		}
	}
	return lines, summary
}

func TestTailShowsRowsAndStoresNothing(t *testing.T) {
	e, rs := newEnv(t)
	e.stopAutovacuum() // it would use transaction ids
	e.useInspectedTables("halt")
	e.insertInto("orders", inspectedOrder(0))
	e.wantViewRefused("tail", "readmodel.total")
	e.wantText(e.tidemark(2, "tail", "readmodel.order"), "its targets are")

	all, orders := e.startTail(), e.startTail("readmodel.orders", "--limit", "2")
	e.insertInto("t_acme", bson.M{"_id": "a", "n": 1})
	e.insertInto("orders", bson.M{"_id": 1, "status": "draft"}, inspectedOrder(2))
	e.update(e.orders, 1, bson.M{"$set": bson.M{"n": 5}}) // the filter hides this change too
	e.insertInto("orders", bson.M{"_id": 3, "card": bson.A{clearCard}, "n": "three"}, bson.M{"_id": 4, "card": clearCard, "items": clearCard})
	e.update(e.orders, 0, bson.M{"$set": bson.M{"status": "draft"}})
	e.must(e.db.Collection("t_acme").Drop(t.Context()))
	if _, summary := e.tailLines(e.awaitExit(orders, 0)); summary != "orders insert 2; orders insert 3; " {
		t.Errorf("the tail of one table shows %s", summary)
	}
	want := "tenants insert a; orders insert 2; orders insert 3; orders insert 4; orders delete 0; tenants drop ; "
	for id := 10; id < 16; id++ {
		e.insertInto("t_acme", bson.M{"_id": id})
		want += fmt.Sprintf("tenants insert %d; ", id)
		if id == 12 {
			all.WaitForOutput(`"id":"12"`)
			rs.StepDown()
		}
	}
	all.WaitForOutput(`"id":"15"`)
	output := e.stop(all)
	lines, summary := e.tailLines(output)
	if summary != want || strings.Contains(output, clearCard) {
		t.Fatalf("tail shows a masked value, or not %s:\n%s", want, output)
	}
	if lines[0].Origin != "acme" || lines[2].Problem == "" || lines[3].Problem == "" {
		t.Errorf("an origin or a problem is missing:\n%s", output)
	}
	wantValue(e, `select count(*) from pg_class where relnamespace::regnamespace::text in ('public', 'tidemark')`, 0)

	// A reader that goes away ends the tail, although no change comes.
	reading, writing, err := os.Pipe()
	e.must(err)
	before, piped := e.lastWrites(), e.command("tail")
	piped.Stdout = writing
	notes, err := piped.StderrPipe()
	e.must(err)
	e.must(piped.Start())
	t.Cleanup(func() { _ = piped.Process.Kill() })
	for scanner := bufio.NewScanner(notes); scanner.Scan() && !strings.Contains(scanner.Text(), "listening"); {
		t.Log(scanner.Text())
	}
	e.must(writing.Close())
	e.must(reading.Close())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = piped.Wait() // the exit code is checked below
	}()
	awaitClosed(t, "the tail to end", ended)
	if code, after := piped.ProcessState.ExitCode(), e.lastWrites(); code != 0 || after != before {
		t.Errorf("the tail exits with %d, and the last write was %s and is %s", code, before, after)
	}

	// The line has what the tables then get.
	e.remove(e.orders, 3)
	e.remove(e.orders, 4)
	e.runOnce()
	for shown, query := range map[string]string{
		string(lines[1].Row):                      `select to_jsonb(t)::text from orders t where id = 2`,
		string(lines[1].Children["items"][1]):     `select to_jsonb(t)::text from items t where position = 1`,
		string(lines[1].Children["discounts"][0]): `select to_jsonb(t)::text from discounts t`,
	} {
		if stored := queryValue[string](e, query); !sameJSON([]byte(shown), []byte(stored)) {
			t.Errorf("tail shows %s, and the table has %s", shown, stored)
		}
	}
}

func tailShowsTheRecordsThatArePublished(e *env) {
	e.useKafkaSink(fmt.Sprintf(`collections: [orders], exclude_fields: {orders: [card]},
      routes: [{from: orders, topic: %q, operations: [insert], headers: {kind: "{op}"}}]`, e.topic("routed")))
	e.insertInto("orders", inspectedOrder(0))
	tail := e.startTail("events.orders", "--limit", "1")
	e.remove(e.orders, 0)
	e.insertInto("orders", bson.M{"_id": 1})
	e.awaitExit(tail, 0)
	if slices.ContainsFunc(e.listTopics(), func(topic string) bool { return topic == e.topic("routed") || topic == e.checkpointTopic() }) {
		e.t.Error("tail has created a topic")
	}

	e.runOnce()
	tail = e.startTail("--limit", "1")
	e.insertInto("orders", inspectedOrder(2))
	output := e.awaitExit(tail, 0)
	e.runOnce()
	lines, _ := e.tailLines(output)
	shown, published := lines[0].Records[0], e.kafka.Records(e.topic("routed"))[0]
	if shown.Topic != e.topic("routed") || shown.Key != string(published.Key) || !sameJSON(shown.Value, published.Value) ||
		shown.Headers["kind"] != "insert" || strings.Contains(output, clearCard) {
		e.t.Errorf("the topic has %s %s, and tail shows:\n%s", published.Key, published.Value, output)
	}
	e.wantText(e.tidemark(2, "verify", "events.orders", "--id", "2"), "verify the whole target")
}

func tailFollowsEveryPartitionFromItsEnd(e *env) {
	e.config.Tables = map[string]string{"orders": "orders", "later": "later"}
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 1))
	tail := e.startTail("--limit", "4")
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 2, 1), "no record")
	e.produce(e.ordersTopic(), 1, changeRecord("insert", 3, 1))
	e.createTopic(e.topic("later"), 1)
	e.produce(e.topic("later"), 0, strings.Replace(changeRecord("insert", 4, 1), "orders", "later", 1))
	output := e.awaitExit(tail, 0)
	_, summary := e.tailLines(output)
	e.wantText(summary, "orders insert 2;", "orders insert 3;", "later insert 4;")
	e.wantText(output, "cannot be read")
	groups, err := e.kafkaAdmin.ListGroups(e.t.Context())
	e.must(err)
	if slices.ContainsFunc(groups.Groups(), func(group string) bool { return strings.Contains(group, "."+e.config.Name+".") }) {
		e.t.Error("tail has joined a consumer group")
	}
}
