package bsonjson

import (
	"math"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

var (
	modes    = []Mode{Plain, Relaxed, Canonical}
	someID   = bson.ObjectID{0x65, 0xa1, 0xb2, 0xc3, 0xd4, 0xe5, 0xf6, 0x07, 0x18, 0x29, 0x3a, 0x4b}
	someUUID = bson.Binary{Subtype: 4, Data: []byte("\x12\x3e\x45\x67\xe8\x9b\x12\xd3\xa4\x56\x42\x66\x14\x17\x40\x00")}
	minus0   = math.Copysign(0, -1)
)

// raw encodes a value with the driver. It panics on a fixture that the driver rejects.
func raw(v any) bson.RawValue {
	if v, ok := v.(bson.RawValue); ok {
		return v
	}
	t, b, err := bson.MarshalValue(v)
	if err != nil {
		panic(err)
	}
	return bson.RawValue{Type: t, Value: b}
}

func rawBytes(t bson.Type, b string) bson.RawValue { return bson.RawValue{Type: t, Value: []byte(b)} }

func dec(s string) bson.Decimal128 {
	d, err := bson.ParseDecimal128(s)
	if err != nil {
		panic(err)
	}
	return d
}

func doc(namesAndValues ...any) bson.D {
	d := bson.D{}
	for i := 0; i < len(namesAndValues); i += 2 {
		d = append(d, bson.E{Key: namesAndValues[i].(string), Value: namesAndValues[i+1]})
	}
	return d
}

// spellings holds each value's JSON in each mode. An empty text means the same as in the mode before it.
var spellings = []struct {
	value                     any
	plain, relaxed, canonical string
}{
	{bson.Null{}, `null`, ``, ``},
	{true, `true`, ``, ``},
	{false, `false`, ``, ``},
	{"", `""`, ``, ``},
	{"é😀\u2028<\x7f\uFFFD", "\"é😀\u2028<\x7f\uFFFD\"", ``, ``},
	{"a\"b\\c\n\r\t\b\x1f", `"a\"b\\c\n\r\t\u0008\u001f"`, ``, ``},
	{`\u0000`, `"\\u0000"`, ``, ``},
	{doc(), `{}`, ``, ``},
	{bson.A{}, `[]`, ``, ``},
	{doc("a.b", bson.A{"x", doc()}, "$c", nil, "", true), `{"a.b":["x",{}],"$c":null,"":true}`, ``, ``},
	{someID, `"65a1b2c3d4e5f60718293a4b"`, `{"$oid":"65a1b2c3d4e5f60718293a4b"}`, ``},

	{int32(math.MinInt32), `-2147483648`, ``, `{"$numberInt":"-2147483648"}`},
	{int64(9007199254740993), `9007199254740993`, ``, `{"$numberLong":"9007199254740993"}`},
	{int64(math.MinInt64), `-9223372036854775808`, ``, `{"$numberLong":"-9223372036854775808"}`},
	{1.0, `1`, `1.0`, `{"$numberDouble":"1.0"}`},
	{0.1, `0.1`, ``, `{"$numberDouble":"0.1"}`},
	{minus0, `-0`, `-0.0`, `{"$numberDouble":"-0.0"}`},
	{1e6, `1000000`, `1000000.0`, `{"$numberDouble":"1E+06"}`},
	{5e-324, `5E-324`, ``, `{"$numberDouble":"5E-324"}`},
	{math.MaxFloat64, `1.7976931348623157E+308`, ``, `{"$numberDouble":"1.7976931348623157E+308"}`},
	{math.NaN(), `"NaN"`, `{"$numberDouble":"NaN"}`, ``},
	{math.Inf(1), `"Infinity"`, `{"$numberDouble":"Infinity"}`, ``},
	{math.Inf(-1), `"-Infinity"`, `{"$numberDouble":"-Infinity"}`, ``},
	{dec("12.50"), `12.50`, `{"$numberDecimal":"12.50"}`, ``},
	{dec("-0"), `-0`, `{"$numberDecimal":"-0"}`, ``},
	{dec("0.000001"), `0.000001`, `{"$numberDecimal":"0.000001"}`, ``},
	{dec("0.00000012"), `1.2E-7`, `{"$numberDecimal":"1.2E-7"}`, ``},
	{dec("1E+6000"), `1E+6000`, `{"$numberDecimal":"1E+6000"}`, ``},
	{dec("1E-6176"), `1E-6176`, `{"$numberDecimal":"1E-6176"}`, ``},
	{dec("10000000000000000001"), `10000000000000000001`, `{"$numberDecimal":"10000000000000000001"}`, ``},
	{
		dec("9.999999999999999999999999999999999E+6144"), `9.999999999999999999999999999999999E+6144`,
		`{"$numberDecimal":"9.999999999999999999999999999999999E+6144"}`, ``,
	},
	{bson.NewDecimal128(0x3041ed09bead87c0, 0x378d8e6400000000), `0`, `{"$numberDecimal":"0"}`, ``}, // 10^34
	{bson.NewDecimal128(0x6c11ffffffffffff, math.MaxUint64), `0E+3`, `{"$numberDecimal":"0E+3"}`, ``},
	{dec("NaN"), `"NaN"`, `{"$numberDecimal":"NaN"}`, ``},
	{dec("Infinity"), `"Infinity"`, `{"$numberDecimal":"Infinity"}`, ``},
	{dec("-Infinity"), `"-Infinity"`, `{"$numberDecimal":"-Infinity"}`, ``},

	{bson.DateTime(0), `"1970-01-01T00:00:00.000Z"`, `{"$date":"1970-01-01T00:00:00Z"}`, `{"$date":{"$numberLong":"0"}}`},
	{bson.DateTime(1767323045670), `"2026-01-02T03:04:05.670Z"`, `{"$date":"2026-01-02T03:04:05.670Z"}`, `{"$date":{"$numberLong":"1767323045670"}}`},
	{bson.DateTime(253402300799999), `"9999-12-31T23:59:59.999Z"`, `{"$date":"9999-12-31T23:59:59.999Z"}`, `{"$date":{"$numberLong":"253402300799999"}}`},
	{bson.DateTime(253402300800000), `"+010000-01-01T00:00:00.000Z"`, `{"$date":{"$numberLong":"253402300800000"}}`, ``},
	{bson.DateTime(568971820800000), `"+020000-01-01T00:00:00.000Z"`, `{"$date":{"$numberLong":"568971820800000"}}`, ``},
	{bson.DateTime(-1), `"1969-12-31T23:59:59.999Z"`, `{"$date":{"$numberLong":"-1"}}`, ``},
	{bson.DateTime(-62167219200000), `"0000-01-01T00:00:00.000Z"`, `{"$date":{"$numberLong":"-62167219200000"}}`, ``},
	{bson.DateTime(-62167219200001), `"-000001-12-31T23:59:59.999Z"`, `{"$date":{"$numberLong":"-62167219200001"}}`, ``},
	{bson.DateTime(math.MaxInt64), `"+292278994-08-17T07:12:55.807Z"`, `{"$date":{"$numberLong":"9223372036854775807"}}`, ``},
	{bson.DateTime(math.MinInt64), `"-292275055-05-16T16:47:04.192Z"`, `{"$date":{"$numberLong":"-9223372036854775808"}}`, ``},

	{someUUID, `"123e4567-e89b-12d3-a456-426614174000"`, `{"$binary":{"base64":"Ej5FZ+ibEtOkVkJmFBdAAA==","subType":"04"}}`, ``},
	{bson.Binary{Subtype: 4, Data: []byte("abc")}, `"YWJj"`, `{"$binary":{"base64":"YWJj","subType":"04"}}`, ``},
	{bson.Binary{Subtype: 0x8f}, `""`, `{"$binary":{"base64":"","subType":"8f"}}`, ``},
	{bson.Binary{Subtype: 2, Data: []byte("abc")}, `"YWJj"`, `{"$binary":{"base64":"YWJj","subType":"02"}}`, ``},
	{rawBytes(bson.TypeBinary, "\x03\x00\x00\x00\x02abc"), `"YWJj"`, `{"$binary":{"base64":"YWJj","subType":"02"}}`, ``},

	{bson.Timestamp{T: math.MaxUint32, I: 3}, `{"$timestamp":{"t":4294967295,"i":3}}`, ``, ``},
	{rawBytes(bson.TypeRegex, "^\\d\"\x00xi\x00"), `{"$regularExpression":{"pattern":"^\\d\"","options":"ix"}}`, ``, ``},
	{rawBytes(bson.TypeRegex, "\x00éi\x00"), `{"$regularExpression":{"pattern":"","options":"éi"}}`, ``, ``},
	{bson.DBPointer{DB: `a"b`, Pointer: someID}, `{"$dbPointer":{"$ref":"a\"b","$id":{"$oid":"65a1b2c3d4e5f60718293a4b"}}}`, ``, ``},
	{bson.Symbol("s"), `{"$symbol":"s"}`, ``, ``},
	{bson.JavaScript("f()"), `{"$code":"f()"}`, ``, ``},
	{
		bson.A{bson.CodeWithScope{Code: "x", Scope: doc("x", 1.0)}, 1.0},
		`[{"$code":"x","$scope":{"x":1.0}},1]`,
		`[{"$code":"x","$scope":{"x":1.0}},1.0]`,
		`[{"$code":"x","$scope":{"x":{"$numberDouble":"1.0"}}},{"$numberDouble":"1.0"}]`,
	},
	{bson.Undefined{}, `{"$undefined":true}`, ``, ``},
	{bson.MinKey{}, `{"$minKey":1}`, ``, ``},
	{bson.MaxKey{}, `{"$maxKey":1}`, ``, ``},
}

func TestEachTypeIsWrittenAsDocumented(t *testing.T) {
	for _, tt := range spellings {
		var want string
		for mode, spelling := range []string{Plain: tt.plain, Relaxed: tt.relaxed, Canonical: tt.canonical} {
			if spelling != "" {
				want = "kept" + spelling
			}
			got, replaced, err := AppendValue([]byte("kept"), raw(tt.value), Mode(mode))
			if string(got) != want || replaced != 0 || err != nil {
				t.Errorf("mode %d: got %s, %d, %v; want %s", mode, got, replaced, err, want)
			}
		}
	}
}

func TestBytesThatPostgresRejectsAreReplacedAndCounted(t *testing.T) {
	for _, tt := range []struct {
		value any
		want  string // with ? for U+FFFD
	}{
		{"a\x00b\x00", `"a?b?"`},
		{"12345678\xff12345678", `"12345678?12345678"`},
		{"\xed\xa0\xbd\xed\xb8\x80", `"??????"`}, // a surrogate pair
		{"\xc0\x80", `"??"`},                     // an overlong NUL
		{"\xf4\x90\x80\x80", `"????"`},           // past U+10FFFF
		{"é\xe2\x82", `"é??"`},
		{doc("k\xff", bson.A{"\x00"}), `{"k?":["?"]}`},
		{bson.Symbol("\x00"), `{"$symbol":"?"}`},
		{rawBytes(bson.TypeRegex, "\xff\x00\xfe\x00"), `{"$regularExpression":{"pattern":"?","options":"?"}}`},
		{bson.CodeWithScope{Code: "\x00", Scope: doc("\xff", "\x00")}, `{"$code":"?","$scope":{"?":"?"}}`},
	} {
		want, count := strings.ReplaceAll(tt.want, "?", "\uFFFD"), strings.Count(tt.want, "?")
		for _, mode := range modes {
			got, replaced, err := AppendValue(nil, raw(tt.value), mode)
			if string(got) != want || replaced != count || err != nil {
				t.Errorf("mode %d: got %s, %d, %v; want %s, %d", mode, got, replaced, err, want, count)
			}
		}
	}
}

func wantRejected(t *testing.T, name string, v bson.RawValue) {
	t.Helper()
	for _, mode := range modes {
		if got, _, err := AppendValue([]byte("kept"), v, mode); err == nil || string(got) != "kept" {
			t.Errorf("%s: mode %d gave %q, %v", name, mode, got, err)
		}
	}
	if got, err := AppendKey([]byte("kept"), v); err == nil || string(got) != "kept" {
		t.Errorf("%s: the key is %q, %v", name, got, err)
	}
}

func TestMalformedBSONIsAnErrorThatKeepsTheDestination(t *testing.T) {
	const document = bson.TypeEmbeddedDocument
	for name, v := range map[string]bson.RawValue{
		"missing value":       {},
		"unknown type":        rawBytes(document, "\x08\x00\x00\x00\x20a\x00\x00"),
		"short length":        rawBytes(document, "\x04\x00\x00\x00"),
		"no final NUL":        rawBytes(document, "\x05\x00\x00\x00\x01"),
		"early final NUL":     rawBytes(document, "\x07\x00\x00\x00\x00\x00\x00"),
		"endless name":        rawBytes(document, "\x07\x00\x00\x00\x0aa\x00"),
		"value past the end":  rawBytes(document, "\x0b\x00\x00\x00\x10a\x00\x01\x00\x00\x00"),
		"boolean 2":           rawBytes(bson.TypeBoolean, "\x02"),
		"string of length 0":  rawBytes(bson.TypeString, "\x00\x00\x00\x00"),
		"huge length":         rawBytes(bson.TypeString, "\xff\xff\xff\x7fa\x00"),
		"negative length":     rawBytes(bson.TypeBinary, "\xff\xff\xff\xff"),
		"slack after a scope": rawBytes(bson.TypeCodeWithScope, "\x0f\x00\x00\x00\x01\x00\x00\x00\x00\x05\x00\x00\x00\x00\x00"),
		"bad scope":           rawBytes(bson.TypeCodeWithScope, "\x0f\x00\x00\x00\x01\x00\x00\x00\x00\x06\x00\x00\x00\x0a\x00"),
	} {
		wantRejected(t, name, v)
	}
	for _, tt := range spellings {
		v := raw(tt.value)
		wantRejected(t, "extended "+tt.plain, rawBytes(v.Type, string(v.Value)+"\x00"))
		for n := range len(v.Value) {
			wantRejected(t, "truncated "+tt.plain, rawBytes(v.Type, string(v.Value[:n])))
		}
	}
}

func TestNestingIsLimited(t *testing.T) {
	nested := func(depth int) bson.Raw {
		d := bsoncore.BuildDocument(nil)
		for range depth - 1 {
			d = bsoncore.BuildDocument(nil, bsoncore.AppendDocumentElement(nil, "a", d))
		}
		return d
	}
	got, _, err := AppendDocument(nil, nested(1024), Plain)
	if want := strings.Repeat(`{"a":`, 1023) + "{" + strings.Repeat("}", 1024); string(got) != want || err != nil {
		t.Errorf("1024 levels gave %d bytes, %v", len(got), err)
	}
	wantRejected(t, "1025 levels", raw(nested(1025)))
}

func TestUnknownModeIsAnError(t *testing.T) {
	if got, _, err := AppendValue(nil, raw(1), Canonical+1); err == nil {
		t.Errorf("got %s", got)
	}
}

func TestNothingIsAllocatedWhileTheDestinationHasRoom(t *testing.T) {
	room := make([]byte, 0, 8192)
	for _, tt := range spellings {
		v := raw(tt.value)
		allocs := testing.AllocsPerRun(10, func() {
			for _, mode := range modes {
				_, _, _ = AppendValue(room, v, mode)
			}
			_, _ = AppendKey(room, v)
		})
		if allocs != 0 {
			t.Errorf("%s: %v allocations", tt.plain, allocs)
		}
	}
}
