package avro_test

import (
	"encoding/json"
	"strings"
	"testing"

	twmb "github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
)

func TestAvroWithAFakeRegistry(t *testing.T) { testWithRegistry(t, newFake(t).URL()) }

// testWithRegistry has the tests that run with both the fake registry and a real one.
func testWithRegistry(t *testing.T, url string) {
	for name, test := range map[string]func(*fixture){
		"envelopes": testEnvelopes, "existing": testExistingEnvelope, "types": testEveryType, "growth": testGrowth, "names": testNames,
		"connector": testConnectorsDocumentSchema, "keys": testStableKeys, "text": testText, "writers": testTwoWriters,
	} {
		t.Run(name, func(t *testing.T) { test(newFixture(t, schemaregistry.Config{URL: url}, "cdc.my-shop."+name)) })
	}
}

const (
	debeziumUpdate = `{"before":null,"after":"{\"_id\": 7}","updateDescription":{"removedFields":["a.b"],"updatedFields":"{}",` +
		`"truncatedArrays":[{"field":"tags","size":2}]},"source":{"version":"3.6.1.Final","connector":"mongodb","name":"cdc",` +
		`"ts_ms":1767323045678,"snapshot":"false","db":"shop","sequence":null,"ts_us":1767323045678000,"ts_ns":1767323045678000000,` +
		`"collection":"orders","ord":3,"lsid":null,"txnNumber":null,"wallTime":1767323045678},"op":"u","ts_ms":5,"transaction":null}`
	tidemarkUpdate = `{"id":"82","op":"update","database":"shop","collection":"orders","key":{"_id":7},` +
		`"document":{"_id":7,"\u0024date":"é,}","at":{"$date":"2026-01-02T03:04:05Z"}},"updated":{},"removed":["a"],` +
		`"truncated":[{"path":"tags","size":2}],"cluster_time":"1.3","time":"2026-01-02T03:04:05.678Z"}`
)

func testEnvelopes(f *fixture) {
	r, err := f.encoder.Encode(f.Context(), format.Record{
		Topic: f.topic, Key: []byte(`{"id":"7"}`), KeyShape: format.ShapeDebeziumKey,
		Value: []byte(debeziumUpdate), ValueShape: format.ShapeDebeziumEnvelope,
	})
	f.must(err)
	f.wantJSON(f.decode(r.Key), `{"id":"7"}`)
	f.wantJSON(f.schemaOf(r.Key), `{"type":"record","name":"Key","namespace":"cdc.my_shop.envelopes",
		"fields":[{"name":"id","type":"string"}],"connect.name":"cdc.my_shop.envelopes.Key"}`)
	f.wantJSON(f.decode(r.Value), `{"before":null,"after":{"string":"{\"_id\": 7}"},"op":{"string":"u"},"ts_ms":{"long":5},"transaction":null,
		"updateDescription":{"io.debezium.connector.mongodb.changestream.updatedescription":{"removedFields":{"array":["a.b"]},
			"updatedFields":{"string":"{}"},"truncatedArrays":{"array":[{"field":"tags","size":2}]}}},
		"source":{"version":"3.6.1.Final","connector":"mongodb","name":"cdc","ts_ms":1767323045678,"snapshot":{"string":"false"},
			"db":"shop","sequence":null,"ts_us":{"long":1767323045678000},"ts_ns":{"long":1767323045678000000},"collection":"orders",
			"ord":3,"lsid":null,"txnNumber":null,"wallTime":{"long":1767323045678}}}`)
	for _, part := range []string{
		`{"name":"after","type":["null",{"type":"string","connect.version":1,"connect.name":"io.debezium.data.Json"}],"default":null}`,
		`"connect.default":"false","connect.name":"io.debezium.data.Enum"},"null"],"default":"false"}`,
		`"connect.name":"cdc.my_shop.envelopes.Envelope"}`,
	} {
		if schema := f.schemaOf(r.Value); !strings.Contains(schema, part) {
			f.Errorf("the envelope's schema lacks %s:\n%s", part, schema)
		}
	}
	if got := f.ownJSON(r.Value, format.ShapeFinal); got != debeziumUpdate {
		f.Errorf("the envelope is read back as %s", got)
	}

	f.topic += ".own"
	f.restart()
	encoded, err := f.tryValue(format.ShapeTidemark, []byte(tidemarkUpdate))
	f.must(err)
	var members struct{ Document map[string]string }
	f.must(json.Unmarshal([]byte(f.decode(encoded)), &members))
	if want := `{"_id":7,"\u0024date":"é,}","at":{"$date":"2026-01-02T03:04:05Z"}}`; members.Document["string"] != want {
		f.Errorf("the document is %v", members.Document)
	}
	if got := f.ownJSON(encoded, format.ShapeFinal); got != tidemarkUpdate {
		f.Errorf("the change is read back as %s", got)
	}
}

