package avro

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/format"
)

// tidemarkSchema describes the values of the tidemark format. Documents are strings of Extended JSON, which keeps
// their types and needs no new version when they change.
const tidemarkSchema = `{"type":"record","name":"Change","namespace":"tidemark","fields":[` +
	`{"name":"id","type":"string"},{"name":"op","type":"string"},{"name":"database","type":"string"},{"name":"collection","type":"string"},` +
	`{"name":"to","type":["null",{"type":"record","name":"Namespace","fields":[` +
	`{"name":"database","type":"string"},{"name":"collection","type":"string"}]}],"default":null},` +
	`{"name":"key","type":["null","string"],"default":null},` +
	`{"name":"document","type":["null","string"],"default":null},` +
	`{"name":"before","type":["null","string"],"default":null},` +
	`{"name":"updated","type":["null","string"],"default":null},` +
	`{"name":"removed","type":["null",{"type":"array","items":"string"}],"default":null},` +
	`{"name":"truncated","type":["null",{"type":"array","items":{"type":"record","name":"Truncation","fields":[` +
	`{"name":"path","type":"string"},{"name":"size","type":"int"}]}}],"default":null},` +
	`{"name":"disambiguated","type":["null","string"],"default":null},` +
	`{"name":"cluster_time","type":"string"},{"name":"time","type":"string"},` +
	`{"name":"transaction","type":["null","string"],"default":null}]}`

// isTidemarkEnvelope goes by the fields, because a subject's own schema may have another name.
func (s *schema) isTidemarkEnvelope() bool {
	return s.root.hasFieldNamed("cluster_time") && s.root.hasFieldNamed("op") && !s.root.hasFieldNamed("_id")
}

// fixedSchema returns the schema of a shape other than format.ShapeValue.
func fixedSchema(shape format.Shape, value bson.RawValue, topic string) (*schema, error) {
	text := `"string"`
	switch shape {
	case format.ShapeTidemark:
		text = tidemarkSchema
	case format.ShapeDebeziumKey:
		key := connectSchema{Type: "struct", Name: topic + ".Key"}
		for c := bsonjson.Open(value.Value); c.Next(); {
			key.Fields = append(key.Fields, connectSchema{Type: "string", Field: string(c.Name)})
		}
		text = string(key.avro())
	case format.ShapeDebeziumEnvelope:
		var envelope connectSchema
		if err := json.Unmarshal([]byte(format.DebeziumEnvelopeSchema(topic)), &envelope); err != nil {
			return nil, err
		}
		text = string(envelope.avro())
	default:
	}
	parsed, err := avro.Parse(text)
	if err != nil {
		return nil, err
	}
	return newSchema(parsed), nil
}

// connectSchema is a Kafka Connect schema as JsonConverter writes it, with as much as Debezium's envelope uses.
type connectSchema struct {
	Type, Name, Field, Default string
	Optional                   bool
	Version                    int
	Parameters                 map[string]string
	Fields                     []connectSchema
	Items                      *connectSchema
}

// convertedType has its members in the order of Confluent's converter, since some registries compare schemas as text.
type convertedType struct {
	Type        string            `json:"type"`
	Name        string            `json:"name,omitempty"`
	Namespace   string            `json:"namespace,omitempty"`
	Fields      []convertedField  `json:"fields,omitempty"`
	Items       json.RawMessage   `json:"items,omitempty"`
	Version     int               `json:"connect.version,omitempty"`
	Parameters  map[string]string `json:"connect.parameters,omitempty"`
	Default     string            `json:"connect.default,omitempty"`
	ConnectName string            `json:"connect.name,omitempty"`
}

type convertedField struct {
	Name    string          `json:"name"`
	Type    json.RawMessage `json:"type"`
	Default json.RawMessage `json:"default,omitempty"`
	// Original is originalNameProperty.
	Original string `json:"tidemark.field,omitempty"`
}

var avroTypes = map[string]string{"struct": atype.Record, "array": atype.Array, "string": atype.String, "int32": atype.Int, "int64": atype.Long}

// avro returns the schema that Confluent's AvroConverter makes of s.
func (s *connectSchema) avro() json.RawMessage {
	t := convertedType{Type: avroTypes[s.Type], Version: s.Version, Parameters: s.Parameters, Default: s.Default, ConnectName: s.Name}
	if t.Type == atype.Record {
		t.ConnectName = fullNameOf(s.Name)
		dot := strings.LastIndexByte(t.ConnectName, '.')
		t.Namespace, t.Name = t.ConnectName[:dot], t.ConnectName[dot+1:]
	}
	for _, f := range s.Fields {
		converted := convertedField{Name: format.AvroName(f.Field), Type: f.avro()}
		if converted.Name != f.Field {
			converted.Original = f.Field
		}
		if f.Default != "" {
			converted.Default, _ = json.Marshal(f.Default) // A string cannot fail.
		} else if f.Optional {
			converted.Default = json.RawMessage("null")
		}
		t.Fields = append(t.Fields, converted)
	}
	if s.Items != nil {
		t.Items = s.Items.avro()
	}
	text, _ := json.Marshal(t) // It holds only strings, numbers and valid JSON.
	if s.Name == "" && s.Items == nil {
		text = fmt.Appendf(nil, "%q", t.Type)
	}
	switch {
	case !s.Optional:
		return text
	case s.Default != "": // A union's default belongs to its first branch.
		return fmt.Appendf(nil, `[%s,"null"]`, text)
	}
	return fmt.Appendf(nil, `["null",%s]`, text)
}
