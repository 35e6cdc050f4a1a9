package configgen

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
)

// generator makes random values of one shape.
type generator func() any

// shapes makes random generators. Most of their values are regular, so that columns and children are chosen, and a few
// are not.
type shapes struct{ *rand.Rand }

func pick[T any](s shapes, from []T) T { return from[s.IntN(len(from))] }

var (
	fieldNames = []string{
		"a", "A", "a_2", "a.b", "b", "id", "_id", "key", "value", "doc", "position", "parent_id", "parentKey", "order", "xmin", "0", "7up",
		"createdAt", "ts", "cId", "größe", "名前", "$ref", "${X}", `\`, ".", "*", "a\n#", "null", "", "\xff", "mongodb://", "password", "=",
		strings.Repeat("long", 20), strings.Repeat("long", 20) + "er", strings.Repeat("x", 300),
	}
	scalarFamilies = [][]any{
		values,
		{"private", "private\x00"}, {1, 2.5}, {bson.ObjectID{1}, "private"}, {legacyUUID, uuid}, {uuidText, uuid},
		{1538414224000, 1538414224000.5, 1538414224, bson.DateTime(1), "2018-10-01T17:17:04Z"},
		{"2018-10-01", "2018-10-01 17:17:04", "2018-10-01T17:17:04+02:00", "2018-10-01T17:17:04.1234567Z", "2018-02-30", bson.DateTime(1)},
		{"25/12/2018", "01/12/2018", "12/25/2018", "25/12/2018 17:17", bson.DateTime(1)},
	}
)

func (s shapes) value(depth int) generator {
	usual := s.regular(depth)
	if s.IntN(3) > 0 {
		return usual
	}
	rare := s.regular(depth)
	return func() any { return pick(s, []generator{usual, usual, usual, rare, func() any { return nil }})() }
}

func (s shapes) regular(depth int) generator {
	switch kind := s.IntN(8); {
	case depth == 0 || kind < 3:
		family := pick(s, scalarFamilies)
		some := []any{pick(s, family), pick(s, family)}
		return func() any { return pick(s, some) }
	case kind < 5:
		return s.document(depth)
	case kind < 7:
		return s.array(depth)
	}
	entry, prefix := s.value(depth-1), pick(s, []string{"", "k"})
	return func() any {
		doc := bson.D{}
		for range s.IntN(4) {
			doc = append(doc, bson.E{Key: fmt.Sprint(prefix, s.IntN(30)), Value: entry()})
		}
		return doc
	}
}

func (s shapes) array(depth int) generator {
	element, sometimesSingle := pick(s, []func(int) generator{s.value, s.document})(depth-1), s.IntN(3) == 0
	return func() any {
		if sometimesSingle && s.IntN(3) == 0 {
			return element()
		}
		array := bson.A{}
		for range s.IntN(3) {
			array = append(array, element())
		}
		return array
	}
}

func (s shapes) document(depth int) generator {
	var names []string
	var members []generator
	for range 1 + s.IntN(4) {
		names, members = append(names, pick(s, fieldNames)), append(members, s.value(max(depth-1, 0)))
	}
	return func() any {
		doc := bson.D{}
		for i, member := range members {
			if s.IntN(8) > 0 {
				doc = append(doc, bson.E{Key: names[i], Value: member()})
			}
		}
		return doc
	}
}

func TestRelationalTablesAcceptEveryDocumentOfTheirSample(t *testing.T) {
	needsNoQuotes := regexp.MustCompile(`^[a-z][a-z0-9_]{0,62}$`)
	var files strings.Builder
	for seed := range uint64(150) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := shapes{rand.New(rand.NewPCG(seed, 0))}
			id, body := s.value(1), s.document(6)
			var docs []bson.D
			for range 1 + s.IntN(12) {
				fields, _ := body().(bson.D)
				docs = append(docs, append(bson.D{{Key: "_id", Value: id()}}, fields...))
			}
			text, tables := relationalFile(t, detailed("c", docs...))
			files.WriteString(text)
			wantRows(t, tables[0].Mapping, docs...)
			for _, table := range must(mapper.Compile(tables[0].Mapping)).Tables() {
				for _, c := range table.Columns {
					if !needsNoQuotes.MatchString(c.Name) || c.Name != "position" && slices.Contains(keywords, c.Name) {
						t.Errorf("the column %q needs quotes", c.Name)
					}
				}
			}
			for _, value := range []string{"private", "2018", "1538414224", "00112233"} {
				if strings.Contains(text, value) {
					t.Errorf("the value %s is in the file:\n%s", value, text)
				}
			}
		})
	}
	for _, key := range []string{"entries: true", "  wrap: true", "wrap: true}", "unit: ms}", `%Y"}`, "type: uuid}", "                  children:"} {
		if !strings.Contains(files.String(), key) {
			t.Errorf("no seed gave %q, so the documents are too simple", key)
		}
	}
}
