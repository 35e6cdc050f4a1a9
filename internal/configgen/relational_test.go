package configgen

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/sample"
)

var relational = Setup{MongoDB: URL{Literal: "mongodb://m"}, Database: "shop", Postgres: URL{Variable: PostgresVariable}, Relational: true}

func detailed(name string, docs ...bson.D) *sample.Collection {
	c := sample.NewCollection(name, true)
	for _, doc := range docs {
		must(0, c.Add(must(bson.Marshal(doc))))
	}
	c.Finish()
	return c
}

// fromJSON parses a document from each line of Extended JSON.
func fromJSON(lines string) (docs []bson.D) {
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		var doc bson.D
		must(0, bson.UnmarshalExtJSON([]byte(line), false, &doc))
		docs = append(docs, doc)
	}
	return docs
}

// withValues returns a document for each value, which it has under this name.
func withValues(name string, values ...any) (docs []bson.D) {
	for i, v := range values {
		docs = append(docs, bson.D{{Key: "_id", Value: i}, {Key: name, Value: v}})
	}
	return docs
}

// relationalFile returns the file with single spaces before its comments, and its tables.
func relationalFile(t *testing.T, collections ...*sample.Collection) (string, []config.Table) {
	t.Helper()
	text, err := relational.File(collections)
	if err != nil {
		t.Fatal(err)
	}
	return spacesBeforeComment.ReplaceAllString(string(text), "$1 #"), must(config.Parse("f", text, placeholderEnv)).Sinks[0].Postgres.Tables
}

var (
	spacesBeforeComment = regexp.MustCompile(`(\S) +#`)
	comments            = regexp.MustCompile(`(?m)^ *#.*\n| #.*`)
)

func wantParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			_, tables, _ := strings.Cut(text, "tables:")
			t.Errorf("%q is not in the tables:%s", part, tables)
		}
	}
}

func TestDocumentsBecomeTablesWithChildren(t *testing.T) {
	docs := fromJSON(`
		{"_id": {"shop": "a", "no": 1}, "ship": {"city": "a", "geo": {"lat": 1.5}}, "tags": ["a"], "items": [{"_id": "a", "position": "a", "lots": [{"code": "a"}]}], "stock": {"1001": {"onHand": true}}, "prices": {"2024-01": 1.5}, "visits": {"a@b": [{"page": "a"}]}, "extra": {"a": 1}, "grid": [[1]]}
		{"_id": {"shop": "a", "no": 2}, "ship": null, "tags": "a", "items": {"_id": "b", "lots": []}, "stock": {"1002": null}, "extra": 1, "none": []}`)
	c := detailed("salesOrders", docs...)
	for _, paths := range [][]string{
		{"_id"}, {"ship.city", "_id"}, {"tags"}, {"items.lots.code"}, {"items.lots.code"}, {"_id.no"},
		{"ship.city", "items._id"}, {"tags", "ship.city"}, {"absent"},
	} {
		c.Indexes = append(c.Indexes, sample.Index{Paths: paths})
	}
	text, tables := relationalFile(t, c)
	const want = `
        sales_orders:
          from: salesOrders
          id: any
          indexes: [[ship_city, id], tags, id_no]
          columns:
            id_shop: {path: _id.shop, type: text}
            id_no: {path: _id.no, type: numeric}
            ship_city: {path: ship.city, type: text}
            ship_geo_lat: {path: ship.geo.lat, type: numeric}
            tags: {type: "text[]", wrap: true}
            extra: jsonb
            grid: jsonb
            none_: {path: none, type: jsonb}
          children:
            sales_orders_items:
              path: items
              wrap: true
              columns:
                id: {path: _id, type: text}
                position_: {path: position, type: text}
              children:
                sales_orders_items_lots:
                  path: lots
                  indexes: [code]
                  columns:
                    code: text
            sales_orders_stock:
              path: stock
              entries: true
              columns:
                on_hand: {path: onHand, type: boolean}
            sales_orders_prices:
              path: prices
              entries: true
              columns:
                value: {path: ".", type: numeric}
            sales_orders_visits:
              path: visits
              entries: true
              children:
                sales_orders_visits_items:
                  path: "."
                  columns:
                    page: text
`
	if _, got, _ := strings.Cut(comments.ReplaceAllString(text, ""), "tables:"); got != want {
		t.Errorf("got:%s\nwant:%s", got, want)
	}
	wantParts(t, text, "index on [ship.city, items._id] is left out", "[tags, ship.city] is left out", "[absent] is left out")
	wantRows(t, tables[0].Mapping, docs...)
}

