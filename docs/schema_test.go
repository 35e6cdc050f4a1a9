package docs

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/configgen"
	"github.com/tidemark-cdc/tidemark/internal/sample"
)

func compileSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile("tidemark.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

// validate checks YAML against the schema. It converts it to JSON first, so that a time is a string, as in an editor.
func validate(t *testing.T, schema *jsonschema.Schema, text string) error {
	t.Helper()
	var tree, plain any
	if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
		t.Fatal(err)
	}
	data, err := json.Marshal(tree)
	if err == nil {
		err = json.Unmarshal(data, &plain)
	}
	if err != nil {
		t.Fatal(err)
	}
	return schema.Validate(plain)
}

func load(text string) error {
	_, err := config.Parse("f", []byte(text), func(string) (string, bool) { return "", false })
	return err
}

func TestSchemaAcceptsTheExamplesAndWhatInitPrints(t *testing.T) {
	schema := compileSchema(t)
	matches(t, block("yaml"), func(page, text string) {
		if strings.Contains(text, "\nsinks:") {
			if err := validate(t, schema, text); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	})

	files := &sample.Collection{Name: "fs.files"}
	doc, err := bson.Marshal(bson.M{"_id": 1, "id": bson.A{"a"}, "total": 1.5, "tags": bson.A{true}, "": nil, "true": bson.M{}})
	if err == nil {
		err = files.Add(doc)
	}
	if err != nil {
		t.Fatal(err)
	}
	text, err := configgen.Setup{
		MongoDB: configgen.URL{Literal: "mongodb://m"}, Database: "shop", Postgres: configgen.URL{Variable: configgen.PostgresVariable}, Brokers: []string{"k:1"},
	}.File([]*sample.Collection{files, {Name: "empty"}, {Name: "fs_files"}})
	if err == nil {
		err = validate(t, schema, string(text))
	}
	if err != nil {
		t.Errorf("%v\n%s", err, text)
	}
}

func TestSchemaAndLoaderAgreeOnFiles(t *testing.T) {
	const good = `{name: shop, lease: 1m30s, source: {mongodb: {url: "mongodb://m", database: shop, start: 2026-01-02T03:04:05Z, nudge: 0}},
sinks: {a: {lanes: "${N:-2}", postgres: {url: host=p, tables: {t: {columns: {c: text, d: {type: date}}, where: {a: 1}}, u: null}}},
b: {kafka: {brokers: ["k:1"], tls: true}}}}`
	schema := compileSchema(t)
	if bySchema, byLoader := validate(t, schema, good), load(good); bySchema != nil || byLoader != nil {
		t.Fatal(bySchema, byLoader)
	}
	for old, bad := range map[string]string{
		"name: shop, ": "", "1m30s": "90", "mongodb://m": "m", "2026-01-02T03:04:05Z": "soon", "nudge": "nudj", `"${N:-2}"`: "65",
		"url: host=p, ": "", "c: text": "c: varchar", "type: date": "path: e", "{a: 1}": "[a]", "u: null": "u: all",
		"{c: text, d: {type: date}}": "{}", `brokers: ["k:1"], `: "", "tls: true": "tls: maybe", "b: {kafka": "c: {}, b: {kafka",
		"lanes": `kafka: {brokers: "k:1"}, lanes`, " d: ": " " + strings.Repeat("d", 64) + ": ",
	} {
		text := strings.Replace(good, old, bad, 1)
		if bySchema, byLoader := validate(t, schema, text), load(text); bySchema == nil || byLoader == nil {
			t.Errorf("%q for %q: the schema says %v, and the loader %v", bad, old, bySchema, byLoader)
		}
	}
}

// alternatives returns a schema and all the schemas that it applies to the same value through allOf, anyOf and $ref.
func alternatives(s *jsonschema.Schema) []*jsonschema.Schema {
	if s == nil {
		return nil
	}
	all := []*jsonschema.Schema{s}
	for _, other := range slices.Concat(s.AllOf, s.AnyOf, []*jsonschema.Schema{s.Ref}) {
		all = append(all, alternatives(other)...)
	}
	return all
}

// expected loads a file with a wrong value at path. It returns the valid keys or values that the loader lists
// after the error text that matches complaint.
func expected(path []string, value, complaint string) []string {
	text := value
	for _, key := range slices.Backward(path) {
		text = "{" + key + ": " + text + "}"
	}
	pattern := regexp.MustCompile(`(?m)^f:1: ` + regexp.QuoteMeta(strings.Join(path, ".")) + complaint + `; expected (.*?)(, with .*)?$`)
	match := pattern.FindStringSubmatch(fmt.Sprint(load(text)))
	if match == nil {
		return nil
	}
	return slices.Sorted(slices.Values(regexp.MustCompile(", | or ").Split(match[1], -1)))
}

func TestSchemaHasTheSameKeysAndValuesAsTheLoader(t *testing.T) {
	const nonsense = "zzzzzzzzzzzzzzzzzzzz"
	var walk func(s *jsonschema.Schema, path ...string)
	walk = func(s *jsonschema.Schema, path ...string) {
		if strings.Count(strings.Join(path, "."), "children") > 2 { // a child's children have the same schema as the child
			return
		}
		var keys, words []string
		for _, s := range alternatives(s) {
			keys = slices.AppendSeq(keys, maps.Keys(s.Properties))
			for key, property := range s.Properties {
				walk(property, append(slices.Clone(path), key)...)
			}
			if each, ok := s.AdditionalProperties.(*jsonschema.Schema); ok {
				walk(each, append(slices.Clone(path), "x")...)
			} else if len(s.Properties) > 0 && s.AdditionalProperties != false {
				t.Errorf("%s takes unknown keys", path)
			}
			if s.Enum != nil {
				for _, word := range s.Enum.Values {
					words = append(words, strings.TrimSuffix(word.(string), "[]"))
				}
			}
		}
		slices.Sort(keys)
		if want := expected(path, "{"+nonsense+": 1}", `\.?`+nonsense+": unknown key"); !slices.Equal(keys, want) {
			t.Errorf("%s has the keys %s, and the loader %s", path, keys, want)
		}
		want := slices.DeleteFunc(expected(path, nonsense, ": unknown (?:value|type)"), func(word string) bool {
			return word == "true" || word == "false" || strings.Contains(word, " ") // The schema has types and patterns for these.
		})
		slices.Sort(words)
		if !slices.Equal(slices.Compact(words), want) {
			t.Errorf("%s has the words %s, and the loader %s", path, words, want)
		}
	}
	walk(compileSchema(t))
}
