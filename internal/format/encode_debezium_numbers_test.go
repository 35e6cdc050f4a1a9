package format

import (
	"strings"
	"testing"
)

func TestMixedNumbersGetTheWiderTypeAndKeepTheirValues(t *testing.T) {
	const (
		long    = `{"$numberLong": "5000000000"}`
		large   = `{"$numberLong": "9007199254740993"}`
		decimal = `{"$numberDecimal": "1.10"}`
	)
	options := Options{Format: Debezium, TopicPrefix: "cdc", Unwrap: DeletesDrop, Schemas: true}
	withSchemas := newEncoder(t, options)
	for _, c := range []struct{ array, schema, payload string }{
		{`[2, 48.85]`, `"items":{"type":"double"`, `[2,48.85]`},
		{`[48.85, null, ` + long + `]`, `"items":{"type":"double"`, `[48.85,null,5000000000]`},
		{`[1, ` + large + `, ` + long + `]`, `"items":{"type":"int64"`, `[1,9007199254740993,5000000000]`},
		{`[[1], [2.5]]`, `"items":{"type":"double"`, `[[1],[2.5]]`},
		{`[{"n": 1}, {}, {"n": 2.5}]`, `{"type":"double","optional":true,"field":"n"}`, `[{"n":1},{"n":null},{"n":2.5}]`},
		{`[{"n": [` + long + `]}, {"n": [1]}]`, `"items":{"type":"int64"`, `[{"n":[5000000000]},{"n":[1]}]`},
		{`[0.5, ` + large + `, ` + decimal + `, null]`, `"items":{"type":"string"`, `["0.5","9007199254740993","1.10",null]`},
		{`[` + decimal + `, "a"]`, `"items":{"type":"string"`, `["1.10","a"]`},
	} {
		value := string(mustEncode(t, withSchemas, inserted(`{"m": `+c.array+`}`))[0].Value)
		if !strings.Contains(value, c.schema) || !strings.HasSuffix(value, `"payload":{"m":`+c.payload+`}}`) {
			t.Errorf("%s gave %s", c.array, value)
		}
	}
	for array, want := range map[string]string{
		`[` + large + `, 0.5]`:                          "a double would round",
		`[0.5, {"$numberLong": "9223372036854775807"}]`: "a double would round",
		`[{"n": 0.5}, {"n": ` + large + `}, {"n": 1}]`:  "a double would round",
		`[` + decimal + `, "a", 1]`:                     "several types",
		`[1, ` + decimal + `, "a"]`:                     "several types",
	} {
		wantBadEvent(t, withSchemas, inserted(`{"m": `+array+`}`), "orders.m", want)
	}

	options.Schemas = false
	value := mustEncode(t, newEncoder(t, options), inserted(`{"m": [{"n": 1}, {"n": `+decimal+`}]}`))[0].Value
	if want := `{"m":[{"n":1},{"n":"1.10"}]}`; string(value) != want {
		t.Errorf("without schemas, got %s, want %s", value, want)
	}
}