func testExistingEnvelope(f *fixture) {
	write := func(suffix string) []byte {
		f.topic = "cdc.my-shop.existing" + suffix
		f.restart()
		encoded, err := f.tryValue(format.ShapeDebeziumEnvelope, []byte(debeziumUpdate))
		f.must(err)
		f.wantJSON(f.ownJSON(encoded, format.ShapeFinal), debeziumUpdate)
		return encoded
	}
	bare := string(twmb.MustParse(f.schemaOf(write(""))).Canonical()) // It has no defaults and none of Connect's properties.
	lacksNanos := strings.Replace(bare, `{"name":"ts_ns","type":["null","long"]},`, "", 1)
	reordered := strings.Replace(lacksNanos, `{"name":"version",`, `{"name":"ts_ns","type":["long","null"]}, {"name":"version",`, 1)
	for suffix, schema := range map[string]string{".bare": strings.ReplaceAll(bare, ",", ",\n "), ".reordered": reordered} {
		f.topic = "cdc.my-shop.existing" + suffix
		if id := f.register("-value", schema); schemaID(write(suffix)) != id || f.versions("-value") != 1 {
			f.Errorf("the schema %s was not reused", suffix)
		}
	}
	f.topic = "cdc.my-shop.existing.older"
	if id := f.register("-value", lacksNanos); schemaID(write(".older")) == id {
		f.Error("a schema without room for source.ts_ns was reused")
	}
}

func testEveryType(f *fixture) {
	f.wantJSON(f.decode(f.document(`{"_id":{"$oid":"65a1b2c3d4e5f60718293a4b"},"i":-7,"l":{"$numberLong":"9007199254740993"},"d":0.5,
		"s":"é","b":true,"n":null,"dec":{"$numberDecimal":"9.90"},"at":{"$date":"2026-01-02T03:04:05.678Z"},
		"ts":{"$timestamp":{"t":60,"i":1}},"bin":{"$binary":{"base64":"AQI=","subType":"00"}},
		"re":{"$regularExpression":{"pattern":"^a","options":"i"}},"none":[],"string":{},"list":[1,"a",null,[2],{"x":1},{"y":2}]}`)),
		`{"_id":{"string":"65a1b2c3d4e5f60718293a4b"},"i":{"int":-7},"l":{"long":9007199254740993},"d":{"double":0.5},"s":{"string":"é"},
		"b":{"boolean":true},"n":null,"dec":{"string":"9.90"},"at":{"long.timestamp-millis":"2026-01-02T03:04:05.678Z"},
		"ts":{"long.timestamp-millis":"1970-01-01T00:01:00Z"},"bin":{"bytes":"AQI="},
		"re":{"cdc.my_shop.types.re":{"regex":{"string":"^a"},"options":{"string":"i"}}},"none":{"array":[]},
		"string":{"cdc.my_shop.types.string_":{}},"list":{"array":[{"int":1},{"string":"a"},null,{"array":[{"int":2}]},
			{"cdc.my_shop.types.list":{"x":{"int":1},"y":null}},{"cdc.my_shop.types.list":{"x":null,"y":{"int":2}}}]}}`)
}

