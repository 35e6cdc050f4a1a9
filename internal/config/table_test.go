package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/text/encoding/unicode"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

var mappedFile = edit("      tables:", "      mask_key: ${POSTGRES_URL}\n      tables:") + `          id: objectid
          json: relaxed
          where:
            status: {$ne: draft}
          columns:
            order: text
            tags: text[]
            city: {path: address.city, type: text}
            email: {type: text, mask: sha256}
            doc: {path: ., type: jsonb}
          children:
            items:
              columns: {qty: integer, codes: "uuid[]"}
            sales.notes:
              path: log.notes
`

func TestATablesKeysAreReadHoweverTheFileWasSaved(t *testing.T) {
	where, err := bson.Marshal(bson.M{"status": bson.M{"$ne": "draft"}})
	if err != nil {
		t.Fatal(err)
	}
	want := Postgres{URL: "postgres://p", MaskKey: "host=p password=hunter2", Tables: []Table{{"", "orders", "shop", "orders", nil, mapping.Spec{
		ID: "objectid", JSON: "relaxed", Where: where,
		Columns: []mapping.Column{
			{Name: "order", Type: "text"}, {Name: "tags", Type: "text[]"}, {Name: "city", Path: "address.city", Type: "text"},
			{Name: "email", Type: "text", Mask: "sha256"}, {Name: "doc", Path: ".", Type: "jsonb"},
		},
		Children: []mapping.Child{
			{Table: "items", Columns: []mapping.Column{{Name: "qty", Type: "integer"}, {Name: "codes", Type: "uuid[]"}}},
			{Schema: "sales", Table: "notes", Path: "log.notes"},
		},
	}}}}
	crlf := strings.ReplaceAll(mappedFile, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean": mappedFile, "BOM and CRLF": "\uFEFF" + crlf, "UTF-16": utf16,
		"capitals": strings.NewReplacer("objectid", "ObjectId", "relaxed", "RELAXED", "text", "TEXT", "sha256", "SHA256", "uuid", "UUID").Replace(mappedFile),
	} {
		file := mustParse(t, text)
		if diff := cmp.Diff(want, file.Sinks[0].Postgres); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		if printed := fmt.Sprintf("%v %#[1]v", file); strings.Contains(printed, "hunter2") {
			t.Errorf("the mask's key is in %s", printed)
		}
	}
}

func withWhere(filter string) string { return minimal + "          where: " + filter + "\n" }

func TestWhereKeepsItsOrderAndTypes(t *testing.T) {
	const day = `{"$date":{"$numberLong":"86400000"}}`
	for text, want := range map[string]string{
		"9007199254740993":             `{"$numberLong":"9007199254740993"}`,
		"-1_000":                       `{"$numberLong":"-1000"}`,
		"0x10":                         `{"$numberLong":"16"}`,
		"0":                            `{"$numberLong":"0"}`,
		"1.0":                          `{"$numberDouble":"1.0"}`,
		"!!float 1":                    `{"$numberDouble":"1.0"}`,
		"-.inf":                        `{"$numberDouble":"-Infinity"}`,
		"[True, no, '1', '', null, ~]": `[true,"no","1","",null,null]`,
		"'${LANES}'":                   `"64"`,
		`{z: 'x', "<<": 'y', a: {}}`:   `{"z":"x","<<":"y","a":{}}`,
		"{<<: {b: x}, a: y}":           `{"b":"x","a":"y"}`,
		"{url: x, gone: null}":         `{"url":"x","gone":null}`,

		"1970-01-02":                                    day,
		"1970-01-02T01:00:00+01:00":                     day,
		"'1970-01-02'":                                  `"1970-01-02"`,
		"{$date: 1970-01-02}":                           day,
		"{$date: '1970-01-02T00:00:00Z'}":               day,
		"{$date: {$numberLong: 86400000}}":              day,
		"{$oid: 000000000000000000000001}":              `{"$oid":"000000000000000000000001"}`,
		"{$numberDecimal: 0.10}":                        `{"$numberDecimal":"0.10"}`,
		"{$numberInt: '${LANES}'}":                      `{"$numberInt":"64"}`,
		"{$timestamp: {t: 1, i: '2'}}":                  `{"$timestamp":{"t":1,"i":2}}`,
		"{$binary: {base64: AQ==, subType: 00}}":        `{"$binary":{"base64":"AQ==","subType":"00"}}`,
		"{$uuid: 00112233-4455-6677-8899-aabbccddeeff}": `{"$binary":{"base64":"ABEiM0RVZneImaq7zN3u/w==","subType":"04"}}`,
	} {
		where := mustParse(t, withWhere("{z: {$eq: "+text+"}, a: b}")).Sinks[0].Postgres.Tables[0].Mapping.Where
		got, err := bson.MarshalExtJSON(where, true, false)
		want = `{"z":{"$eq":` + want + `},"a":"b"}`
		if err != nil || string(got) != want {
			t.Errorf("%s\n got %s, %v\nwant %s", text, got, err, want)
		}
	}
	if where := mustParse(t, withWhere("{}")).Sinks[0].Postgres.Tables[0].Mapping.Where; where != nil {
		t.Errorf("an empty filter gave %s", where)
	}
}

