package rig

import (
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Row is what a mirror table should hold for a document.
type Row struct {
	ID  string
	Doc []byte // JSON
}

// RowOf spells a document as `json: plain` is documented to, for the types that an Order has. It
// shares no code with tidemark's transcoder, so that a mistake there cannot confirm itself.
func RowOf(doc bson.Raw) (Row, error) {
	id, ok := doc.Lookup("_id").ObjectIDOK()
	if !ok {
		return Row{}, fmt.Errorf("the _id %s is no ObjectId", doc.Lookup("_id"))
	}
	text, err := appendValue(make([]byte, 0, len(doc)), bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc})
	if err != nil {
		return Row{}, fmt.Errorf("write %s as JSON: %w", id.Hex(), err)
	}
	return Row{ID: id.Hex(), Doc: text}, nil
}

func appendValue(out []byte, v bson.RawValue) ([]byte, error) {
	switch v.Type {
	case bson.TypeEmbeddedDocument:
		out, err := appendMembers(append(out, '{'), v.Value, true)
		return append(out, '}'), err
	case bson.TypeArray:
		out, err := appendMembers(append(out, '['), v.Value, false)
		return append(out, ']'), err
	case bson.TypeString:
		return appendString(out, v.StringValue()), nil
	case bson.TypeObjectID:
		return appendString(out, v.ObjectID().Hex()), nil
	case bson.TypeDateTime:
		return v.Time().UTC().AppendFormat(out, `"2006-01-02T15:04:05.000Z"`), nil
	case bson.TypeInt32, bson.TypeInt64:
		return strconv.AppendInt(out, v.AsInt64(), 10), nil
	case bson.TypeDouble:
		return strconv.AppendFloat(out, v.Double(), 'g', -1, 64), nil
	case bson.TypeBoolean:
		return strconv.AppendBool(out, v.Boolean()), nil
	default:
		return nil, fmt.Errorf("a sample order has no value of the type %s", v.Type)
	}
}

func appendMembers(out []byte, container bson.Raw, named bool) ([]byte, error) {
	members, err := container.Elements()
	if err != nil {
		return nil, err
	}
	for i, member := range members {
		if i > 0 {
			out = append(out, ',')
		}
		if named {
			out = append(appendString(out, member.Key()), ':')
		}
		out, err = appendValue(out, member.Value())
		if err != nil {
			return nil, err
		}
	}
	return out, nil
}

// appendString avoids encoding/json, whose cost for each call would slow a baseline of the benchmark.
func appendString(out []byte, text string) []byte {
	out = append(out, '"')
	for i := range len(text) {
		if c := text[i]; c < ' ' || c == '"' || c == '\\' {
			out = fmt.Appendf(out, `\u%04x`, c)
		} else {
			out = append(out, c)
		}
	}
	return append(out, '"')
}
