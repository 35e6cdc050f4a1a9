package format

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestExcludedFieldsAreRemovedFromDocumentsAndDeltas(t *testing.T) {
	e := event(pipeline.OpUpdate, `"documentKey": {"_id": 7},
		"fullDocument": {"ssn": 1, "cards": [{"number": 1, "x": 2}, [{"number": 1}], 3], "list": [1, 2, 3], "cards.number": 1}`)
	e.Delta = &pipeline.Delta{
		Updated: raw(`{"ssn.part": 1, "ssn2": 2, "cards.0.number": 1, "cards.1.0": {"number": 1, "x": 2}, "cards.5.number": 2,
			"cards.6.number": 1, "list.1": 1, "list.2": 2, "0.ssn": 2}`),
		Removed:       []string{"ssn", "cards.2.number", "cards.2.x"},
		Truncated:     []pipeline.Truncation{{Path: "ssn.old", Size: 1}, {Path: "cards", Size: 7}},
		Disambiguated: raw(`{"cards.5.number": ["cards", "5", "number"], "cards.6.number": ["cards", 6, "number"]}`),
	}
	records, err := encode(newEncoder(t, Options{ExcludeFields: map[string][]string{"orders": {"ssn", "cards.number", "list.1"}}}), e)
	const want = `{"id":"82AB","op":"update","database":"shop","collection":"orders","key":{"_id":7},` +
		`"document":{"cards":[{"x":2},[{}],3],"list":[1,null,3]},` +
		`"updated":{"ssn2":2,"cards.1.0":{"x":2},"cards.5.number":2,"list.2":2,"0.ssn":2},` +
		`"removed":["cards.2.x"],"truncated":[{"path":"cards","size":7}],"disambiguated":{"cards.5.number":["cards","5","number"]},`
	if err != nil || !bytes.HasPrefix(records[0].Value, []byte(want)) {
		t.Errorf("got  %s, %v\nwant %s", records[0].Value, err, want)
	}
}

func TestAnExcludedShardKeyIsRemovedFromTheKeyAndTheToken(t *testing.T) {
	for _, opts := range everyFormat() {
		opts.ExcludeFields = map[string][]string{"orders": {"zone"}}
		records, err := encode(newEncoder(t, opts), moved())
		if err != nil || len(records) != 1 {
			t.Fatalf("%+v: %d records, %v", opts, len(records), err)
		}
		if text := string(records[0].Key) + string(records[0].Value); strings.Contains(text, "zone") || strings.Contains(text, "82AB") {
			t.Errorf("%+v wrote %s", opts, text)
		}
	}
}

// documentGenerator makes documents in which every leaf is a unique marker, and records which markers are excluded.
type documentGenerator struct {
	*rapid.T
	excluded [][]string
	kept     []string
	// parts holds every value with its dotted path, as a delta would name it.
	parts bson.D
}

var fieldNames = []string{"a", "b", "0", "1"}

// value is given its path twice: by field names alone, and with array indexes too.
func (p *documentGenerator) value(names, path []string) (value any) {
	switch kind := rapid.IntRange(0, 2).Draw(p.T, "kind"); {
	case len(path) == 0 || kind == 1 && len(path) < 5:
		doc := bson.D{}
		for _, name := range rapid.SliceOfNDistinct(rapid.SampledFrom(fieldNames), 1, 3, rapid.ID).Draw(p.T, "fields") {
			doc = append(doc, bson.E{Key: name, Value: p.value(append(slices.Clip(names), name), append(slices.Clip(path), name))})
		}
		value = doc
	case kind == 2 && len(path) < 5:
		array := bson.A{}
		for i := range rapid.IntRange(0, 2).Draw(p.T, "length") {
			array = append(array, p.value(names, append(slices.Clip(path), strconv.Itoa(i))))
		}
		value = array
	case slices.ContainsFunc(p.excluded, func(e []string) bool { return len(e) <= len(names) && slices.Equal(e, names[:len(e)]) }):
		value = "SECRET"
	default:
		p.kept = append(p.kept, fmt.Sprintf("kept-%d.", len(p.kept)))
		value = p.kept[len(p.kept)-1]
	}
	if len(path) > 0 {
		p.parts = append(p.parts, bson.E{Key: strings.Join(path, "."), Value: value})
	}
	return value
}

func TestAnExcludedValueAppearsInNoRecord(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		p := &documentGenerator{T: rt, excluded: rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(fieldNames), 1, 3), 1, 3).Draw(rt, "excluded")}
		var paths []string
		for _, steps := range p.excluded {
			paths = append(paths, strings.Join(steps, "."))
		}
		doc, _ := bson.MarshalExtJSON(p.value(nil, nil), false, false)
		parts, _ := bson.Marshal(p.parts)
		members := fmt.Sprintf(`"documentKey": {"_id": 7, %s, "fullDocumentBeforeChange": %s, "updateDescription": {"updatedFields": %[2]s}`, doc[1:], doc)
		update, gone := event(pipeline.OpUpdate, members+`, "fullDocument": `+string(doc)), event(pipeline.OpUpdate, members)
		update.Delta, gone.Delta = &pipeline.Delta{Updated: parts}, &pipeline.Delta{Updated: parts}
		move := event(pipeline.OpMoved, members)
		move.Survivor = update.Document

		for _, opts := range everyFormat() {
			opts.ExcludeFields = map[string][]string{"orders": paths}
			enc := newEncoder(t, opts)
			var all []byte
			for _, e := range []*pipeline.Event{update, gone, move, event(pipeline.OpDelete, members)} {
				records, err := encode(enc, e)
				if err != nil {
					all = append(all, err.Error()...)
					if !strings.Contains(err.Error(), "several types") {
						rt.Fatal(err)
					}
				}
				for _, r := range records {
					all = append(append(all, r.Key...), r.Value...)
				}
			}
			if bytes.Contains(all, []byte("SECRET")) {
				rt.Fatalf("%+v wrote %s", opts, all)
			}
			// A number in an excluded path names an array's element too, which the generator does not model.
			if opts.Unwrap != "" || strings.ContainsAny(strings.Join(paths, ""), "01") {
				continue
			}
			for _, marker := range p.kept {
				if !bytes.Contains(all, []byte(marker)) {
					rt.Fatalf("%+v lost %s: %s", opts, marker, all)
				}
			}
		}
	})
}