func TestAnIndexOnLongValuesIsLeftOut(t *testing.T) {
	c := detailed("c", withValues("body", "a", strings.Repeat("a", 3000))...)
	c.Indexes = []sample.Index{{Paths: []string{"body"}}}
	text, tables := relationalFile(t, c)
	if len(tables[0].Mapping.Indexes) > 0 || !strings.Contains(text, "too long for an index") {
		t.Error(text)
	}
}

const uuidText = "00112233-4455-6677-8899-aabbccddeeff"

var legacyUUID = bson.Binary{Subtype: 3, Data: make([]byte, 16)}

func TestTheAdviceOnLegacyUUIDsKeepsTheIDsValid(t *testing.T) {
	for _, id := range []bson.Binary{legacyUUID, {Subtype: 4, Data: legacyUUID.Data}} {
		text, _ := relationalFile(t, detailed("c", bson.D{{Key: "_id", Value: id}, {Key: "items", Value: bson.A{bson.M{"device": legacyUUID}}}}))
		if strings.Contains(text, "If you add legacy_uuid, also set id: any") != (id.Subtype == 4) {
			t.Errorf("with an _id of subtype %d, the file is:\n%s", id.Subtype, text)
		}
	}
}

func TestOnlyWhatTheSampleProvesIsConverted(t *testing.T) {
	const seconds, millis = 1538414224, 1538414224000
	date := time.Unix(seconds, 0)
	for _, c := range []struct {
		name         string
		values       []any
		keys, advice string
	}{
		{"a", []any{"2018-10-01T17:17:04Z", "2018-10-01 17:17:04.5+02:00", date, nil}, "timestamptz", ""},
		{"a", []any{"2018-10-01"}, "date", ""},
		{"a", []any{"2018-10-01", "2018-02-30"}, "text", ""},
		{"a", []any{"2018-10-01T17:17:04Z", ""}, "text", ""},
		{"a", []any{"2018-10-01 17:17:04"}, "timestamp", "zone: UTC"},
		{"a", []any{"2018-10-01 17:17:04", "2018-10-01T17:17:04Z"}, "text", "zone: UTC"},
		{"a", []any{"2018-10-01", date}, "jsonb", "zone: UTC"},
		{"a", []any{"2018-10-01T17:17:04.1234567Z"}, "text", "type: timestamptz, round: true"},
		{"a", []any{"01/02/2018", "25/12/2018"}, `{type: date, format: "%d/%m/%Y"}`, ""},
		{"a", []any{"12/25/2018 17:17"}, `{type: timestamp, format: "%m/%d/%Y %H:%M"}`, "zone: UTC"},
		{"a", []any{"01/02/2018"}, "text", `format: "%d/%m/%Y" or format: "%m/%d/%Y"`},
		{"a", []any{"25/12/2018", "12/25/2018"}, "text", ""},
		{"a", []any{"Mon, 01 Oct 2018 17:17:04 GMT"}, `{type: timestamptz, format: "%a, %d %b %Y %H:%M:%S GMT", zone: UTC}`, ""},
		{"a", []any{uuidText, uuid}, "uuid", ""},
		{"a", []any{legacyUUID, uuid}, "bytea", "legacy_uuid"},
		{"a", []any{"12345", "20181001", "true"}, "text", ""},
		{"a", []any{"a", "\x00"}, "text", ""},
		{"a", []any{bson.ObjectID{1}, bson.ObjectID{1}.Hex()}, "text", ""},
		{"a", []any{bson.A{"2018-10-01"}, "2018-10-02"}, `{type: "date[]", wrap: true}`, ""},

		{"created_at", []any{millis, float64(millis), date, "2018-10-01T17:17:04Z"}, "{type: timestamptz, unit: ms}", "name and the range"},
		{"last_seen", []any{seconds, seconds + 0.5}, "{type: timestamptz, unit: s}", "name and the range"},
		{"start_time_us", []any{millis * 1000}, "{type: timestamptz, unit: us}", "name and the range"},
		{"created_at", []any{millis, seconds}, "numeric", "unit: s, ms"},
		{"created_at", []any{millis, 0}, "numeric", "unit: s, ms"},
		{"created_at", []any{millis, "soon"}, "jsonb", ""},
		{"ts", []any{millis*1_000_000 + 1}, "numeric", "unit: ns, round: true"},
		{"time_ms", []any{seconds}, "numeric", "if these are times"},
		{"phone", []any{seconds}, "numeric", "if these are times"},
		{"render_time", []any{seconds}, "numeric", "if these are times"},
		{"rows_updated", []any{seconds}, "numeric", "if these are times"},
		{"user_id", []any{seconds}, "bigint", ""},
	} {
		docs := withValues(c.name, c.values...)
		text, tables := relationalFile(t, detailed("c", docs...))
		_, comment, found := strings.Cut(text, " "+c.name+": "+c.keys+" # ")
		_, advice, _ := strings.Cut(strings.Replace(comment, "; elements", "", 1), "; ")
		if !found || (advice == "") != (c.advice == "") || !strings.Contains(advice, c.advice) {
			t.Errorf("%v should give %s with the advice %q, and gave%s", c.values, c.keys, c.advice, text[strings.Index(text, "columns:")+8:])
		}
		wantRows(t, tables[0].Mapping, docs...)
	}
}