func testGrowth(f *fixture) {
	var earlier []string
	for i, step := range []struct{ document, want string }{
		{`{"v":1}`, `{"int":1}`},
		{`{"v":{"$numberLong":"5000000000"}}`, `{"long":5000000000}`},
		{`{"v":1.5}`, `{"double":1.5}`},
		{`{"v":"x"}`, `{"string":"x"}`},
		{`{"v":{"$date":"2026-01-02T03:04:05Z"}}`, `{"tidemark.value.Date":{"value":"2026-01-02T03:04:05Z"}}`},
		{`{"v":{"v":[{"$date":"2026-01-02T03:04:05Z"},4]}}`,
			`{"cdc.my_shop.growth.v":{"v":{"array":[{"long.timestamp-millis":"2026-01-02T03:04:05Z"},{"int":4}]}}}`},
		{`{"v":{"v":[{"$numberLong":"4"}]}}`, `{"cdc.my_shop.growth.v":{"v":{"array":[{"tidemark.value.Long":{"value":4}}]}}}`},
	} {
		encoded := f.document(step.document)
		f.wantJSON(f.decode(encoded), `{"v":`+step.want+`}`)
		for _, old := range earlier {
			f.must(twmb.CheckCompatibility(twmb.MustParse(old), twmb.MustParse(f.schemaOf(encoded))))
		}
		earlier = append(earlier, f.schemaOf(encoded))
		f.restart()
		if again := f.document(step.document); string(again) != string(encoded) || f.versions("-value") != i+1 {
			f.Errorf("%s was written differently after a restart, or the subject has not %d versions", step.document, i+1)
		}
	}
	f.wantJSON(f.decode(f.document(`{"v":2}`)), `{"v":{"long":2}}`)
	f.wantJSON(f.decode(f.document(`{}`)), `{"v":null}`)
}

func testNames(f *fixture) {
	f.wantJSON(f.decode(f.document(`{"a-b":1,"a_b":2,"2nd":3,"":4,"né":5,"c.d":6}`)),
		`{"a_b_2":{"int":1},"a_b":{"int":2},"_2nd":{"int":3},"_":{"int":4},"n_":{"int":5},"c_d":{"int":6}}`)
	f.restart()
	encoded := f.document(`{"c_d":7,"nö":8,"a b":9}`)
	f.wantJSON(f.decode(encoded),
		`{"a_b_2":null,"a_b":null,"_2nd":null,"_":null,"n_":null,"c_d":null,"c_d_2":{"int":7},"n__2":{"int":8},"a_b_3":{"int":9}}`)
	if schema := f.schemaOf(encoded); !strings.Contains(schema, `"tidemark.field":"a b"`) {
		f.Errorf("the schema does not give the original name: %s", schema)
	}
}

func testConnectorsDocumentSchema(f *fixture) {
	id := f.register("-value", `{"type":"record","name":"Order","namespace":"acme","doc":"An order.","fields":[
		{"name":"total","type":["null","double"],"default":null},{"name":"_id","type":"long"},
		{"name":"first_name","type":["null","string"],"default":null},
		{"name":"home","type":["null",{"type":"record","name":"Place","fields":[{"name":"city","type":"string"}]}],"default":null},
		{"name":"work","type":["null","Place"],"default":null}],"connect.name":"acme.Order"}`)
	if encoded := f.document(`{"_id":1,"first-name":"Al","total":3,"work":{"city":"Oslo"}}`); schemaID(encoded) != id {
		f.Errorf("the connector's schema was not reused: %s", f.schemaOf(encoded))
	}
	encoded := f.document(`{"_id":2,"first-name":"Al","first_name":"Bo","home":{"zip":1}}`)
	f.wantJSON(f.decode(encoded), `{"_id":2,"total":null,"first_name":{"string":"Bo"},"first_name_2":{"string":"Al"},
		"home":{"acme.Place":{"city":null,"zip":{"int":1}}},"work":null}`)
	if schema := f.schemaOf(encoded); !strings.Contains(schema, "An order.") || !strings.Contains(schema, `"connect.name":"acme.Order"`) {
		f.Errorf("the grown schema has lost its properties: %s", schema)
	}
}

