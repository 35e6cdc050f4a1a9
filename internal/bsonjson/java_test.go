package bsonjson_test

import (
	"math"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

func TestJavaWritesValuesAsTheJavaDriverDoes(t *testing.T) {
	for _, c := range []struct {
		value           any
		strict, relaxed string // the strict text is spaced
	}{
		{int64(7), `{"$numberLong": "7"}`, `7`},
		{
			[]float64{7, 0.001, 1e-4, 12345678.5, math.SmallestNonzeroFloat64, math.Inf(-1)},
			`[7.0, 0.001, 1.0E-4, 1.23456785E7, 4.9E-324, -Infinity]`,
			`[7.0,0.001,1.0E-4,1.23456785E7,4.9E-324,{"$numberDouble": "-Infinity"}]`,
		},
		{bson.DateTime(1767323045600), `{"$date": 1767323045600}`, `{"$date": "2026-01-02T03:04:05.6Z"}`},
		{bson.DateTime(-5), `{"$date": -5}`, `{"$date": {"$numberLong": "-5"}}`},
		{bson.Binary{Subtype: 0x8a, Data: []byte{1, 2}}, `{"$binary": "AQI=", "$type": "8A"}`, `{"$binary": {"base64": "AQI=","subType": "8A"}}`},
		{bson.Regex{Pattern: "^a", Options: "im"}, `{"$regex": "^a", "$options": "im"}`, `{"$regularExpression": {"pattern": "^a","options": "im"}}`},
		{bson.Timestamp{T: 5, I: 3}, `{"$timestamp": {"t": 5, "i": 3}}`, `{"$timestamp": {"t": 5,"i": 3}}`},
		{"1234567\x7f\"\bé/ー😀", `"1234567\u007f\"\bé/\u30fc\ud83d\ude00"`, `"1234567\u007f\"\bé/\u30fc\ud83d\ude00"`},
	} {
		kind, data, err := bson.MarshalValue(c.value)
		if err != nil {
			t.Fatal(err)
		}
		for style, want := range map[bsonjson.Java]string{{Mode: bsonjson.JavaStrict, Spaced: true}: c.strict, {}: c.relaxed} {
			if got, err := style.Append(nil, bson.RawValue{Type: kind, Value: data}); string(got) != want || err != nil {
				t.Errorf("%+v wrote %s, %v; want %s", style, got, err, want)
			}
		}
	}
}
