package format

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func keysAndValues(records []Record) (text string) {
	for _, r := range records {
		text += string(r.Key) + string(r.Value)
	}
	return text
}

func TestEntriesThatCoverOneCollectionAddUp(t *testing.T) {
	for _, opts := range everyFormat() {
		opts.ExcludeFields = map[string][]string{
			"*": {"a"}, "/^ord/": {"b"}, "shop.orders": {"c"}, "orders": {"d"}, `/^shop\./`: {"e"}, "crm.orders": {"f"}, "/^order$/": {"f"}, "/s$/": {},
		}
		for _, match := range []string{"orders", "shop.orders"} {
			e := event(pipeline.OpInsert, `"documentKey": {"_id": 7},
				"fullDocument": {"_id": 7, "a": "SECRET", "b": "SECRET", "c": "SECRET", "d": "SECRET", "e": "SECRET", "f": "shown"}`)
			e.Match = match
			records, err := encode(newEncoder(t, opts), e)
			if text := keysAndValues(records); err != nil || strings.Contains(text, "SECRET") || !strings.Contains(text, "shown") {
				t.Errorf("%+v wrote %s, %v", opts, text, err)
			}
		}
	}
}

func TestAnExcludedCollectionGetsNoRecord(t *testing.T) {
	for entry, want := range map[string]int{"*": 0, "orders": 0, "shop.orders": 0, "/^ord/": 0, "crm.orders": 1, "/hop/": 1} {
		e := event(pipeline.OpInsert, `"documentKey": {"_id": 7}, "fullDocument": {"_id": 7}`)
		if records, err := encode(newEncoder(t, Options{ExcludeCollections: []string{entry}}), e); err != nil || len(records) != want {
			t.Errorf("without %s there are %d records, %v", entry, len(records), err)
		}
	}
}

func TestAnExclusionThatCouldMatchNothingIsRejected(t *testing.T) {
	for _, fields := range []map[string][]string{
		{"cust*": {"a"}}, {"shop.*": {"a"}}, {"/^cust": {"a"}}, {"^cust": {"a"}}, {"/(/": {"a"}}, {"": {"a"}},
		{"orders": {"phones[0]"}}, {"orders": {`price\.usd`}},
	} {
		if _, err := New(Options{ExcludeFields: fields}); err == nil {
			t.Errorf("%v was accepted", fields)
		}
	}
}

func TestEachNeedHasTheExclusionsAndTheKindOfKey(t *testing.T) {
	opts := Options{DocumentKey: true, ExcludeCollections: []string{"logs"}, ExcludeFields: map[string][]string{"*": {"ssn"}, "orders": nil}}
	needs := opts.Needs([]string{"orders", "logs"}, []*regexp.Regexp{regexp.MustCompile("s$")}, []*regexp.Regexp{regexp.MustCompile("^tmp")})
	if len(needs) != 2 || needs[1].Selects("logs") || needs[1].Selects("tmps") || !needs[1].Selects("users") {
		t.Fatalf("the needs are %+v", needs)
	}
	for _, need := range needs {
		const want = "[{exclude_collections logs <nil> []} {exclude_fields  .* [ssn]} {exclude_collections  ^tmp []}]"
		if got := fmt.Sprint(need.Exclusions); got != want || !need.DocumentKey {
			t.Errorf("the need is %+v, want the exclusions %s", need, want)
		}
	}
}

func insertKeyedByZone(zone string) *pipeline.Event {
	key := fmt.Sprintf(`{"zone": %q, "_id": 7}`, zone)
	e := event(pipeline.OpInsert, `"documentKey": `+key+`, "fullDocument": `+key)
	e.ID, e.Key = documentValue(raw(key)), key
	return e
}

func TestTheDocumentKeyGivesTwoShardsTwoKeys(t *testing.T) {
	for _, opts := range everyFormat() {
		opts.DocumentKey = true
		copied := insertKeyedByZone("a")
		copied.Op, copied.Raw = pipeline.OpCopy, nil
		var keys []string
		for _, e := range []*pipeline.Event{insertKeyedByZone("a"), copied, insertKeyedByZone("b")} {
			records, err := encode(newEncoder(t, opts), e)
			if err != nil {
				t.Fatal(opts, err)
			}
			keys = append(keys, string(records[0].Key))
		}
		if keys[0] != keys[1] || keys[0] == keys[2] {
			t.Errorf("%+v gave the keys %q for an insert, its copy and another shard's insert", opts, keys)
		}
	}
}

func TestAnExcludedShardKeyNeverBecomesARecordsKey(t *testing.T) {
	for _, opts := range everyFormat() {
		opts.DocumentKey, opts.ExcludeFields = true, map[string][]string{"*": {"zone"}}
		records, err := encode(newEncoder(t, opts), insertKeyedByZone("SECRET"))
		fault, ok := errors.AsType[*recovery.Fault](err)
		if !ok || fault.Cause != recovery.Misconfigured || len(records) > 0 || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%+v wrote %s, %v", opts, keysAndValues(records), err)
		}
	}
}

func TestRecordIDDoesNotRevealAnExcludedShardKey(t *testing.T) {
	record := func(placeInTransaction, zone string) string {
		e := event(pipeline.OpInsert, fmt.Sprintf(`"documentKey": {"zone": %q, "_id": 7}, "fullDocument": {"_id": 7}`, zone))
		token := fmt.Sprintf("826957352500000003%s6E5A1004%s463C7A6F6E65003C%X000004", "2B042C0100"+placeInTransaction, strings.Repeat("AB", 16), zone)
		e.Raw = raw(fmt.Sprintf(`{"_id": {"_data": %q}, "documentKey": {"zone": %q, "_id": 7}}`, token, zone))
		records, err := encode(newEncoder(t, Options{ExcludeFields: map[string][]string{"orders": {"zone"}}}), e)
		if err != nil {
			t.Fatal(err)
		}
		return keysAndValues(records)
	}
	if a, b := record("29", "a"), record("29", "b"); a != b {
		t.Errorf("the records differ by the excluded value:\n%s\n%s", a, b)
	}
	if first := record("29", "a"); first == record("2B02", "a") {
		t.Errorf("two changes of one transaction have one record: %s", first)
	}
}
