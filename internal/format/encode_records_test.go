package format

import (
	"slices"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

type recordCase struct {
	name  string
	opts  Options
	event *pipeline.Event
	want  []string // TOPIC KEY VALUE, and * before a record for every partition
}

func wantRecords(t *testing.T, format string, cases []recordCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			c.opts.Format, c.opts.TopicPrefix = format, "cdc"
			records, err := encode(newEncoder(t, c.opts), c.event)
			var got []string
			for _, r := range records {
				if r.Value == nil {
					r.Value = []byte("tombstone")
				}
				if r.Everywhere {
					r.Topic = "*" + r.Topic
				}
				got = append(got, r.Topic+" "+string(r.Key)+" "+string(r.Value))
			}
			if err != nil || !slices.Equal(got, c.want) {
				t.Errorf("got  %s, %v\nwant %s", got, err, c.want)
			}
		})
	}
}

func TestTidemarkRecords(t *testing.T) {
	const (
		start = `cdc.shop.orders 7 {"id":"82AB","op":`
		where = `,"database":"shop","collection":"orders"`
		when  = `,"cluster_time":"1767323045.3","time":"2026-01-02T03:04:05.678Z"`
	)
	renamedInto := event(pipeline.OpRename, `"to": {"db": "shop", "coll": "new"}`)
	renamedInto.To, renamedInto.Match = pipeline.Namespace{Database: "shop", Collection: "new"}, "new"
	wantRecords(t, Tidemark, []recordCase{
		{"canonical, with a NUL", Options{Canonical: true}, inserted(`{"s": "\u0000"}`), []string{
			start + `"insert"` + where + `,"key":{"_id":{"$numberInt":"7"}},"document":{"s":"\u0000"}` + when + `}`}},
		{"update", Options{}, updated(), []string{start + `"update"` + where + `,"key":{"_id":7},"document":{"_id":7,"n":12},` +
			`"updated":{"n":12,"s":"x"},"removed":["a.b"],"truncated":[{"path":"tags","size":2}]` + when + `}`}},
		{"delete", Options{Tombstones: new(true)}, deleted(), []string{
			start + `"delete"` + where + `,"key":{"_id":7},"before":{"_id":7,"n":1}` + when + `}`, `cdc.shop.orders 7 tombstone`}},
		{"transaction", Options{}, event(pipeline.OpDelete, `"documentKey": {"_id": 7}, "txnNumber": 5,
			"lsid": {"id": {"$binary": {"base64": "AQI=", "subType": "00"}}}`), []string{
			start + `"delete"` + where + `,"key":{"_id":7}` + when + `,"transaction":"0102:5"}`}},
		{"moved", Options{Tombstones: new(true)}, moved(), []string{
			start + `"moved"` + where + `,"key":{"zone":"eu","_id":7},"document":{"_id":7,"zone":"us"}` + when + `}`}},
		{"drop", Options{}, dropped(), []string{`*cdc.shop.orders {"$op":"drop"} {"id":"82AB","op":"drop"` + where + when + `}`}},
		{"rename", Options{}, renamedInto, []string{`*cdc.shop.new {"$op":"rename"} {"id":"82AB","op":"rename"` + where +
			`,"to":{"database":"shop","collection":"new"}` + when + `}`}},
		{"dropDatabase", Options{}, event(pipeline.OpDropDatabase, `"x": 1`), nil},
	})
}

