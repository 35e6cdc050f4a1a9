package mapper_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const (
	javaUUID     = `{"$binary": {"base64": "d2ZVRDMiEQD/7t3Mu6qZiA==", "subType": "03"}}`
	standardUUID = "00112233-4455-6677-8899-aabbccddeeff"
)

// parseTable reads a table's settings from one line of YAML, as the configuration file would.
func parseTable(settings string) (mapping.Spec, error) {
	text := "name: s\nsource: {mongodb: {url: 'mongodb://127.0.0.1', database: d}}\n" +
		"sinks: {p: {postgres: {url: 'postgres://127.0.0.1', tables: {t: {" + settings + "}}}}}"
	file, err := config.Parse("f", []byte(text), func(string) (string, bool) { return "", false })
	if err != nil {
		return mapping.Spec{}, err
	}
	return file.Sinks[0].Postgres.Tables[0].Mapping, nil
}

// columnV returns a Spec whose only column, v, has these settings.
func columnV(settings string) mapping.Spec {
	return must(parseTable("columns: {v: {" + settings + "}}"))
}

func instant(text string) time.Time { return must(time.Parse(time.RFC3339, text)) }

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// conversionCases lists what a column with some settings makes of a value. A result that starts with ! is an error's text.
var conversionCases = []struct {
	settings string
	value    any
	want     string
}{
	{"type: timestamptz, unit: ms", int64(1538414224000), "2018-10-01 17:17:04+00"},
	{"type: timestamptz, unit: ms", "1538414224000", "2018-10-01 17:17:04+00"},
	{"type: timestamptz, unit: ms", "2018-10-01T17:17:04Z", "2018-10-01 17:17:04+00"},
	{"type: timestamptz, unit: s", 1538414224.123, "2018-10-01 17:17:04.123+00"},
	{"type: timestamptz, unit: s", -0.25, "1969-12-31 23:59:59.75+00"},
	{"type: timestamptz, unit: s", dec("0E+100"), "1970-01-01 00:00:00+00"},
	{"type: timestamptz, unit: s", int64(math.MaxInt64), "!out of range"},
	{"type: timestamptz, unit: s", math.NaN(), "!not a finite number"},
	{"type: timestamptz, unit: ns", int64(1538414224000000001), "!round: true"},
	{"type: timestamptz, unit: ns, round: true", -500, "1970-01-01 00:00:00+00"},
	{"type: timestamptz, unit: ns, round: true", -501, "1969-12-31 23:59:59.999999+00"},
	{"type: timestamptz, unit: s, round: true", -1e-300, "1970-01-01 00:00:00+00"},
	{"type: timestamptz", int64(1538414224000), "!unit on the column"},
	{"type: timestamptz", "20181001", "!unit or format on the column"},
	{"type: date", 17805, "!unit on the column"},

	{"type: timestamptz, zone: UTC", "2018-10-01 17:17:04", "2018-10-01 17:17:04+00"},
	{"type: timestamptz, zone: Europe/Paris", "2018-10-01", "2018-09-30 22:00:00+00"},
	{"type: timestamptz, zone: Europe/Paris", "2018-10-01 17:17:04-01", "2018-10-01 18:17:04+00"},
	{"type: timestamptz, zone: '+05:30'", "2018-10-01 17:17:04", "2018-10-01 11:47:04+00"},
	{"type: timestamptz, zone: Europe/Paris", "2018-03-25 02:00:00", "!skips that local time"},
	{"type: timestamptz, zone: Europe/Paris", "2018-10-28 02:00:00", "!has that local time twice"},
	{"type: timestamptz, zone: Europe/Paris, round: true", "2018-03-25 01:59:59.9999999", "2018-03-25 01:00:00+00"},
	{"type: timestamptz, zone: America/Sao_Paulo", "2018-11-04", "!skips that local time"},
	{"type: timestamptz", "2018-10-01 17:17:04", "!zone on the column"},
	{"type: timestamptz", "2018-10-01", "!zone on the column"},
	{"type: timestamp, zone: Europe/Berlin", instant("2018-09-30T22:00:00Z"), "2018-10-01 00:00:00"},
	{"type: timestamp, zone: Europe/Berlin", "2018-10-28 02:30", "!has that local time twice"},
	{"type: date, zone: Europe/Berlin", instant("2018-09-30T22:00:00Z"), "2018-10-01"},
	{"type: date, zone: UTC", instant("1969-12-31T23:59:59Z"), "1969-12-31"},
	{"type: date, zone: UTC", "2018-09-30T23:59:59.9999999Z", "2018-09-30"},
	{"type: date, zone: America/Sao_Paulo", "2018-11-04", "2018-11-04"},
	{"type: date, zone: Asia/Tokyo", bson.DateTime(math.MaxInt64), "!out of range"},
	{"type: date", instant("2018-09-30T22:00:00Z"), "!zone on the column"},

	{"type: date, format: '%d/%m/%Y'", "01/10/2018", "2018-10-01"},
	{"type: date, format: '%d/%m/%Y'", "1/2/2018", "2018-02-01"},
	{"type: date, format: '%d/%m/%Y'", instant("2018-10-01T00:00:00Z"), "2018-10-01"},
	{"type: date, format: '%d/%m/%Y'", "31/02/2018", "!the column's format"},
	{"type: date, format: '%d/%m/%Y'", "01/10/18", "!the column's format"},
	{"type: date, format: '%d/%m/%Y'", "01/10/2018 ", "!the column's format"},
	{"type: date, format: '%d/%m/%Y'", "2018-10-01", "!the column's format"},
	{"type: date, format: '%Y%m%d'", "2018111", "!the column's format"},
	{"type: date, format: '%Y-%j'", "2018-366", "!the column's format"},
	{"type: date, format: '%a %b %e %Y'", "mon OCT  1 2018", "2018-10-01"},
	{"type: date, format: '%a %b %e %Y'", "Tue Oct  1 2018", "!the column's format"},
	{"type: date, format: '%%T%F'", "%T2018-10-01", "2018-10-01"},
	{"type: timestamptz, format: '%F %T%z'", "2018-10-01 17:17:04+02:00", "2018-10-01 15:17:04+00"},
	{"type: timestamptz, format: '%F %T%z', zone: UTC", "2018-10-01 17:17:04", "!the column's format"},
	{"type: timestamptz, format: '%F %T.%f%z'", "2018-10-01 17:17:04.0000000001Z", "!round: true"},
	{"type: timestamptz, format: '%F %T'", "2018-10-01 17:17:04", "!zone on the column"},
	{"type: date", "01/10/2018", "!format on the column"},

	{"type: 'text[]', wrap: true", "a", "{a}"},
	{"type: 'text[]', wrap: true", bson.A{"a", "b"}, "{a,b}"},
	{"type: 'text[]', wrap: true", nil, "NULL"},
	{"type: 'jsonb[]', wrap: true", doc(), `{"{}"}`},
	{"type: 'integer[]', wrap: true", "a", `!field "v" holds "a"`},
	{"type: 'text[]', wrap: true, mask: unkeyed_sha256", "a", "{" + digest("a") + "}"},
	{"type: 'text[]'", "a", "!wrap: true on the column"},

	{"type: text, default: new", nil, "new"},
	{"type: text, default: new", "", ""},
	{"type: text, default: ''", nil, ""},
	{"type: text, default: 007", nil, "007"},
	{"type: text, default: null", nil, "NULL"},
	{"type: text, path: v.missing, default: new", "a", "new"},
	{"type: numeric, default: 1.10", nil, "1.10"},
	{"type: boolean, default: False", nil, "f"},
	{"type: date, zone: America/New_York, default: 2018-10-01", nil, "2018-10-01"},
	{"type: date, format: '%d/%m/%Y', default: 2018-10-01", nil, "2018-10-01"},
	{"type: date, format: '%d/%m/%Y', default: 01/10/2018", nil, "2018-10-01"},
	{"type: timestamptz, unit: ms, default: 0", nil, "1970-01-01 00:00:00+00"},
	{"type: jsonb, default: {a: [1, '1']}", nil, `{"a": [1, "1"]}`},
	{"type: 'integer[]', default: []", nil, "{}"},
	{"type: 'integer[]', default: [1, null]", nil, "{1,NULL}"},
	{"type: 'integer[]', default: [1]", bson.A{nil}, "{NULL}"},
	{"type: 'integer[]', default: 1, wrap: true", nil, "{1}"},
	{"type: text, default: new, mask: unkeyed_sha256", nil, digest("new")},
	{"type: integer, default: 1", "a", "!not a number"},

	{"type: integer, on_invalid: null", "a", "NULL"},
	{"type: integer, on_invalid: 'null', default: 1", 2.5, "NULL"},
	{"type: integer, on_invalid: null, round: true", 2.5, "3"},
	{"type: integer, on_invalid: fail", "a", "!not a number"},
	{"type: integer, on_invalid: null, path: v.a", bson.A{doc("a", 1)}, "NULL"},
	{"type: 'integer[]', on_invalid: null", bson.A{1, "a"}, "NULL"},
	{"type: 'integer[]', on_invalid: null", 1, "NULL"},
	{"type: text, on_invalid: null, default: new, mask: unkeyed_sha256", doc("a", 1), "NULL"},
}