// under puts lines below the table orders, where the first is line 12.
func under(lines ...string) string {
	return minimal + "          " + strings.Join(lines, "\n          ") + "\n"
}

const (
	orders    = ": " + tables + "orders."
	sameTable = "; expected one entry for each table, or a schema on both"
)

var typesHint = "; expected " + orList(mapper.Types()) + ", with [] after it for an array"

var tableMistakes = []struct{ text, want string }{
	{under("id: int"), "12" + orders + "id: unknown value; expected any, objectid, string, bigint, uuid or document_key"},
	{under("json: strict"), "12" + orders + "json: unknown value; expected plain, relaxed or canonical"},
	{under("legacy_uuid: go"), "12" + orders + "legacy_uuid: unknown value; expected java, csharp or python"},
	{under("columns:", "  a:", "    type: date", "    unit: days"), "15" + orders + "columns.a.unit: unknown value; expected s, ms, us or ns"},
	{under("columns:", "  a:", "    type: date", "    format: '%d/%m/%y'"), "15" + orders + "columns.a.format: %y has no century; expected %Y"},
	{under("columns:", "  a:", "    type: text", "    on_invalid: skip"), "15" + orders + "columns.a.on_invalid: unknown value; expected fail or null"},
	{under("colums: {a: text}"), "12" + orders + "colums: unknown key; did you mean columns?"},
	{under("columns:"), "12" + orders + "columns: is empty; expected at least one column"},
	{under("columns: [a, b]"), "12" + orders + "columns: is a list; expected a mapping with a key for each column"},
	{under("columns:", "  a: varchar"), "13" + orders + "columns.a: unknown type" + typesHint},
	{under("columns:", "  a: [text]"), "13" + orders + "columns.a: is a list" + typesHint},
	{under("columns:", "  a:"), "13" + orders + "columns.a: has no value" + typesHint},
	{under("columns:", "  a: {path: b}"), "13" + orders + "columns.a.type: is missing" + typesHint},
	{under("columns: {a: text[]}"), `12: invalid YAML: did not find expected ',' or '}'; expected quotes around a type such as "text[]" inside { }`},
	{under("columns:", "  a: text", "  a: bigint"), "14" + orders + "columns.a: repeats the key on line 13; expected each key once"},
	{under("columns:", "  a: {type: text, msak: sha256}"), "13" + orders + "columns.a.msak: unknown key; did you mean mask?"},
	{under("columns:", "  a: {type: text, mask: md5}"), "13" + orders + "columns.a.mask: unknown value; expected sha256 or unkeyed_sha256"},
	{under("columns:", "  a: {type: text, path: a..b}"), "13" + orders + `columns.a.path: has an empty part, too many parts, or a stray backslash; expected a dotted path with \. for a dot in a name, or . for the whole document`},
	{under("columns:", "\ta: text"), "13: the line is indented with a tab; expected spaces"},
	{
		under("columns:", "  "+strings.Repeat("a", 63)+": text", "  "+strings.Repeat("a", 64)+": text"),
		"14" + orders + "columns." + strings.Repeat("a", 64) + ": the column name is too long for Postgres; expected at most 63 bytes, with the field's own name under path",
	},
	{under("children: {orders: {path: a}}"), "12" + orders + "children.orders: names the same table as line 11" + sameTable},
	{under("children: {a: {}}") + "        public.a:", "13: " + tables + "public.a: names the same table as line 12" + sameTable},
	{under("children: {a: {}}") + "        b: {children: {a: {}}}", "13: " + tables + "b.children.a: names the same table as line 12" + sameTable},
	{under("children: {a: {where: {}}}"), "12" + orders + "children.a.where: unknown key; expected path, entries, wrap, columns, indexes or children"},
	{under("children:", "  a:", "    children:", "      b: {}", "  c:", "    children:", "      d: {entries: true, wrap: true}"),
		"18" + orders + "children.c.children.d.wrap: a single value has no key, so it cannot become an entry; expected either wrap or entries"},
	{under("indexes: [id, [doc, total]]"), "12" + orders + `indexes: an index names "total", which is not a column of the table; expected one of id, doc`},
	{under("children:", "  a:", "    indexes: [doc, [doc]]"), "14" + orders + `children.a.indexes: the index on ["doc"] is listed twice; expected each index once`},
	{under("indexes: [[]]"), "12" + orders + "indexes: is empty; expected the name of a column, or a list of names"},
	{edit("      tables:", "      mask_key: ${EMPTY}\n      tables:"), "10: sinks.read.postgres.mask_key: is empty; expected a secret key"},

	{withWhere(""), "12" + orders + "where: has no value; expected a filter such as {status: {$ne: draft}}"},
	{withWhere("a = 1"), "12" + orders + "where: is a single value; expected a filter such as {status: {$ne: draft}}"},
	{withWhere("{a:1}"), "12" + orders + "where.[hidden]: has no value; expected a value after a colon and a space, or null"},
	{withWhere("{zip: 01234}"), "12" + orders + "where.zip: YAML may read a number with a leading zero as octal; expected quotes around a string, or a number without the zero"},
	{withWhere("{a: 99999999999999999999}"), "12" + orders + "where.a: is not a 64-bit integer; expected {$numberDecimal: DIGITS} for a larger one, or quotes around a string"},
	{withWhere("{a: 2026-01-02T03:04:05.0001Z}"), "12" + orders + "where.a: is more precise than a MongoDB date; expected at most three decimals"},
	{withWhere("{a: {$date: 1700000000}}"), "12" + orders + "where.a.$date: is not a time; expected a time such as 2026-01-02T15:04:05Z"},
	{withWhere("{a: {$oid: abc}}"), "12" + orders + "where.a.$oid: is not valid Extended JSON; expected 24 hex digits"},
	{withWhere("{a: {$gt: 1, $numberInt: 2}}"), "12" + orders + "where.a.$numberInt: cannot be combined with other keys; expected a mapping of its own, as in {$gt: {$numberInt: …}}"},
	{withWhere("{a: 1, a: 2}"), "12" + orders + "where.a: repeats the key on line 12; expected each key once"},
}

