package config

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestTheKeysOfConversionsAreRead(t *testing.T) {
	file := mustParse(t, under("legacy_uuid: Java", "columns:",
		"  a: {type: timestamptz, unit: MS, zone: +05:30, round: true, on_invalid: null}",
		`  b: {type: "date[]", format: "%d/%m/%Y", wrap: true, on_invalid: fail}`,
		"  c: {default: 1.10, type: numeric}",
		"  d: {type: jsonb, default: true}",
		`  e: {type: text, default: null, on_invalid: "null"}`))
	want := mapping.Spec{LegacyUUID: mapping.LegacyUUIDJava, Columns: []mapping.Column{
		{Name: "a", Type: "timestamptz", Unit: mapping.UnitMilliseconds, Zone: "+05:30", Round: true, OnInvalid: mapping.OnInvalidNull},
		{Name: "b", Type: "date[]", Format: "%d/%m/%Y", Wrap: true, OnInvalid: mapping.OnInvalidFail},
		{Name: "c", Type: "numeric", Default: mapping.DefaultText("1.10")},
		{Name: "d", Type: "jsonb", Default: bson.RawValue{Type: bson.TypeBoolean, Value: []byte{1}}},
		{Name: "e", Type: "text", OnInvalid: mapping.OnInvalidNull},
	}}
	if diff := cmp.Diff(want, file.Sinks[0].Postgres.Tables[0].Mapping); diff != "" {
		t.Error(diff)
	}
}
