package avro

import (
	"slices"
	"strings"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"

	"github.com/tidemark-cdc/tidemark/internal/format"
)

const (
	// originalNameProperty holds the name that a field has in documents.
	originalNameProperty = "tidemark.field"
	// wrapperNamespace has the records that hold one value, for a union that cannot have the value's own type.
	wrapperNamespace = "tidemark.value"

	connectTimestamp = "org.apache.kafka.connect.data.Timestamp"
)

// anyNames accepts the names that other producers have registered, even if Avro's rules do not.
var anyNames = avro.WithLaxNames(nil)

// kind is one of Avro's types.
type kind uint8

const (
	kindNull kind = iota
	kindBoolean
	kindInt
	kindLong
	kindFloat
	kindDouble
	kindString
	kindBytes
	kindRecord
	kindArray
	kindMap
	kindEnum
	kindFixed
	kindUnion
	// kindDate is a long with the logical type timestamp-millis.
	kindDate
)

var kindsByName = map[string]kind{
	atype.Null: kindNull, atype.Boolean: kindBoolean, atype.Int: kindInt, atype.Long: kindLong, atype.Float: kindFloat,
	atype.Double: kindDouble, atype.String: kindString, atype.Bytes: kindBytes, atype.Record: kindRecord, "error": kindRecord,
	atype.Array: kindArray, atype.Map: kindMap, atype.Enum: kindEnum, atype.Fixed: kindFixed, "union": kindUnion,
}

// schema is a parsed schema. It never changes, so goroutines can share it.
type schema struct {
	parsed *avro.Schema
	root   *node
}

func newSchema(parsed *avro.Schema) *schema {
	return &schema{parsed: parsed, root: namedTypes{}.link(parsed.Root(), "")}
}

// node is a type in a schema. All uses of a named type share one node, so nodes can form cycles.
type node struct {
	kind kind
	// definition has the type's name and properties. Its inner types are outdated once the node has grown.
	definition avro.SchemaNode
	// reinterpreted says that a logical type gives the values a meaning that no BSON value has, such as a time of day.
	reinterpreted bool
	// isWrapper says that the node is a record in wrapperNamespace.
	isWrapper bool

	fields   []field
	byName   map[string]int // the index of each field, by its name in documents
	items    *node          // of an array or a map
	branches []*node
}

type field struct {
	definition avro.SchemaField
	// name is the field's name in documents. If exact is false, the schema does not give that, and it is the Avro name.
	name  string
	exact bool
	node  *node
}

// namedTypes holds a schema's records, enums and fixed types by their full names.
type namedTypes map[string]*node

// link returns the node of a type that is written inside the namespace.
func (named namedTypes) link(definition *avro.SchemaNode, namespace string) *node {
	k, isDefinition := kindsByName[definition.Type]
	if !isDefinition {
		if n := named[qualify(namespace, definition.Type)]; n != nil {
			return n
		}
		return named[strings.TrimPrefix(definition.Type, ".")]
	}
	n := &node{kind: k, definition: *definition}
	if n.isNamed() {
		named[n.fullName()] = n
		namespace = n.fullName()[:max(0, strings.LastIndexByte(n.fullName(), '.'))]
	}
	switch k {
	case kindRecord:
		for _, f := range definition.Fields {
			n.addField(f, named.link(&f.Type, namespace))
		}
		n.isWrapper = namespace == wrapperNamespace && len(n.fields) == 1
	case kindArray:
		n.items = named.link(definition.Items, namespace)
	case kindMap:
		n.items = named.link(definition.Values, namespace)
	case kindUnion:
		for i := range definition.Branches {
			n.branches = append(n.branches, named.link(&definition.Branches[i], namespace))
		}
	case kindLong, kindInt, kindBytes:
		if k == kindLong && (definition.LogicalType == atype.TimestampMillis || definition.Props["connect.name"] == connectTimestamp) {
			n.kind = kindDate
		} else {
			n.reinterpreted = definition.OkLogicalType()
		}
	default:
	}
	return n
}

func qualify(namespace, name string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return name
	}
	return namespace + "." + name
}

func (n *node) isNamed() bool {
	return n.kind == kindRecord || n.kind == kindEnum || n.kind == kindFixed
}

func (n *node) fullName() string { return qualify(n.definition.Namespace, n.definition.Name) }

func (n *node) addField(definition avro.SchemaField, of *node) {
	name, exact := definition.Props[originalNameProperty].(string)
	if !exact {
		name = definition.Name
	}
	if n.byName == nil {
		n.byName = map[string]int{}
	}
	n.byName[name] = len(n.fields)
	n.fields = append(n.fields, field{definition: definition, name: name, exact: exact, node: of})
}

// fieldFor returns the index of the field for a member of a document, or -1. A connector's schema does not say which
// name it has adjusted to get a field's name, so such a field takes every name that is adjusted to it.
func (n *node) fieldFor(name []byte) int {
	if i, ok := n.byName[string(name)]; ok {
		return i
	}
	if i, ok := n.byName[format.AvroName(string(name))]; ok && !n.fields[i].exact {
		return i
	}
	return -1
}

// takes reports whether the node is the type for values of a kind. It does not look into documents and arrays.
func (n *node) takes(k kind) bool {
	if n.isWrapper {
		return k != kindRecord && n.fields[0].node.kind == k
	}
	return n.kind == k && !n.reinterpreted
}

// widens reports whether the node has another type that holds values of a kind without changing them.
func (n *node) widens(k kind) bool {
	switch k {
	case kindInt:
		return n.takes(kindLong) || n.takes(kindDouble)
	case kindString:
		return n.kind == kindEnum
	default:
		return false
	}
}

// tree returns the node as the library describes a type. A type that is in defined appears only by its name.
func (n *node) tree(defined map[*node]bool) avro.SchemaNode {
	if defined[n] {
		return avro.SchemaNode{Type: n.fullName()}
	}
	defined[n] = n.isNamed()
	tree := n.definition
	switch n.kind {
	case kindRecord:
		tree.Fields = make([]avro.SchemaField, len(n.fields))
		for i, f := range n.fields {
			tree.Fields[i] = f.definition
			tree.Fields[i].Type = f.node.tree(defined)
		}
	case kindArray:
		tree.Items = new(n.items.tree(defined))
	case kindMap:
		tree.Values = new(n.items.tree(defined))
	case kindUnion:
		tree.Branches = nil
		for _, branch := range n.branches {
			tree.Branches = append(tree.Branches, branch.tree(defined))
		}
	default:
	}
	return tree
}

func (n *node) hasFieldNamed(avroName string) bool {
	return slices.ContainsFunc(n.fields, func(f field) bool { return f.definition.Name == avroName })
}
