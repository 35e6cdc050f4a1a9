package avro_test

import (
	"fmt"
	"strings"
	"testing"

	twmb "github.com/twmb/avro"
	"pgregory.net/rapid"

	"github.com/tidemark-cdc/tidemark/schemaregistry"
)

// randomDocument uses few names, so that documents disagree about their fields.
func randomDocument(t *rapid.T, depth int) string {
	var members []string
	names := rapid.SampledFrom([]string{"a", "a_b", "a-b", "a.b", "a_b_2", "", "long", "1"})
	for _, name := range rapid.SliceOfNDistinct(names, 0, 3, rapid.ID).Draw(t, "names") {
		members = append(members, fmt.Sprintf("%q:%s", name, randomValue(t, depth+1)))
	}
	return "{" + strings.Join(members, ",") + "}"
}

func randomValue(t *rapid.T, depth int) string {
	switch choice := rapid.IntRange(0, 3).Draw(t, "choice"); {
	case choice == 0 && depth < 3:
		return randomDocument(t, depth)
	case choice == 1 && depth < 3:
		return "[" + randomValue(t, depth+1) + "," + randomValue(t, depth+1) + "]"
	}
	return rapid.SampledFrom([]string{
		`null`, `true`, `1`, `2.0`, `2.5`, `"x"`, `[]`, `{"$numberLong":"9007199254740993"}`, `{"$date":"2026-01-02T03:04:05Z"}`,
		`{"$binary":{"base64":"AQI=","subType":"00"}}`,
	}).Draw(t, "scalar")
}

func TestAGrowingSchemaKeepsEveryValueEveryKeyAndEveryOldReader(t *testing.T) {
	f := newFixture(t, schemaregistry.Config{URL: newFake(t).URL()}, "")
	documents := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string { return randomDocument(t, 0) }), 6, 6)
	for seed := range 8 {
		f.topic = fmt.Sprint("t", seed)
		var previous *twmb.Schema
		keys := map[string]string{}
		for _, document := range documents.Example(seed) {
			encoded := f.document(document)
			f.decode(encoded)
			schema := twmb.MustParse(f.schemaOf(encoded))
			if previous != nil {
				f.must(twmb.CheckCompatibility(previous, schema))
			}
			previous, keys[document] = schema, f.key(`{"id":`+document+`}`)
		}
		f.restart()
		for document, key := range keys {
			if f.key(`{"id":`+document+`}`) != key {
				t.Fatalf("seed %d: the key of %s has changed", seed, document)
			}
		}
	}
}