func TestDebeziumRecords(t *testing.T) {
	const (
		start  = `cdc.shop.orders {"id":"7"} `
		plain  = `cdc.shop.orders {"id":7} `
		source = `,"source":{"version":"3.6.1.Final","connector":"mongodb","name":"cdc","ts_ms":1767323045678,"snapshot":"false",` +
			`"db":"shop","sequence":null,"ts_us":1767323045678000,"ts_ns":1767323045678000000,"collection":"orders","ord":3,` +
			`"lsid":null,"txnNumber":null,"wallTime":1767323045678},"op":`
		end = `,"ts_ms":1767323045702,"transaction":null}`
	)
	wantRecords(t, Debezium, []recordCase{
		{"update", Options{}, updated(), []string{start + `{"before":null,"after":"{\"_id\": 7,\"n\": {\"$numberLong\": \"12\"}}",` +
			`"updateDescription":{"removedFields":["a.b"],"updatedFields":"{\"n\": 12, \"s\": \"x\"}",` +
			`"truncatedArrays":[{"field":"tags","size":2}]}` + source + `"u"` + end}},
		{"delete", Options{}, deleted(), []string{
			start + `{"before":"{\"_id\": 7,\"n\": 1}","after":null,"updateDescription":null` + source + `"d"` + end, start + "tombstone"}},
		{"moved", Options{}, moved(), []string{
			start + `{"before":null,"after":"{\"_id\": 7,\"zone\": \"us\"}","updateDescription":null` + source + `"u"` + end}},
		{"drop", Options{}, dropped(), nil},
		{"unwrapped", Options{Unwrap: DeletesDrop}, inserted(`{"l": [{"a": 1}, {"b": 1e7}], "m": [1, "x"], "k": {"$minKey": 1}}`), []string{
			plain + `{"l":[{"a":1,"b":null},{"a":null,"b":1.0E7}],"m":[1,"x"],"k":null}`}},
		{"unwrapped with schemas", Options{Unwrap: DeletesDrop, Schemas: true}, inserted(`{"l": [{"a": true}]}`), []string{
			`cdc.shop.orders {"schema":{"type":"struct","fields":[{"type":"int32","optional":true,"field":"id"}],"optional":false},` +
				`"payload":{"id":7}} {"schema":{"type":"struct","fields":[{"type":"array","items":{"type":"struct","fields":[` +
				`{"type":"boolean","optional":true,"field":"a"}],"optional":true,"name":"cdc.shop.orders.l"},"optional":true,"field":"l"}],` +
				`"optional":false,"name":"cdc.shop.orders"},"payload":{"l":[{"a":true}]}}`}},
		{"unwrapped and gone", Options{Unwrap: DeletesDrop}, updatedAndGone(), []string{plain + `{"n":12,"s":"x","_id":7}`}},
		{"unwrapped move", Options{Unwrap: DeletesTombstone}, moved(), []string{plain + `{"_id":7,"zone":"us"}`}},
		{"delete as a tombstone", Options{Unwrap: DeletesTombstone}, deleted(), []string{plain + "tombstone"}},
		{"delete dropped", Options{Unwrap: DeletesDrop}, deleted(), nil},
		{"delete rewritten", Options{Unwrap: DeletesRewrite, Tombstones: new(true)}, deleted(), []string{
			plain + `{"_id":7,"n":1,"__deleted":true}`, plain + "tombstone"}},
	})
}

func TestMongoKafkaRecords(t *testing.T) {
	const (
		start = `cdc.shop.orders {"_id": 7} `
		token = `{"_id": {"_data": "82AB"}`
		ns    = `, "ns": {"db": "shop", "coll": "orders"}`
	)
	wantRecords(t, MongoKafka, []recordCase{
		{"update", Options{}, updated(), []string{start + token + `, "operationType": "update", ` +
			`"fullDocument": {"_id": 7, "n": {"$numberLong": "12"}}` + ns + `, "documentKey": {"_id": 7}, "updateDescription": ` +
			`{"updatedFields": {"n": {"$numberLong": "12"}, "s": "x"}, "removedFields": ["a.b"], "truncatedArrays": [{"field": "tags", "newSize": 2}]}}`}},
		{"moved", Options{}, moved(), []string{`cdc.shop.orders {"zone": "eu", "_id": 7} ` + token + `, "operationType": "replace", ` +
			`"fullDocument": {"_id": 7, "zone": "us"}` + ns + `, "documentKey": {"zone": "eu", "_id": 7}}`}},
		{"drop", Options{}, dropped(), []string{`cdc.shop.orders ` + token + `} ` + token + `, "operationType": "drop"` + ns + `}`}},
		{"dropDatabase", Options{Unwrap: DeletesTombstone}, event(pipeline.OpDropDatabase, `"x": 1`), []string{`cdc.shop ` + token + `} tombstone`}},
		{"unwrapped with schemas", Options{Unwrap: DeletesDrop, Schemas: true}, inserted(`{"n": 1}`), []string{
			`cdc.shop.orders {"schema":{"type":"string","optional":false},"payload":"{\"_id\": 7}"} ` +
				`{"schema":{"type":"string","optional":false},"payload":"{\"n\": 1}"}`}},
		{"unwrapped and gone", Options{Unwrap: DeletesTombstone}, updatedAndGone(), nil},
		{"unwrapped move", Options{Unwrap: DeletesTombstone}, moved(), []string{`cdc.shop.orders {"zone": "eu", "_id": 7} {"_id": 7, "zone": "us"}`}},
		{"delete as a tombstone", Options{Unwrap: DeletesTombstone}, deleted(), []string{start + "tombstone"}},
		{"delete dropped", Options{Unwrap: DeletesDrop}, deleted(), nil},
	})
}