func testStableKeys(f *fixture) {
	ids := []string{
		`7`, `"a"`, `{"$numberLong":"5000000000"}`, `1.5`, `{"$date":"2026-01-02T03:04:05Z"}`,
		`{"a":1,"b":2}`, `{"b":2,"a":1}`, `{"a":1}`, `{"a":1,"b":null}`, `{"a":"x","b":2}`,
	}
	keys := map[string]string{}
	for _, id := range ids {
		keys[f.key(`{"id":`+id+`}`)] = id
	}
	if len(keys) != len(ids) {
		f.Errorf("some of the ids share a key: only %q are left", keys)
	}
	f.restart()
	for key, id := range keys {
		if f.key(`{"id":`+id+`}`) != key {
			f.Errorf("the key of %s has changed since its schema grew", id)
		}
	}
	if keys[f.key(`{"id":{"$numberLong":"7"}}`)] != "7" {
		f.Error("an int64 has another key than the int32 that equals it")
	}
}

func testText(f *fixture) {
	encoded, err := f.tryValue(format.ShapeText, []byte(`{"_id": 7}`))
	f.must(err)
	f.wantJSON(f.decode(encoded), `"{\"_id\": 7}"`)
	r, err := f.encoder.Encode(f.Context(), format.Record{Topic: f.topic, Key: []byte{}, KeyShape: format.ShapeText, ValueShape: format.ShapeText})
	f.must(err)
	if f.decode(r.Key) != `""` || r.Value != nil {
		f.Errorf("a tombstone with an empty key became %x, %x", r.Key, r.Value)
	}
}

func testTwoWriters(f *fixture) {
	other := *f
	other.restart()
	f.document(`{"a":1}`)
	other.document(`{"b":1}`)
	f.wantJSON(f.decode(f.document(`{"c":1}`)), `{"a":null,"b":null,"c":{"int":1}}`)
}

func TestSchemasWithReferencesAndRareTypesAreRead(t *testing.T) {
	f := newFixture(t, schemaregistry.Config{URL: newFake(t).URL()}, "t")
	const inner = `{"type":"record","name":"Node","namespace":"x","fields":[{"name":"next","type":["null","Node"]}]}`
	const outer = `{"type":"record","name":"R","fields":[{"name":"node","type":%s},{"name":"f","type":"float"},
		{"name":"m","type":{"type":"map","values":"long"}},{"name":"e","type":{"type":"enum","name":"E","symbols":["A","B"]}},
		{"name":"x","type":{"type":"fixed","name":"F","size":2}}]}`
	f.register("-inner", inner)
	id := f.register("-value", strings.Replace(outer, "%s", `"x.Node"`, 1), sr.SchemaReference{Name: "x.Node", Subject: "t-inner", Version: 1})
	const want = `{"node":{"next":{"next":null}},"f":0.5,"m":{"k":1},"e":"B","x":"YWI="}`
	body := "\x02\x00" + "\x00\x00\x00\x3f" + "\x01\x06\x02k\x02\x00" + "\x02" + "ab" // The map's block gives its size in bytes.
	f.wantJSON(f.ownJSON(append([]byte{0, 0, 0, 0, byte(id)}, body...), format.ShapeFinal), want)
	f.document(`{"node":{"next":{"more":1}},"f":0.5,"m":{"k":1},"e":"C"}`)
}