func (r *reader) conversions(t *testing.T) {
	for _, c := range conversionCases {
		want := c.want
		if !strings.HasPrefix(want, "!") {
			want = "1|" + want
		}
		r.want(t, columnV(c.settings), doc("v", c.value), want)
	}

	const (
		everywhere = "id: uuid, columns: {u: uuid, t: {path: u, type: text}, j: {path: list, type: jsonb}, b: {path: u, type: bytea}}, " +
			"children: {kids: {path: list, columns: {u: {path: ., type: uuid}}}}"
		legacy = `{"_id": ` + javaUUID + `, "u": ` + javaUUID + `, "list": [` + javaUUID + `]}`
		secret = "m: {path: a, type: text, mask: unkeyed_sha256, on_invalid: null}"
	)
	for _, c := range []struct{ settings, doc, want string }{
		{"legacy_uuid: java, " + everywhere, legacy, strings.ReplaceAll(`#|#|#|["#"]|\x7766554433221100ffeeddccbbaa9988`+"\n#|0|#", "#", standardUUID)},
		{"legacy_uuid: java, columns: {u: uuid}", `{"u": {"$uuid": "` + uuidText + `"}}`, "1|" + uuidText},
		{"legacy_uuid: java, id: uuid", `{"_id": {"$uuid": "` + uuidText + `"}}`, "!id: any"},
		{"legacy_uuid: java, columns: {u: {type: text, mask: unkeyed_sha256}}", `{"u": ` + javaUUID + `}`, "1|" + digest(standardUUID)},
		{"legacy_uuid: java, json: relaxed, columns: {u: jsonb}", `{"u": ` + javaUUID + `}`, "1|" + javaUUID},
		{"columns: {u: jsonb}", `{"u": ` + javaUUID + `}`, `1|"d2ZVRDMiEQD/7t3Mu6qZiA=="`},
		{"id: uuid", legacy, "!legacy_uuid on the table"},
		{"columns: {u: uuid}", legacy, "!legacy_uuid on the table"},
		{"columns: {u: text}", legacy, "!legacy_uuid on the table"},
		{"columns: {u: {type: text, mask: unkeyed_sha256}}", legacy, "!legacy_uuid on the table"},
		{
			"columns: {n: text}, children: {kids: {columns: {q: {type: smallint, default: 1, on_invalid: null}}}}",
			`{"kids": [{"q": 2}, {}, null, {"q": "x"}]}`, "1|NULL\n1|0|2\n1|1|1\n1|2|1\n1|3|NULL",
		},
		{"columns: {" + secret + ", doc: {path: ., type: jsonb}}", `{"a": {"b": "secret"}}`, `1|NULL|{"a": {"$undefined": true}}`},
		{"columns: {" + secret + ", a: {type: text, mask: unkeyed_sha256}}", `{"a": {"b": "secret"}}`, "!holds a masked value"},
	} {
		r.want(t, must(parseTable(c.settings)), parse(c.doc), c.want)
	}
	// MongoDB's specification of UUIDs gives these encodings of one UUID.
	for driver, stored := range map[string]string{"csharp": "MyIRAFVEd2aImaq7zN3u/w==", "python": "ABEiM0RVZneImaq7zN3u/w=="} {
		value := bson.Binary{Subtype: bson.TypeBinaryUUIDOld, Data: must(base64.StdEncoding.DecodeString(stored))}
		r.want(t, must(parseTable("columns: {v: uuid}, legacy_uuid: "+driver)), doc("v", value), "1|"+standardUUID)
	}
}

