package avro

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/format"
)

// maxFields bounds a schema. Documents that use ids as field names would otherwise add a version with every change.
const maxFields = 2000

// unnamedStruct is the name that Confluent's converter gives to a struct without one, such as an unwrapped key.
const unnamedStruct = "io.confluent.connect.avro.ConnectDefault"

// scalars holds the definition of each kind that has no inner types.
var scalars = map[kind]avro.SchemaNode{
	kindNull: {Type: atype.Null}, kindBoolean: {Type: atype.Boolean}, kindInt: {Type: atype.Int}, kindLong: {Type: atype.Long},
	kindDouble: {Type: atype.Double}, kindString: {Type: atype.String}, kindBytes: {Type: atype.Bytes},
	kindDate: {Type: atype.Long, LogicalType: atype.TimestampMillis, Props: map[string]any{"connect.name": connectTimestamp, "connect.version": 1}},
}

// grower widens a schema until it has room for a value. It adds fields whose default is null, adds branches to unions,
// and turns int into long. So a reader with the new schema can read everything that the old one has written.
type grower struct {
	rules
	named  namedTypes
	fields int
	// changed holds the dotted paths at which the schema has grown.
	changed []string
	err     error
}

// place says where in a document a type is.
type place struct {
	path string
	// recordName is the full name for a new record there.
	recordName string
	depth      int
}

// grow returns base with room for a value, and the paths that needed it. base is nil for a subject's first schema.
func grow(base *schema, value bson.RawValue, topic string, r rules) (*schema, []string, error) {
	g := &grower{rules: r, named: namedTypes{}}
	at := place{recordName: fullNameOf(topic)}
	if r.key {
		at.recordName = unnamedStruct
	}
	var root *node
	switch {
	case base != nil:
		root = g.named.link(base.parsed.Root(), "") // a copy, because base is shared
	case value.Type == bson.TypeEmbeddedDocument:
		root = g.newRecord(at.recordName)
	default:
		root = newNullable()
	}
	for _, n := range g.named {
		g.fields += len(n.fields)
	}
	tree := g.include(root, value, at).tree(map[*node]bool{})
	if g.err != nil {
		return nil, nil, g.err
	}
	parsed, err := tree.Schema(anyNames)
	if err != nil {
		return nil, nil, fmt.Errorf("no Avro schema describes it: %w", err)
	}
	return newSchema(parsed), g.changed, nil
}

// include returns a type with room for the values of n, and for v. It may change n.
func (g *grower) include(n *node, v bson.RawValue, at place) *node {
	k, branches := g.kindOf(v), []*node{n}
	if n.kind == kindUnion {
		branches = n.branches
	}
	i := slices.IndexFunc(branches, func(b *node) bool {
		if k == kindRecord && g.key && at.depth > 0 {
			return b.takes(k) && b.hasExactFields(v.Value)
		}
		return b.takes(k) || (k == kindInt && b.widens(k))
	})
	if i >= 0 {
		g.includeInner(branches[i], v, at)
		return n
	}
	g.noteChange(at.path)
	added := g.newType(k, at)
	g.includeInner(added, v, at)
	if k != kindRecord && slices.ContainsFunc(branches, func(b *node) bool { return b.definition.Type == added.definition.Type }) {
		added = g.wrap(added) // A union can have only one long, whatever its logical type.
	} else if i := slices.IndexFunc(branches, func(b *node) bool { return b.kind == kindInt && !b.reinterpreted }); i >= 0 && k == kindLong {
		*branches[i] = *added
		return n
	}
	// The new branch goes last, because a field's default belongs to the first.
	return &node{kind: kindUnion, definition: avro.SchemaNode{Type: "union"}, branches: append(branches, added)}
}

func (g *grower) includeInner(n *node, v bson.RawValue, at place) {
	switch v.Type {
	case bson.TypeArray:
		at.depth++
		for c := bsonjson.Open(v.Value); g.err == nil && c.Next(); {
			n.items = g.include(n.items, c.Value, at)
		}
	case bson.TypeEmbeddedDocument:
		g.includeMembers(n, v.Value, at)
	default:
	}
}

