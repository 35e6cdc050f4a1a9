package mapper_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const (
	uuidText = "123e4567-e89b-12d3-a456-426614174000"
	uuidData = "\x12\x3e\x45\x67\xe8\x9b\x12\xd3\xa4\x56\x42\x66\x14\x17\x40\x00"
	uuidHex  = `\x123e4567e89b12d3a456426614174000`
)

// printedAs holds how Postgres prints a value in each type that accepts it. A key may list several types.
type printedAs map[string]string

func day(year int, month time.Month, d int, ms int64) bson.DateTime {
	return bson.DateTime(time.Date(year, month, d, 0, 0, 0, 0, time.UTC).UnixMilli() + ms)
}

func zeros(n int) string { return strings.Repeat("0", n) }

// values lists the test values for every column type. A type that an entry does not list must reject the value. The
// exceptions are id and jsonb, which accept everything, and text, which accepts any string unchanged.
var values = []struct {
	value   any
	printed printedAs
}{
	{true, printedAs{"text": "true", "boolean": "t"}},
	{false, printedAs{"text": "false", "boolean": "f"}},
	{"true", printedAs{"boolean": "t"}}, {"false", printedAs{"boolean": "f"}}, {"yes", nil}, {"", nil}, {"é😀\n\"\\", nil},
	{"a\x00b\xff\uFFFD", printedAs{"text": "a\uFFFDb\uFFFD\uFFFD"}},
	{bson.Symbol("7"), printedAs{"text smallint integer bigint numeric real double": "7"}},

	{int32(0), printedAs{"text smallint integer bigint numeric real double": "0"}},
	{int32(math.MinInt16), printedAs{"text smallint integer bigint numeric real double": "-32768"}},
	{int32(math.MaxInt16 + 1), printedAs{"text integer bigint numeric real double": "32768"}},
	{int32(1<<24 + 1), printedAs{"text integer bigint numeric double": "16777217"}},
	{int32(math.MinInt32), printedAs{"text integer bigint numeric double": "-2147483648", "real": "-2.1474836e+09"}},
	{int32(math.MaxInt32), printedAs{"text integer bigint numeric double": "2147483647"}},
	{int64(math.MaxInt32 + 1), printedAs{"text bigint numeric double": "2147483648", "real": "2.1474836e+09"}},
	{int64(math.MinInt32 - 1), printedAs{"text bigint numeric double": "-2147483649"}},
	{int64(1<<53 + 1), printedAs{"text bigint numeric": "9007199254740993"}},
	{int64(math.MaxInt64), printedAs{"text bigint numeric": "9223372036854775807"}},
	{int64(math.MinInt64), printedAs{"text bigint numeric": "-9223372036854775808", "double": "-9.223372036854776e+18", "real": "-9.223372e+18"}},

	{42.0, printedAs{"text smallint integer bigint numeric real double": "42"}},
	{42.5, printedAs{"text numeric real double": "42.5"}},
	{0.1, printedAs{"text numeric real double": "0.1"}},
	{math.Copysign(0, -1), printedAs{"text real double": "-0", "smallint integer bigint numeric": "0"}},
	{float64(1 << 63), printedAs{"text numeric": "9223372036854776000", "double": "9.223372036854776e+18", "real": "9.223372e+18"}},
	{float64(-1 << 63), printedAs{"text numeric": "-9223372036854776000", "bigint": "-9223372036854775808", "double": "-9.223372036854776e+18", "real": "-9.223372e+18"}},
	{float64(float32(0.1)), printedAs{"text numeric double": "0.10000000149011612", "real": "0.1"}},
	{5e-324, printedAs{"text": "5E-324", "numeric": "0." + zeros(323) + "5", "double": "5e-324"}},
	{math.MaxFloat64, printedAs{"text": "1.7976931348623157E+308", "numeric": "17976931348623157" + zeros(292), "double": "1.7976931348623157e+308"}},
	{math.NaN(), printedAs{"text numeric real double": "NaN"}},
	{math.Inf(1), printedAs{"text numeric real double": "Infinity"}},
	{math.Inf(-1), printedAs{"text numeric real double": "-Infinity"}},

	{dec("19.90"), printedAs{"text numeric": "19.90", "real double": "19.9"}},
	{dec("42.000"), printedAs{"text numeric": "42.000", "smallint integer bigint real double": "42"}},
	{dec("-0.00"), printedAs{"text": "-0.00", "numeric": "0.00", "smallint integer bigint": "0", "real double": "-0"}},
	{dec("0E+6000"), printedAs{"text": "0E+6000", "smallint integer bigint numeric real double": "0"}},
	{dec("1E+3"), printedAs{"text": "1E+3", "smallint integer bigint numeric real double": "1000"}},
	{dec("9223372036854775807"), printedAs{"text bigint numeric": "9223372036854775807"}},
	{dec("9223372036854775808"), printedAs{"text numeric": "9223372036854775808", "double": "9.223372036854776e+18", "real": "9.223372e+18"}},
	{dec("-9223372036854775808"), printedAs{"text bigint numeric": "-9223372036854775808", "double": "-9.223372036854776e+18", "real": "-9.223372e+18"}},
	{dec("-9223372036854775809"), printedAs{"text numeric": "-9223372036854775809"}},
	{dec("18446744073709551617"), printedAs{"text numeric": "18446744073709551617"}},
	{dec("0.10000000000000001"), printedAs{"text numeric": "0.10000000000000001"}},
	{dec("1E-6176"), printedAs{"text": "1E-6176", "numeric": "0." + zeros(6175) + "1"}},
	{
		dec("-9.999999999999999999999999999999999E+6144"),
		printedAs{"text": "-9.999999999999999999999999999999999E+6144", "numeric": "-" + strings.Repeat("9", 34) + zeros(6111)},
	},
	{dec("NaN"), printedAs{"text numeric real double": "NaN"}},
	{dec("Infinity"), printedAs{"text numeric real double": "Infinity"}},
	{dec("-Infinity"), printedAs{"text numeric real double": "-Infinity"}},

	{"42", printedAs{"smallint integer bigint numeric real double": "42"}},
	{"-4.20e1", printedAs{"smallint integer bigint real double": "-42", "numeric": "-42.0"}},
	{"0.05", printedAs{"numeric real double": "0.05"}},
	{"NaN", printedAs{"numeric real double": "NaN"}}, {"-Infinity", printedAs{"numeric real double": "-Infinity"}},
	{"1e131071", printedAs{"numeric": "1" + zeros(131071)}}, {"1e131072", nil},
	{"1e-16383", printedAs{"numeric": "0." + zeros(16382) + "1"}}, {"1e-16384", nil},
	{strings.Repeat("7", 131072) + "." + strings.Repeat("7", 16383), printedAs{"numeric": strings.Repeat("7", 131072) + "." + strings.Repeat("7", 16383)}},
	{"1e99999999999999999999", nil}, {"1e-99999999999999999999", nil},
	{"007", nil}, {"+49", nil}, {" 42", nil}, {"1,000", nil}, {"1.", nil}, {".5", nil}, {"1e", nil}, {"-", nil}, {"0x10", nil}, {"-NaN", nil},

	{bson.DateTime(-1), printedAs{"text": "1969-12-31T23:59:59.999Z", "timestamptz": "1969-12-31 23:59:59.999+00", "timestamp": "1969-12-31 23:59:59.999"}},
	{day(2026, 1, 2, 0), printedAs{"text": "2026-01-02T00:00:00.000Z", "timestamptz": "2026-01-02 00:00:00+00", "timestamp": "2026-01-02 00:00:00", "date": "2026-01-02"}},
	{day(2026, 1, 2, 1), printedAs{"text": "2026-01-02T00:00:00.001Z", "timestamptz": "2026-01-02 00:00:00.001+00", "timestamp": "2026-01-02 00:00:00.001"}},
	{day(-4713, 11, 24, 0), printedAs{"text": "-004713-11-24T00:00:00.000Z", "timestamptz": "4714-11-24 00:00:00+00 BC", "timestamp": "4714-11-24 00:00:00 BC", "date": "4714-11-24 BC"}},
	{day(-4713, 11, 24, -1), printedAs{"text": "-004713-11-23T23:59:59.999Z"}},
	{day(-4713, 11, 23, 0), printedAs{"text": "-004713-11-23T00:00:00.000Z"}},
	{day(294277, 1, 1, -1), printedAs{"text": "+294276-12-31T23:59:59.999Z", "timestamptz": "294276-12-31 23:59:59.999+00", "timestamp": "294276-12-31 23:59:59.999"}},
	{day(294277, 1, 1, 0), printedAs{"text": "+294277-01-01T00:00:00.000Z", "date": "294277-01-01"}},
	{day(5874897, 12, 31, 0), printedAs{"text": "+5874897-12-31T00:00:00.000Z", "date": "5874897-12-31"}},
	{day(5874898, 1, 1, 0), printedAs{"text": "+5874898-01-01T00:00:00.000Z"}},
	{bson.DateTime(math.MaxInt64), printedAs{"text": "+292278994-08-17T07:12:55.807Z"}},
	{bson.DateTime(math.MinInt64), printedAs{"text": "-292275055-05-16T16:47:04.192Z"}},

	{"2024-02-29", printedAs{"date": "2024-02-29", "timestamp": "2024-02-29 00:00:00"}},
	{"2026-01-02T00:00:00", printedAs{"date": "2026-01-02", "timestamp": "2026-01-02 00:00:00"}},
	{"+020000-01-01T00:00:00.000Z", printedAs{"date": "20000-01-01", "timestamptz": "20000-01-01 00:00:00+00", "timestamp": "20000-01-01 00:00:00"}},
	{"2026-01-02 03:04:05", printedAs{"timestamp": "2026-01-02 03:04:05"}},
	{"2026-01-02T00:00+01", printedAs{"timestamptz": "2026-01-01 23:00:00+00", "timestamp": "2026-01-01 23:00:00"}},
	{"2026-01-02 03:04:05,678901000-0530", printedAs{"timestamptz": "2026-01-02 08:34:05.678901+00", "timestamp": "2026-01-02 08:34:05.678901"}},
	{"2026-01-02T00:00:00.0000001Z", nil}, {"2016-12-31T23:59:60Z", nil}, {"2026-01-02T24:00:00Z", nil},
	{"2026-02-29", nil}, {"2026-00-10", nil}, {"2026-01-00", nil}, {"2026-1-2", nil}, {"03/04/2026", nil}, {"2026-01-02Z", nil},
	{"2026-01-02T03:04:05+01:", nil}, {"2026-01-02T03:04:05Z ", nil},

	{bson.ObjectID{0x65, 11: 0xff}, printedAs{
		"text": "6500000000000000000000ff", "bytea": `\x6500000000000000000000ff`, "timestamptz": "2023-09-12 06:06:56+00", "timestamp": "2023-09-12 06:06:56",
	}},
	{bson.Timestamp{T: math.MaxUint32, I: 7}, printedAs{"timestamptz": "2106-02-07 06:28:15+00", "timestamp": "2106-02-07 06:28:15"}},
	{bson.Binary{Subtype: 4, Data: []byte(uuidData)}, printedAs{"text uuid": uuidText, "bytea": uuidHex}},
	{bson.Binary{Subtype: 3, Data: []byte(uuidData)}, printedAs{"bytea": uuidHex}},
	{bson.Binary{Subtype: 4, Data: []byte("ab")}, printedAs{"bytea": `\x6162`}},
	{bson.Binary{Subtype: 2, Data: []byte("ab")}, printedAs{"bytea": `\x6162`}},
	{bson.Binary{Subtype: 0x80}, printedAs{"bytea": `\x`}},
	{strings.ToUpper(uuidText), printedAs{"uuid": uuidText}}, {uuidText[:35] + "g", nil}, {strings.ReplaceAll(uuidText, "-", "0"), nil},

	{doc(), nil}, {doc("a\xff", "\x00", "$b", dec("1E+6144")), nil}, {bson.A{}, nil}, {bson.A{1}, nil},
	{bson.Undefined{}, nil}, {bson.MinKey{}, nil}, {bson.MaxKey{}, nil},
	{bson.Regex{Pattern: `\d"`, Options: "i"}, nil}, {bson.JavaScript("f()"), nil}, {bson.DBPointer{DB: "a.b"}, nil},
	{bson.CodeWithScope{Code: "f()", Scope: doc("x", 1)}, nil},
}