func TestAReferenceHasTheTypeOfTheIDThatItRefersTo(t *testing.T) {
	withIDs := func(name string, ids ...any) *sample.Collection {
		var docs []bson.D
		for _, id := range ids {
			docs = append(docs, bson.D{{Key: "_id", Value: id}})
		}
		return detailed(name, docs...)
	}
	orders := detailed("orders", bson.D{
		{Key: "_id", Value: 1}, {Key: "customer", Value: bson.ObjectID{1}}, {Key: "category_ids", Value: bson.A{7, "7"}},
		{Key: "main_category", Value: bson.M{"_id": "7"}}, {Key: "session", Value: uuidText}, {Key: "device_id", Value: uuidText},
		{Key: "account", Value: legacyUUID}, {Key: "session_id", Value: uuid},
	})
	text, _ := relationalFile(t, orders, withIDs("customers", bson.ObjectID{1}), withIDs("categories", 7, "7"),
		withIDs("sessions", uuidText), withIDs("devices", uuid), withIDs("accounts", legacyUUID))
	wantParts(t, text, "customer: id #", "category_ids: id[] #", "main_category_id: {path: main_category._id, type: id}",
		"session: text #", "session_id: text #", "device_id: uuid #", "account: id #", "java, csharp or python on the table allows id: uuid")
}