// Other packages word these errors, so the test compares only their location and their subject.
func TestAnInvalidMappingIsReportedAtItsLine(t *testing.T) {
	for _, tt := range []struct{ text, place, subject string }{
		{under("where:", "  a: 1", "  b:", "    $gt: 1", "    $regex: x"), "16" + orders + "where.b.$regex: ", "$regex"},
		{under("where:", "  $or:", "  - a: 1", "  - $and:", "    - b: 2", "    - $expr: true"), "17" + orders + "where.$or.$and.$expr: ", "$expr"},
		{under("where:", "  a:", "    $not:", "      $gt: 1", "      $mod: [2, 0]"), "16" + orders + "where.a.$not.$mod: ", "$mod"},
		{under("where:", "  a: 1", "  b: {$in: 3}"), "14" + orders + "where.b.$in: ", "$in"},
		{under("where:", "  a: 1", "  $or: []"), "14" + orders + "where.$or: ", "$or"},
		{under("columns:", "  a: text", "  id: text"), "14" + orders + "columns.id: ", "id"},
		{under("columns:", "  a: text", "  xmin: double"), "14" + orders + "columns.xmin: ", "Postgres"},
		{under("columns:", "  a:", "    type: integer", "    mask: sha256"), "15" + orders + "columns.a.mask: ", "text"},
		{under("children:", "  a: {}", "  b:", "    columns:", "      position: integer"), "16" + orders + "children.b.columns.position: ", "position"},
	} {
		_, err := parse(tt.text)
		reason, hasLine := strings.CutPrefix(fmt.Sprint(err), "t.yaml:"+tt.place)
		if !hasLine || !strings.Contains(reason, tt.subject) || strings.Contains(reason, "\n") {
			t.Errorf("%s\n got %v\nwant t.yaml:%s", tt.text, err, tt.place)
		}
		t.Log(err)
	}
}