// manualConversions runs the example in docs/conversions.md, whose first three code blocks are a configuration, a document
// and its row.
func (r *reader) manualConversions(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```[a-z]+\n(.*?)\n```").FindAllStringSubmatch(string(must(os.ReadFile("../../docs/conversions.md"))), -1)
	env := map[string]string{"MONGODB_URL": "mongodb://127.0.0.1", "POSTGRES_URL": "postgres://127.0.0.1"}
	file := must(config.Parse("conversions.md", []byte(blocks[0][1]), func(name string) (string, bool) { return env[name], true }))
	r.want(t, file.Sinks[0].Postgres.Tables[0].Mapping, parse(blocks[1][1]), blocks[2][1])
}

func TestWrongConversionsAreRefusedAtTheirKey(t *testing.T) {
	for settings, want := range map[string]string{
		"type: integer, unit: ms":                           "unit: the type integer does not hold a time",
		"type: text, zone: UTC":                             "zone: the type text does not hold a time",
		"type: text, format: '%F'":                          "format: the type text does not hold a time",
		"type: date, unit: days":                            "unit: unknown value",
		"type: date, zone: Europe/Nowhere":                  "zone: unknown zone",
		"type: date, zone: Local":                           "zone: the zone Local depends on the machine",
		"type: date, zone: localtime":                       "zone: unknown zone",
		"type: date, zone: right/UTC":                       "zone: unknown zone",
		"type: date, format: '%d/%m/%y'":                    "format: %y has no century",
		"type: date, format: '%F %Z'":                       "format: %Z is an abbreviation",
		"type: date, format: '%d/%m'":                       "format: the format does not give one day",
		"type: date, format: 'DD/MM/YYYY'":                  "format: the format does not give one day",
		"type: date, format: '%F %I:%M'":                    "format: the format has only one of %I and %p",
		"type: date, format: '%F %S'":                       "format: the format skips a part",
		"type: date, format: '%F %H:%m'":                    "format: %m repeats",
		"type: date, format: '%F %Q'":                       "format: unknown directive",
		"type: date, format: '%F %'":                        "format: the format ends with a %",
		"type: text, wrap: true":                            "wrap: the type text is not an array",
		"type: text, on_invalid: skip":                      "on_invalid: unknown value",
		"type: text, on_invalid: ":                          "on_invalid: has no value",
		"type: integer, default: many":                      "default: the type integer cannot take the default",
		"type: smallint, default: 40000, on_invalid: null":  "default: the type smallint cannot take the default: it is out of range",
		"type: 'text[]', default: a":                        "default: the type text[] cannot take the default: it is not an array; wrap",
		"type: text, default: {a: 1}, mask: unkeyed_sha256": "default: the type text cannot take the default",
		"type: timestamptz, default: 2018-10-01":            "default: the type timestamptz cannot take the default: it has no time zone",
	} {
		for prefix, table := range map[string]string{"t.columns.v.": "columns: {v: {%s}}", "kids.columns.v.": "children: {kids: {columns: {v: {%s}}}}"} {
			if _, err := parseTable(fmt.Sprintf(table, settings)); err == nil || !strings.Contains(err.Error(), prefix+want) {
				t.Errorf("%s: got %v, want %s", settings, err, prefix+want)
			}
		}
	}
}