func TestPostgresReadsBack(t *testing.T) {
	conn := must(pgx.Connect(t.Context(), integration.StartPostgres(t).URL()))
	defer conn.Close(t.Context()) //nolint:errcheck // the test stops the server too
	must(conn.Exec(t.Context(), "set timezone = 'UTC'; set datestyle = iso"))
	r := &reader{conn, map[string]string{}}
	t.Run("every value in every type", r.everyValueInEveryType)
	t.Run("every value in every JSON mode", r.everyValueInEveryMode)
	t.Run("generated numbers and times", r.generatedNumbersAndTimes)
	t.Run("ids", r.ids)
	t.Run("shapes", r.shapes)
	t.Run("masks", r.masks)
	t.Run("rounding", r.rounding)
	t.Run("conversions", r.conversions)
	t.Run("generated conversions", r.generatedConversions)
	t.Run("the manual", r.manual)
	t.Run("the manual's conversions", r.manualConversions)
}

func (r *reader) everyValueInEveryType(t *testing.T) {
	for _, c := range values {
		document := doc("v", c.value, "list", bson.A{c.value, nil, c.value})
		v := document.Lookup("v")
		plain, _, _ := bsonjson.AppendJSONB(nil, v, bsonjson.Plain, bsonjson.UnknownOrder, &bsonjson.Overflow{})
		wants := printedAs{"id": string(must(bsonjson.AppendKey(nil, v))), "jsonb": r.cast(t, string(plain), "jsonb")}
		if s, ok := c.value.(string); ok {
			wants["text"] = s
		}
		for types, want := range c.printed {
			for name := range strings.FieldsSeq(types) {
				wants[name] = want
			}
		}
		for _, typ := range mapper.Types() {
			single, list := columns("v "+string(typ)), columns("list "+string(typ)+"[]")
			want, accepts := wants[string(typ)]
			if typeAccepts(typ, v) != accepts {
				t.Errorf("%s accepts %.100s: want %t", typ, v, accepts)
			}
			if !accepts {
				r.want(t, mapping.Spec{Columns: single}, document, `!field "v" holds`)
				r.want(t, mapping.Spec{Columns: list}, document, `!field "list.0" holds`)
				continue
			}
			quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(want) + `"`
			wantList := r.cast(t, "{"+quoted+",NULL,"+quoted+"}", "text[]")
			r.want(t, mapping.Spec{Columns: append(single, list...)}, document, "1|"+want+"|"+wantList)
		}
	}
	for _, typ := range mapper.Types() {
		spec := mapping.Spec{Columns: columns("null "+string(typ), "missing "+string(typ), "a "+string(typ)+"[] null", "empty "+string(typ)+"[]")}
		r.want(t, spec, doc("null", nil, "empty", bson.A{}), "1|NULL|NULL|NULL|{}")
	}
}

