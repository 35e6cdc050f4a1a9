package format

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// reread returns a document as a retry delivers it, with no change event.
func reread(op pipeline.Op) *pipeline.Event {
	e := inserted(`{"_id": 7, "n": {"$numberLong": "12"}, "ssn": "secret"}`)
	e.Op, e.Key, e.Raw = op, "7", nil
	if op == pipeline.OpDelete {
		e.Document = nil
	}
	return e
}

func copied() *pipeline.Event {
	e := reread(pipeline.OpCopy)
	e.Walk = &pipeline.Walk{ID: "first", Target: "orders", Mode: pipeline.WalkCopy}
	return e
}

func idOf(t *testing.T, e *pipeline.Event) string {
	t.Helper()
	records, err := encode(newEncoder(t, Options{}), e)
	if err != nil {
		t.Fatal(err)
	}
	var value struct{ ID string }
	if err := json.Unmarshal(records[0].Value, &value); err != nil {
		t.Fatal(err)
	}
	return value.ID
}

func TestCopiedAndRetriedDocumentsHaveRecords(t *testing.T) {
	hiding := func(opts Options) Options {
		opts.ExcludeFields = map[string][]string{"orders": {"ssn"}}
		return opts
	}
	wantRecords(t, Tidemark, []recordCase{{"copy", hiding(Options{}), copied(), []string{
		`cdc.shop.orders 7 {"id":"611d250df5bc0f9fa14b71e3f1f54351","op":"copy","database":"shop","collection":"orders","key":{"_id":7},` +
			`"document":{"_id":7,"n":12},"cluster_time":"1767323045.3","time":"2026-01-02T03:04:05.678Z"}`}}})
	wantRecords(t, Debezium, []recordCase{
		{"snapshot", hiding(Options{}), copied(), []string{
			`cdc.shop.orders {"id":"7"} {"before":null,"after":"{\"_id\": 7,\"n\": {\"$numberLong\": \"12\"}}","updateDescription":null,` +
				`"source":{"version":"3.6.1.Final","connector":"mongodb","name":"cdc","ts_ms":1767323045678,"snapshot":"true",` +
				`"db":"shop","sequence":null,"ts_us":1767323045678000,"ts_ns":1767323045678000000,"collection":"orders","ord":-1,` +
				`"lsid":null,"txnNumber":null,"wallTime":null},"op":"r","ts_ms":1767323045702,"transaction":null}`}},
		{"unwrapped snapshot", hiding(Options{Unwrap: DeletesRewrite}), copied(), []string{`cdc.shop.orders {"id":7} {"_id":7,"n":12,"__deleted":false}`}},
	})
	const (
		start = `cdc.shop.orders {"_id": 7} `
		doc   = `{"_id": 7, "n": {"$numberLong": "12"}}`
		ns    = `"ns": {"db": "shop", "coll": "orders"}`
		when  = `"clusterTime": {"$timestamp": {"t": 1767323045, "i": 3}}, "wallTime": {"$date": 1767323045678}, `
	)
	token := `{"_id": {"_data": "` + idOf(t, reread(pipeline.OpReplace)) + `"}, `
	wantRecords(t, MongoKafka, []recordCase{
		{"copyingData", hiding(Options{}), copied(), []string{start + `{"_id": {"_id": 7, "copyingData": true}, "operationType": "insert", ` +
			`"documentKey": {"_id": 7}, "fullDocument": ` + doc + `, ` + ns + `}`}},
		{"unwrapped copyingData", hiding(Options{Unwrap: DeletesDrop}), copied(), []string{start + doc}},
		{"retried", hiding(Options{}), reread(pipeline.OpReplace), []string{
			start + token + `"operationType": "replace", ` + when + `"fullDocument": ` + doc + `, ` + ns + `, "documentKey": {"_id": 7}}`}},
		{"retried and gone", Options{}, reread(pipeline.OpDelete), []string{
			start + token + `"operationType": "delete", ` + when + ns + `, "documentKey": {"_id": 7}}`}},
	})

	for _, opts := range everyFormat() {
		enc := newEncoder(t, hiding(opts))
		changed, _ := encode(enc, deleted())
		for _, e := range []*pipeline.Event{copied(), reread(pipeline.OpReplace), reread(pipeline.OpDelete)} {
			want := 1
			if e.Op == pipeline.OpDelete {
				want = len(changed)
			}
			records, err := encode(enc, e)
			if err != nil || len(records) != want {
				t.Fatalf("%+v gives %d records for %s, want %d (%v)", opts, len(records), e, want, err)
			}
			for _, r := range records {
				wantText(t, opts, r.Value, r.Value != nil)
				if bytes.Contains(r.Value, []byte("secret")) || len(changed) > 0 && !bytes.Equal(r.Key, changed[0].Key) {
					t.Errorf("%+v gives %s %s for %s", opts, r.Key, r.Value, e)
				}
			}
		}
	}
}

func TestACopysIDIsStableAndUnique(t *testing.T) {
	later := copied()
	later.Position, later.ClusterTime, later.Document = checkpoint.Position{}.At([]byte{0x83}), checkpoint.NewTime(1767323046, 1), raw(`{"_id": 7}`)
	if first, second := idOf(t, copied()), idOf(t, later); first != second {
		t.Errorf("two deliveries have the ids %s and %s", first, second)
	}
	seen := map[string]string{}
	for name, vary := range map[string]func(*pipeline.Event){
		"itself":             func(*pipeline.Event) {},
		"a rebuild":          func(e *pipeline.Event) { e.Walk.ID = "second" },
		"another database":   func(e *pipeline.Event) { e.Namespace.Database = "mall" },
		"another collection": func(e *pipeline.Event) { e.Namespace.Collection = "orders7"; e.Key = "" },
		"another document":   func(e *pipeline.Event) { e.Key = "8" },
		"a replayed change":  func(e *pipeline.Event) { e.Op, e.LogPosition = pipeline.OpUpdate, "0:01:0" },
		"the next change":    func(e *pipeline.Event) { e.Op, e.LogPosition = pipeline.OpUpdate, "0:02:0" },
		"a retry":            func(e *pipeline.Event) { e.Op, e.Walk = pipeline.OpReplace, nil },
		"another retry":      func(e *pipeline.Event) { e.Op, e.Walk, e.Position = pipeline.OpReplace, nil, later.Position },
	} {
		e := copied()
		vary(e)
		id := idOf(t, e)
		if other, taken := seen[id]; taken {
			t.Errorf("%s and %s share the id %s", name, other, id)
		}
		if alone := EventID(e); alone != id {
			t.Errorf("%s has the id %s in its record, and EventID returns %s", name, id, alone)
		}
		seen[id] = name
	}
}
