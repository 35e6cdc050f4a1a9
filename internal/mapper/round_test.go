package mapper_test

import (
	"math"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func (r *reader) rounding(t *testing.T) {
	for _, c := range []struct {
		typ   mapping.Type
		value any
		want  string
	}{
		{"integer", 2.5, "3"},
		{"integer", -2.5, "-3"},
		{"integer", "2.49", "2"},
		{"integer", dec("-0.5"), "-1"},
		{"integer", dec("0.05"), "0"},
		{"integer", 2147483647.5, "!out of range"},
		{"integer", math.NaN(), "!not a whole number"},
		{"smallint", -2.5, "-3"},
		{"smallint", 32767.5, "!out of range"},
		{"real", int32(1<<24 + 1), "1.6777216e+07"},
		{"real", 0.123456789, "0.12345679"},
		{"real", 1e39, "!out of range"},
		{"timestamp", "2018-10-01 17:17:04.1234567", "2018-10-01 17:17:04.123457"},
		{"bigint", "9223372036854775806.5", "9223372036854775807"},
		{"bigint", "9223372036854775807.5", "!out of range"},
		{"double", int64(1<<53 + 1), "9.007199254740992e+15"},
		{"double", "0.1000000000000000000001", "0.1"},
		{"timestamptz", "2018-10-01T17:17:04.1234567Z", "2018-10-01 17:17:04.123457+00"},
		{"timestamptz", "1999-12-31T23:59:59.9999995Z", "2000-01-01 00:00:00+00"},
		{"timestamptz", "2018-10-01T17:17:04.1234564Z", "2018-10-01 17:17:04.123456+00"},
	} {
		spec := mapping.Spec{Columns: []mapping.Column{{Name: "v", Type: c.typ, Round: true}}}
		if c.want[0] == '!' {
			r.want(t, spec, doc("v", c.value), c.want)
			continue
		}
		r.want(t, spec, doc("v", c.value), "1|"+c.want)
		spec.Columns[0].Round = false
		r.want(t, spec, doc("v", c.value), "!round: true")
	}
	// Round on one column must not affect the next column.
	r.want(t, mapping.Spec{Columns: []mapping.Column{{Name: "a", Type: "integer", Round: true}, {Name: "b", Type: "integer"}}},
		doc("a", 0.5, "b", 0.5), `!field "b"`)
}

func TestRoundDoesNotChangeTheFingerprint(t *testing.T) {
	rounded := fullSpec()
	rounded.Columns[0].Round = true
	if fingerprint(rounded) != fingerprint(fullSpec()) {
		t.Error("round: true changed the fingerprint")
	}
}

func TestRoundIsRejectedOnATypeThatCannotBeRounded(t *testing.T) {
	for _, typ := range []mapping.Type{"jsonb", "date", "id", "boolean[]"} {
		if _, err := mapper.Compile(mapping.Spec{Columns: []mapping.Column{{Name: "v", Type: typ, Round: true}}}); err == nil {
			t.Errorf("%s took round", typ)
		}
	}
}