// Package bsonjson tests the exact JSON text. This test checks that Postgres accepts it, in the mode that the Spec
// names.
func (r *reader) everyValueInEveryMode(t *testing.T) {
	for name, mode := range map[mapping.JSONMode]bsonjson.Mode{"": bsonjson.Plain, "relaxed": bsonjson.Relaxed, "CANONICAL": bsonjson.Canonical} {
		for _, c := range values {
			document := doc("v", c.value, "null", nil)
			text, _, _ := bsonjson.AppendDocument(nil, document, mode)
			r.want(t, mapping.Spec{JSON: name}, document, "1|"+r.cast(t, string(text), "jsonb"))
		}
	}
}

// Postgres's own parsers are the reference.
func (r *reader) generatedNumbersAndTimes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	digits := func(most int) string {
		s := make([]byte, 1+random.IntN(most))
		for i := range s {
			s[i] = "0000123456789"[random.IntN(13)]
		}
		return string(s)
	}
	spec := mapping.Spec{Columns: columns("text numeric", "decimal numeric", "double numeric", "time timestamptz")}
	for range 500 {
		number := fmt.Sprintf("%s%s.%se%d", "-"[random.IntN(2):], cmp.Or(strings.TrimLeft(digits(17), "0"), "0"), digits(17), random.IntN(60)-30)
		double := math.Float64frombits(random.Uint64())
		zone := time.FixedZone("", (random.IntN(28*60)-14*60)*60)
		moment := time.UnixMicro(random.Int64N(3e17) - 6e16).In(zone).Format(time.RFC3339Nano)
		want := []string{
			"1", r.cast(t, number, "numeric"), r.cast(t, dec(number).String(), "numeric"),
			r.cast(t, strconv.FormatFloat(double, 'g', -1, 64), "numeric"), r.cast(t, moment, "timestamptz"),
		}
		r.want(t, spec, doc("text", number, "decimal", dec(number), "double", double, "time", moment), strings.Join(want, "|"))
	}
}
