package bsonjson

import (
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

var repeat = strings.Repeat

// truncatedKey is the key for a long text, of which only the first kept bytes are shown.
func truncatedKey(text string, kept int) string {
	return fmt.Sprintf("%s%s%x", text[:kept], repeat("#", 960-kept), sha256.Sum256([]byte(text)))
}

// These keys are in users' tables. Add rows, but never change one.
var keys = []struct {
	id   any
	want string
}{
	{someID, `65a1b2c3d4e5f60718293a4b`},
	{bson.ObjectID{0x10}, `100000000000000000000000`},

	{int32(1), `1`},
	{int64(1), `1`},
	{1.0, `1`},
	{dec("1.00"), `1`},
	{minus0, `0`},
	{dec("-0E+20"), `0`},
	{-2.5, `-2.5`},
	{dec("-2.500"), `-2.5`},
	{dec("1.2E+3"), `1200`},
	{dec("1E-7"), `0.0000001`},
	{dec("0.1"), `0.1`},
	{0.1, `0.1000000000000000055511151231257827021181583404541015625`},
	{int64(9007199254740993), `9007199254740993`},
	{int64(math.MinInt64), `-9223372036854775808`},
	{float64(math.MinInt64), `-9223372036854775808`},
	{float64(1 << 63), `9223372036854775808`},
	{1e23, `99999999999999991611392`},
	{dec("1E+23"), `100000000000000000000000.0`},
	{float64(1 << 77), `151115727451828646838272.0`},
	{dec("-1E+23"), `-100000000000000000000000`},
	{math.NaN(), `{"$numberDouble":"NaN"}`},
	{math.Float64frombits(0xfff0000000000123), `{"$numberDouble":"NaN"}`},
	{dec("NaN"), `{"$numberDouble":"NaN"}`},
	{math.Inf(1), `{"$numberDouble":"Infinity"}`},
	{dec("-Infinity"), `{"$numberDouble":"-Infinity"}`},

	{"", ``},
	{"ab-7", `ab-7`},
	{bson.Symbol("ab-7"), `ab-7`},
	{"alice@example.com", `alice@example.com`},
	{"123e4567-e89b-12d3-a456-426614174000", `123e4567-e89b-12d3-a456-426614174000`},
	{"é \"\\\n", "é \"\\\n"},
	{"007", `007`},
	{"1.", `1.`},
	{"1e5", `1e5`},
	{"1.2.3", `1.2.3`},
	{"NaN", `NaN`},
	{"65A1B2C3D4E5F60718293A4B", `65A1B2C3D4E5F60718293A4B`},
	{"65a1b2c3d4e5f60718293a4b", `"65a1b2c3d4e5f60718293a4b"`},
	{"1", `"1"`},
	{bson.Symbol("1"), `"1"`},
	{"-0.50", `"-0.50"`},
	{"true", `"true"`},
	{"false", `"false"`},
	{"null", `"null"`},
	{`"1"`, `"\"1\""`},
	{`{"a":1}`, `"{\"a\":1}"`},
	{"[x", `"[x"`},
	{"a\x00\n\r\t\x01\\é", `"a\u0000\n\r\t\u0001\\é"`},
	{"a\xff\xed\xa0\x80", `"a\udcff\udced\udca0\udc80"`},

	{true, `true`},
	{bson.Null{}, `null`},
	{bson.Undefined{}, `{"$undefined":true}`},
	{bson.MinKey{}, `{"$minKey":1}`},
	{bson.MaxKey{}, `{"$maxKey":1}`},
	{bson.DateTime(1767323045000), `{"$date":"2026-01-02T03:04:05Z"}`},
	{bson.DateTime(1767323045670), `{"$date":"2026-01-02T03:04:05.670Z"}`},
	{bson.DateTime(-1), `{"$date":{"$numberLong":"-1"}}`},
	{bson.Timestamp{T: 1, I: 2}, `{"$timestamp":{"t":1,"i":2}}`},
	{someUUID, `{"$binary":{"base64":"Ej5FZ+ibEtOkVkJmFBdAAA==","subType":"04"}}`},
	{bson.Binary{Subtype: 2, Data: []byte("abc")}, `{"$binary":{"base64":"AwAAAGFiYw==","subType":"02"}}`},
	{bson.JavaScript("f"), `{"$code":"f"}`},
	{bson.CodeWithScope{Code: "f", Scope: doc("x", 1.0)}, `{"$code":"f","$scope":{"x":1}}`},
	{bson.DBPointer{DB: "a.b", Pointer: someID}, `{"$dbPointer":{"$ref":"a.b","$id":{"$oid":"65a1b2c3d4e5f60718293a4b"}}}`},

	{doc("a", 1), `{"a":1}`},
	{doc("b", bson.A{1.0, dec("2.50"), dec("1E+23")}, "a", bson.Symbol("x")), `{"b":[1,2.5,100000000000000000000000],"a":"x"}`},
	{doc("a", rawBytes(bson.TypeRegex, "p\x00xi\x00")), `{"a":{"$regularExpression":{"pattern":"p","options":"xi"}}}`},
	{doc("a", someID), `{"a":{"$oid":"65a1b2c3d4e5f60718293a4b"}}`},
	{doc("a", doc("$oid", someID.Hex())), `{"a":{"\u0024oid":"65a1b2c3d4e5f60718293a4b"}}`},
	{doc("$date", "2026-01-02T03:04:05Z"), `{"\u0024date":"2026-01-02T03:04:05Z"}`},
	{doc(`\u0024a$`, "$", "\xff", "\x00"), `{"\\u0024a$":"$","\udcff":"\u0000"}`},

	{repeat("a", 1024), repeat("a", 1024)},
	{repeat("a", 1025), repeat("a", 959) + "#4a82297889eb505cf6b5cbdf69977afab4632d6557539782f657bd7dc78091a5"},
	{repeat("😀", 300), truncatedKey(repeat("😀", 300), 956)},
	{repeat("a", 959) + "#" + repeat("0", 64), truncatedKey(`"`+repeat("a", 959)+"#"+repeat("0", 64)+`"`, 959)},
	{dec("1E+6000"), truncatedKey("1"+repeat("0", 6000), 959)},
	{dec("1E-6176"), truncatedKey("0."+repeat("0", 6175)+"1", 959)},
}

func TestStoredKeysNeverChange(t *testing.T) {
	for _, tt := range keys {
		if got, err := AppendKey([]byte("kept"), raw(tt.id)); string(got) != "kept"+tt.want || err != nil {
			t.Errorf("got %s, %v; want kept%s", got, err, tt.want)
		}
	}
}

func TestKeyOfManyHugeNumbersTakesLittleMemory(t *testing.T) {
	const count = 500
	id := raw(slices.Repeat(bson.A{dec("1E+6000")}, count))
	number := "1" + repeat("0", 6000)
	want := "kept" + truncatedKey("["+repeat(number+",", count-1)+number+"]", 959)
	if got, err := AppendKey([]byte("kept"), id); string(got) != want || cap(got) > 256<<10 || err != nil {
		t.Errorf("got %s in a buffer of %d bytes, %v; want %s", got, cap(got), err, want)
	}
}
