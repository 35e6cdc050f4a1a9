package config

import (
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// onInvalid takes the word null with or without quotes.
func (f field) onInvalid() (choice mapping.OnInvalid) {
	if isNull(f.node) && f.node.Value != "" {
		return mapping.OnInvalidNull
	}
	oneOf(&choice, mapper.OnInvalids...)(f)
	return choice
}

// columnDefault reads the default of a column. A null gives no default.
func (f field) columnDefault(t mapping.Type) bson.RawValue {
	literal := f.defaultLiteral(t)
	if literal == nil {
		return bson.RawValue{}
	}
	kind, data, err := bson.MarshalValue(literal)
	if err != nil {
		f.fail("cannot be encoded as BSON", "a value that a document can hold")
		return bson.RawValue{}
	}
	return bson.RawValue{Type: kind, Value: data}
}

// defaultLiteral returns nil, or a value that bson.MarshalValue accepts.
//
// In a jsonb or an id column, 7 and "7" differ, so the default has the type that YAML gives it. Every other type reads
// strings, and gets the text as it is written: 1.10 keeps its zero, and 2026-01-02 is not moved to another time zone.
func (f field) defaultLiteral(t mapping.Type) any {
	switch t {
	case mapping.TypeJSONB, mapping.TypeJSONB + "[]", mapping.TypeID, mapping.TypeID + "[]":
		return f.literal()
	}
	switch {
	case f.node.Kind == yaml.SequenceNode:
		array := bson.A{}
		for _, item := range f.list("", 0) {
			array = append(array, item.defaultLiteral(t))
		}
		return array
	case f.node.Kind == yaml.MappingNode, isNull(f.node):
		return f.literal()
	case f.node.ShortTag() == "!!bool" && (t == mapping.TypeBoolean || t == mapping.TypeBoolean+"[]"):
		return f.literal() // YAML also spells it True and TRUE.
	}
	text, _ := f.expanded()
	return text
}