func TestNamesAreInSnakeCaseAndNeedNoQuotes(t *testing.T) {
	for name, want := range map[string]string{
		"customerID": "customer_id", "HTTPStatus": "http_status", "tagIDs": "tag_ids", "line1": "line1", "sha256Hash": "sha256_hash",
		"__v": "v", "Unit Price ($)": "unit_price", "order": "order_", "2FA": "field_2fa", "Größe": "grosse", "cafe\u0301Name": "cafe_name",
		"имяКлиента": "imia_klienta", "😀": "field",
		strings.Repeat("a", 60) + ".first": strings.Repeat("a", 31) + "_" + strings.Repeat("a", 25) + "_first",
	} {
		if got := snakeColumnName(name); got != want {
			t.Errorf("%s became %s, want %s", name, got, want)
		}
	}
	_, tables := relationalFile(t,
		detailed("Users", fromJSON(`{"_id": 1, "userName": 1, "user": {"name": 1}, "user_name": 1, "id": 1, "xmin": 1, "roles": [{"parentId": 1}]}`)...),
		detailed("users"), detailed("users.roles"), detailed("pg_class"), detailed("users_pkey"), detailed("2024"))
	var names []string
	for _, table := range tables {
		names = append(names, table.Name)
	}
	spec := tables[0].Mapping
	for _, c := range slices.Concat(spec.Columns, spec.Children[0].Columns) {
		names = append(names, c.Name)
	}
	const want = "users_2 users users_roles table_pg_class users_pkey_table table_2024 user_name_2 user_name_3 user_name id_2 xmin_2 parent_id_2 users_roles_2"
	if got := strings.Join(append(names, spec.Children[0].Table), " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAMapIsToldFromOptionalFields(t *testing.T) {
	for name, c := range map[string]struct {
		value func(i int) bson.M
		isMap bool
	}{
		"rare names":     {func(i int) bson.M { return bson.M{fmt.Sprint("k", i%12): 1, fmt.Sprint("k", (i+5)%12): "a"} }, true},
		"endless names":  {func(i int) bson.M { return bson.M{"total": 1, fmt.Sprint("k", i): 1} }, true},
		"dates":          {func(int) bson.M { return bson.M{"2024-01-01": 1, "2024-01-02": 1} }, true},
		"ids":            {func(i int) bson.M { return bson.M{bson.ObjectID{byte(i % 3)}.Hex(): 1} }, true},
		"a regular core": {func(i int) bson.M { return bson.M{"name": 1, fmt.Sprint("k", i%20): 1} }, false},
		"a few optional": {func(i int) bson.M { return bson.M{fmt.Sprint("k", i%4): 1} }, false},
		"percentiles":    {func(int) bson.M { return bson.M{"p50": 1, "p99": 1, "p999": 1} }, false},
	} {
		var values []any
		for i := range 200 {
			values = append(values, c.value(i))
		}
		text, _ := relationalFile(t, detailed("c", withValues("m", values...)...))
		if strings.Contains(text, "entries: true") != c.isMap || strings.Contains(text, "path: m.") == c.isMap {
			t.Errorf("%s gave:\n%s", name, text)
		}
	}
}

func TestKeysThatAreDataStayOutOfTheFile(t *testing.T) {
	docs := fromJSON(`
		{"_id": 1, "n": 1, "ann@example.com": 1, "seen": {"a": 1, "b": 1, "bob@example.com": 1}, "roles": {"cy@example.com": "a"}}
		{"_id": 2, "n": 1, "seen": {"a": 1}}
		{"_id": 3, "n": 1, "seen": {"a": 1}}`)
	text, _ := relationalFile(t, detailed("c", docs...))
	wantParts(t, text, "seen: jsonb", `doc: {path: ".", type: jsonb}`, "entries: true")
	if strings.Contains(text, "example") {
		t.Error(text)
	}
}

// countFields returns the number of fields that a sample keeps.
func countFields(fields ...*sample.Field) (n int) {
	for _, f := range fields {
		if f != nil {
			n += 1 + countFields(f.Entries) + countFields(f.Fields...)
		}
	}
	return n
}

func TestWideAndDeepDocumentsGiveABoundedSampleAndFile(t *testing.T) {
	var tree func(width, depth int, inArrays bool) any
	tree = func(width, depth int, inArrays bool) any {
		if depth == 0 {
			return 1
		}
		var doc bson.D
		below := tree(width, depth-1, inArrays)
		for i := range width {
			doc = append(doc, bson.E{Key: fmt.Sprint("k", i), Value: below})
		}
		if inArrays {
			return bson.A{doc}
		}
		return doc
	}
	for name, value := range map[string]any{
		"wide": tree(30_000, 1, false), "deep": tree(1, 90, false), "deep arrays": tree(1, 45, true), "both": tree(30, 3, true),
	} {
		docs := withValues("v", value)
		c := detailed("c", docs...)
		text, tables := relationalFile(t, c)
		if fields, lines := countFields(c.Fields...), strings.Count(text, "\n"); fields > 20_010 || lines > 2000 {
			t.Errorf("%s: the sample has %d fields, and the file %d lines", name, fields, lines)
		}
		wantRows(t, tables[0].Mapping, docs...)
	}
}

func TestChosenCollectionsAreTheOnlyOnesPublished(t *testing.T) {
	setup := bothSinks
	setup.Chosen = true
	text := must(setup.File([]*sample.Collection{sampled("a"), sampled("b, c")}))
	if got := must(config.Parse("f", text, placeholderEnv)).Sinks[1].Kafka.Collections; !slices.Equal(got, []string{"a", "b, c"}) {
		t.Errorf("the Kafka sink has %q", got)
	}
}

func TestTheManualShowsWhatIsPrinted(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```(?:json|yaml)\n(.*?)```").FindAllStringSubmatch(string(must(os.ReadFile("../../docs/relational.md"))), -1)
	c := detailed("orders", fromJSON(blocks[0][1])...)
	c.Indexes = []sample.Index{{Paths: []string{"shipTo.city"}}}
	text, _ := relationalFile(t, c)
	_, tables, _ := strings.Cut(comments.ReplaceAllString(text, ""), "tables:\n")
	if got := regexp.MustCompile(`(?m)^ {8}`).ReplaceAllString(tables, ""); got != blocks[1][1] {
		t.Errorf("init prints:\n%s", got)
	}
}
