package extjson

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

const everyType = `{"oid":{"$oid":"65a1b2c3d4e5f60718293a4b"},"s":"a\"\\\/\n\u0000é\ud83d\ude00\u30fc","i":-7,
"l":{"$numberLong":"-9223372036854775808"},"big":9007199254740993,"d":[7.0,-0.0,1.0E-4,1.23456785E+7,1e300,{"$numberDouble":"-Infinity"}],
"dec":{"$numberDecimal":"9.90"},"t":true,"f":false,"n":null,"e":{},"a":[[],[{"$numberInt":"1"}]],
"when":[{"$date":"2026-01-02T03:04:05.6Z"},{"$date":{"$numberLong":"-5"}}],"ts":{"$timestamp":{"t":4294967295,"i":3}},
"bin":[{"$binary":{"base64":"AQI=","subType":"8A"}},{"$binary":{"subType":"02","base64":"AQI="}}],
"re":{"$regularExpression":{"pattern":"^a","options":"im"}},"sym":{"$symbol":"s"},"js":{"$code":"f()"},
"scoped":{"$code":"f()","$scope":{"x":1}},"u":{"$undefined":true},"min":{"$minKey":1},"max":{"$maxKey":1},"ref":{"$ref":"c","$id":1}}`

func parseWithDriver(t testing.TB, text string) bson.RawValue {
	var doc bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(text), false, &doc); err != nil {
		t.Fatal(err)
	}
	return bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}
}

func TestEverySpellingGivesWhatTheDriverReads(t *testing.T) {
	want := parseWithDriver(t, everyType)
	canonical, _ := bsonjson.AppendExtended(nil, want, true)
	relaxed, _ := bsonjson.AppendExtended(nil, want, false)
	strict, _ := bsonjson.Java{Mode: bsonjson.JavaStrict, Spaced: true}.Append(nil, want)
	java, _ := bsonjson.Java{}.Append(nil, want)
	for _, text := range [][]byte{[]byte(everyType), canonical, relaxed, strict, java} {
		if got, _, err := Append(nil, text); err != nil || !bytes.Equal(got, want.Value) {
			t.Errorf("%s\ngave %s, %v\nwant %s", text, bson.Raw(got), err, want)
		}
	}
}

func TestEdgeCases(t *testing.T) {
	for text, want := range map[string]string{
		`NaN`:                             `{"$numberDouble":"NaN"}`,
		`2147483648`:                      `{"$numberLong":"2147483648"}`,
		`{"$date": -5}`:                   `{"$date":{"$numberLong":"-5"}}`,
		`"\ud83dx"`:                       "\"\ufffdx\"",
		`{"$oid":"short"}`:                `{"\u0024oid":"short"}`,
		`{"$date":"never"}`:               `{"\u0024date":"never"}`,
		`{"$numberLong":"1","x":null}`:    `{"\u0024numberLong":"1","x":null}`,
		`{"$timestamp":{"t":-1,"i":"1"}}`: `{"\u0024timestamp":{"t":{"$numberInt":"-1"},"i":"1"}}`,
	} {
		value, kind, err := Append(nil, []byte(text))
		if got, _ := bsonjson.AppendExtended(nil, bson.RawValue{Type: kind, Value: value}, true); err != nil || string(got) != want {
			t.Errorf("%s gave %s, %v", text, got, err)
		}
	}
}

var malformed = []string{
	``, `{`, `{"secret"}`, `{"secret":1,}`, `[1,]`, `[,1]`, `[1 2]`, `{secret:1}`, `"secret`, `"\x"`, `"\u12"`, "\"\n\"", `01`, `-`, `1.`, `1e`, `1e999`,
	`secret`, `{} secret`, `{"\u0000":1}`, "1\x00", strings.Repeat("[", 1<<20),
}

func TestMalformedTextIsRejectedWithoutBeingQuoted(t *testing.T) {
	for _, text := range malformed {
		if out, _, err := Append([]byte("kept"), []byte(text)); err == nil || strings.Contains(err.Error(), "secret") || string(out) != "kept" {
			t.Errorf("%.40s gave %q, %v", text, out, err)
		}
	}
}

func FuzzAppend(f *testing.F) {
	for _, text := range append(malformed[:len(malformed)-1], everyType, `{"schema":{"a":"}\""},"payload":{"$regex":"a","$options":""}}`) {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		Payload(text)
		value, kind, err := Append(nil, text)
		if err != nil {
			if json.Valid(text) && !strings.Contains(err.Error(), "NUL") && !strings.Contains(err.Error(), "range") && !strings.Contains(err.Error(), "deep") {
				t.Fatal(err)
			}
			return
		}
		if !json.Valid(text) && !bytes.Contains(text, []byte("NaN")) && !bytes.Contains(text, []byte("Infinity")) {
			t.Fatal("it is not JSON")
		}
		if _, err := bsonjson.AppendExtended(nil, bson.RawValue{Type: kind, Value: value}, true); err != nil && len(text) < bsonjson.MaxDepth {
			t.Fatal(err)
		}
	})
}

func BenchmarkOrder(b *testing.B) {
	text := []byte(`{"_id":{"$oid":"65a1b2c3d4e5f60718293a4b"},"status":"paid","total":{"$numberDecimal":"99.90"},"at":{"$date":"2026-01-02T03:04:05.678Z"},` +
		`"address":{"street":"1 High Street","city":"Leeds"},"items":[` + strings.Repeat(`{"sku":"A-1042","qty":2,"price":12.5},`, 4) + `{}],"note":"` + strings.Repeat("x", 150) + `"}`)
	b.Run("ours", func(b *testing.B) {
		var out []byte
		for b.Loop() {
			out, _, _ = Append(out[:0], text)
		}
	})
	b.Run("driver", func(b *testing.B) {
		for b.Loop() {
			parseWithDriver(b, string(text))
		}
	})
}