func TestAMalformedDefaultIsRefused(t *testing.T) {
	column := mapping.Column{Name: "v", Type: mapping.TypeText, Default: bson.RawValue{Type: bson.TypeString, Value: []byte("new")}}
	_, err := mapper.Compile(mapping.Spec{Columns: []mapping.Column{column}})
	if err == nil || !strings.Contains(err.Error(), "cannot take the default") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyConversionsThatChangeRowsChangeTheFingerprint(t *testing.T) {
	const base = "type: 'timestamptz[]'"
	plain := fingerprint(columnV(base))
	for _, settings := range []string{"wrap: true", "on_invalid: null", "default: null"} {
		if fingerprint(columnV(base+", "+settings)) != plain {
			t.Errorf("%s changes the fingerprint", settings)
		}
	}
	seen := map[string]string{plain: "no conversion"}
	distinct := func(name string, spec mapping.Spec) {
		if other, taken := seen[fingerprint(spec)]; taken {
			t.Errorf("%s has the fingerprint of %s", name, other)
		}
		seen[fingerprint(spec)] = name
	}
	for _, settings := range []string{
		"unit: s", "unit: ms", "zone: UTC", "zone: Asia/Tokyo", "format: '%F'", "format: '%Y-%d-%m'", "default: []", "default: [null]",
		"on_invalid: null, round: true", "on_invalid: null, wrap: true", // These give a value where the column has had NULL.
	} {
		distinct(settings, columnV(base+", "+settings))
	}
	for _, driver := range mapper.LegacyUUIDs {
		spec := columnV(base)
		spec.LegacyUUID = driver
		distinct(string(driver), spec)
	}
}

func TestOneUUIDInBothSubtypesIsTwoIDs(t *testing.T) {
	m := must(mapper.Compile(must(parseTable("legacy_uuid: python, id: any, columns: {ref: {path: _id, type: id}, uuid: {path: _id, type: uuid}}"))))
	const data = "ABEiM0RVZneImaq7zN3u/w=="
	for _, subtype := range []string{"03", "04"} {
		id := `{"$binary":{"base64":"` + data + `","subType":"` + subtype + `"}}`
		rows, _, err := rowsOf(m, parse(`{"_id": `+id+`}`))
		if err != nil {
			t.Fatal(err)
		}
		row, uuid := string(rows[0].Data), string(must(base64.StdEncoding.DecodeString(data)))
		if strings.Count(row, id) != 2 || !strings.HasSuffix(row, uuid) {
			t.Errorf("the row should have %s twice and then the UUID, and it is %q", id, row)
		}
	}
}

// substitutionsIn converts a document that must be valid.
func substitutionsIn(m *mapper.Mapping, document bson.Raw) mapper.Substitutions {
	return must(m.AppendRows(make([]mapper.Rows, len(m.Tables())), []byte("\x00\x00\x00\x011"), document, nil))
}

func TestInvalidValuesAreCountedByColumnWithoutTheValue(t *testing.T) {
	m := must(mapper.Compile(must(parseTable("columns: {a: {type: 'text[]', on_invalid: null}, b: {type: text, on_invalid: null}}, " +
		"children: {kids: {columns: {c: {type: integer, on_invalid: null}}}}"))))
	m.SetLimits([][]mapper.Limit{{{}, {}, {Kind: mapper.LimitCharacters, Size: 3, Declared: "varchar(3)"}}, {{}, {}, {}}})

	got := substitutionsIn(m, parse(`{"a": ["\u0000", {"secret": 1}], "b": "secret", "kids": [{"c": "secret"}, {"c": 1}, {"c": 2.5}, {}]}`))
	text := fmt.Sprint(got.Nulls)
	if len(got.Nulls) != 3 || got.Nulls[0].Count != 1 || got.Nulls[1].Count != 1 || got.Nulls[2].Count != 2 || got.Characters != 0 {
		t.Errorf("got %+v", got)
	}
	if strings.Contains(text, "secret") || !strings.Contains(text, `column "c" (integer) of "kids"`) || !strings.Contains(text, "varchar(3)") {
		t.Errorf("the columns and reasons are %s", text)
	}
	if got := substitutionsIn(m, parse(`{"a": null, "b": "ééé"}`)); got.Any() {
		t.Errorf("a valid document gives %+v", got)
	}
}

func TestOnInvalidDoesNotHideRowsThatAreTooLarge(t *testing.T) {
	mapper.LimitRows(t, 1000)
	m := must(mapper.Compile(columnV("type: jsonb, on_invalid: null")))
	if _, _, err := rowsOf(m, doc("v", bson.A{strings.Repeat("x", 5000), 1})); err == nil {
		t.Error("the value was accepted")
	}
}