func (g *grower) includeMembers(record *node, doc bson.Raw, at place) {
	inner := func(f *field) place {
		return place{path: joinPath(at.path, f.name), recordName: record.fullName() + "." + typeName(f.definition.Name), depth: at.depth + 1}
	}
	used := map[int]bool{}
	for c := bsonjson.Open(doc); g.err == nil && c.Next(); {
		name, i := string(c.Name), record.fieldFor(c.Name)
		// A connector's field may be the match of two members, and then the one with that very name gets it.
		isTaken := i >= 0 && record.fields[i].name != name && (used[i] || doc.Lookup(record.fields[i].name).Type != 0)
		if i < 0 || isTaken {
			i = g.addField(record, name, doc, at)
		}
		if used[i] {
			g.err = fmt.Errorf("it has the field %.200q twice, and an Avro record has room for only one", joinPath(at.path, name))
		}
		used[i] = true
		grown := g.include(record.fields[i].node, c.Value, inner(&record.fields[i]))
		record.fields[i].node = grown // The fields of a recursive record may have moved during that call.
	}
	for i := range record.fields {
		if f := &record.fields[i]; !used[i] {
			f.node = g.include(f.node, bson.RawValue{}, inner(f))
		}
	}
}

// addField adds a field for a member of doc, and returns its index.
func (g *grower) addField(record *node, name string, doc bson.Raw, at place) int {
	g.noteChange(joinPath(at.path, name))
	g.fields++
	if g.fields > maxFields {
		g.err = fmt.Errorf("its field %.200q would give the topic's schema more than %d fields", joinPath(at.path, name), maxFields)
	}
	avroName := firstFree(format.AvroName(name), func(candidate string) bool {
		return record.hasFieldNamed(candidate) || (candidate != name && doc.Lookup(candidate).Type != 0)
	})
	definition := avro.SchemaField{Name: avroName, HasDefault: true}
	if strings.Contains(avroName, "_") { // Any underscore might stand for another character.
		definition.Props = map[string]any{originalNameProperty: name}
	}
	record.addField(definition, newNullable())
	return len(record.fields) - 1
}

func (g *grower) noteChange(path string) {
	if path != "" && !slices.Contains(g.changed, path) {
		g.changed = append(g.changed, path)
	}
}

func (g *grower) newType(k kind, at place) *node {
	switch k {
	case kindRecord:
		return g.newRecord(at.recordName)
	case kindArray:
		return &node{kind: kindArray, definition: avro.SchemaNode{Type: atype.Array}, items: newNullable()}
	default:
		return &node{kind: k, definition: scalars[k]}
	}
}

// newNullable returns a union of only null, to which the types of values are added as they occur.
func newNullable() *node {
	return &node{kind: kindUnion, definition: avro.SchemaNode{Type: "union"}, branches: []*node{{kind: kindNull, definition: scalars[kindNull]}}}
}

func (g *grower) newRecord(fullName string) *node {
	fullName = firstFree(fullName, func(candidate string) bool { return g.named[candidate] != nil })
	dot := strings.LastIndexByte(fullName, '.')
	record := &node{kind: kindRecord, definition: avro.SchemaNode{Type: atype.Record, Namespace: fullName[:max(dot, 0)], Name: fullName[dot+1:]}}
	g.named[fullName] = record
	return record
}

// wrap returns the record that holds one value of a scalar type.
func (g *grower) wrap(scalar *node) *node {
	name := wrapperNamespace + "." + map[kind]string{kindInt: "Int", kindLong: "Long", kindDate: "Date", kindBytes: "Bytes"}[scalar.kind]
	if g.named[name] == nil {
		wrapper := g.newRecord(name)
		wrapper.addField(avro.SchemaField{Name: "value"}, scalar)
		wrapper.isWrapper = true
	}
	return g.named[name]
}

// firstFree returns the first of NAME, NAME_2, NAME_3 and so on that is not taken.
func firstFree(name string, taken func(string) bool) string {
	candidate := name
	for n := 2; taken(candidate); n++ {
		candidate = name + "_" + strconv.Itoa(n)
	}
	return candidate
}

// fullNameOf makes each part of a dotted name valid in Avro. The result is never in wrapperNamespace.
func fullNameOf(dotted string) string {
	parts := strings.Split(dotted, ".")
	for i, part := range parts {
		parts[i] = format.AvroName(part)
	}
	parts[len(parts)-1] = typeName(parts[len(parts)-1])
	name := strings.Join(parts, ".")
	if strings.HasPrefix(name+".", wrapperNamespace+".") || strings.HasPrefix(wrapperNamespace, name+".") {
		return "_" + name
	}
	return name
}

// typeName keeps a record from being named like one of Avro's own types, which some libraries reject.
func typeName(name string) string {
	if _, reserved := kindsByName[name]; reserved {
		return name + "_"
	}
	return name
}

func joinPath(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}
