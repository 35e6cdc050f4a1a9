package avro

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// headerSize is the size of the zero byte and the schema's id.
const headerSize = 5

// rules say how closely a schema must describe a value.
type rules struct {
	// key gives different values different bytes, and equal numbers the same: an inner document must have exactly its
	// record's fields in their order, and a small int64 counts as an int32.
	key bool
	// envelope lets the schema lack a member that is null, as the schema of another release may.
	envelope bool
}

// kindOf returns the kind of one of the values that format.Shape.Parse gives. The zero value is a missing member.
func (r rules) kindOf(v bson.RawValue) kind {
	switch v.Type {
	case bson.TypeString:
		return kindString
	case bson.TypeInt32:
		return kindInt
	case bson.TypeInt64:
		if n := v.Int64(); r.key && math.MinInt32 <= n && n <= math.MaxInt32 {
			return kindInt
		}
		return kindLong
	case bson.TypeDouble:
		return kindDouble
	case bson.TypeBoolean:
		return kindBoolean
	case bson.TypeDateTime:
		return kindDate
	case bson.TypeBinary:
		return kindBytes
	case bson.TypeEmbeddedDocument:
		return kindRecord
	case bson.TypeArray:
		return kindArray
	default:
		return kindNull
	}
}

// writer encodes BSON values. Its methods report whether the type has room for the whole value.
type writer struct {
	rules
	out []byte
	// members is a stack with the members of the open records, each in the order of its fields.
	members []bson.RawValue
	// misfit is the path to the value that did not fit, from the inside out.
	misfit []string
}

// message replaces out with the framed encoding of a value.
func (w *writer) message(v version, value bson.RawValue) bool {
	w.out = binary.BigEndian.AppendUint32(append(w.out[:0], 0), uint32(v.id))
	w.misfit = w.misfit[:0]
	if v.schema == nil {
		return false
	}
	if v.schema.root.takes(kindBytes) && value.Type == bson.TypeBinary { // Confluent's framing has no length in this one case.
		w.out = append(w.out, bsonjson.BinaryData(value.Value)...)
		return true
	}
	return w.value(v.schema.root, value, 0)
}

// misfitPath returns the dotted path of the value that did not fit, or "" if that is the whole value.
func (w *writer) misfitPath() string {
	path := slices.Clone(w.misfit)
	slices.Reverse(path)
	return strings.Join(path, ".")
}

func (w *writer) value(n *node, v bson.RawValue, depth int) bool {
	k := w.kindOf(v)
	if n.kind != kindUnion {
		return (n.takes(k) || n.widens(k)) && w.as(n, v, depth)
	}
	start := len(w.out)
	for _, accepts := range [...]func(*node, kind) bool{(*node).takes, (*node).widens} {
		for i, branch := range n.branches {
			if !accepts(branch, k) {
				continue
			}
			w.out, w.misfit = binary.AppendVarint(w.out[:start], int64(i)), w.misfit[:0]
			if w.as(branch, v, depth) {
				return true
			}
		}
	}
	return false
}

// as writes a value whose kind the node takes or widens.
func (w *writer) as(n *node, v bson.RawValue, depth int) bool {
	if n.isWrapper {
		n = n.fields[0].node
	}
	switch n.kind {
	case kindBoolean:
		w.out = append(w.out, v.Value[0])
	case kindInt, kindLong:
		w.out = binary.AppendVarint(w.out, v.AsInt64())
	case kindDate:
		w.out = binary.AppendVarint(w.out, v.DateTime())
	case kindDouble:
		w.out = binary.LittleEndian.AppendUint64(w.out, math.Float64bits(v.AsFloat64()))
	case kindString:
		text := bsonjson.StringBytes(v)
		if !utf8.Valid(text) {
			text = []byte(string([]rune(string(text)))) // Each invalid byte becomes U+FFFD, as it does in JSON.
		}
		w.bytes(text)
	case kindBytes:
		w.bytes(bsonjson.BinaryData(v.Value))
	case kindEnum:
		i := slices.Index(n.definition.Symbols, v.StringValue())
		w.out = binary.AppendVarint(w.out, int64(i))
		return i >= 0
	case kindArray:
		return w.array(n, v.Value, depth)
	case kindRecord:
		return w.record(n, v.Value, depth)
	default:
	}
	return true
}

func (w *writer) bytes(data []byte) {
	w.out = append(binary.AppendVarint(w.out, int64(len(data))), data...)
}

func (w *writer) array(n *node, array []byte, depth int) bool {
	var count int64
	for c := bsonjson.Open(array); c.Next(); {
		count++
	}
	if count > 0 {
		w.out = binary.AppendVarint(w.out, count)
	}
	for c := bsonjson.Open(array); c.Next(); {
		// Each document gets every field of the record, so the encoding can be far larger than the array.
		if len(w.out) > bsonjson.MaxTextSize || !w.value(n.items, c.Value, depth+1) {
			return false
		}
	}
	w.out = append(w.out, 0)
	return true
}

func (w *writer) record(n *node, doc []byte, depth int) bool {
	if w.key && depth > 0 && !n.hasExactFields(doc) {
		return false
	}
	first := len(w.members)
	w.members = append(w.members, make([]bson.RawValue, len(n.fields))...)
	fits := w.placeMembers(n, doc, w.members[first:])
	for i := 0; fits && i < len(n.fields); i++ {
		fits = w.value(n.fields[i].node, w.members[first+i], depth+1)
		if !fits {
			w.misfit = append(w.misfit, n.fields[i].name)
		}
	}
	clear(w.members[first:])
	w.members = w.members[:first]
	return fits
}

// placeMembers puts each member of a document at the index of its field, and reports whether each has one of its own.
func (w *writer) placeMembers(n *node, doc []byte, members []bson.RawValue) bool {
	next := 0
	for c := bsonjson.Open(doc); c.Next(); {
		i := next // Most documents have their record's order.
		if i >= len(n.fields) || n.fields[i].name != string(c.Name) {
			i = n.fieldFor(c.Name)
		}
		if i < 0 && w.envelope && c.Value.Type == bson.TypeNull {
			continue
		}
		if i < 0 || members[i].Type != 0 {
			w.misfit = append(w.misfit, string(c.Name))
			return false
		}
		members[i], next = c.Value, i+1
	}
	return true
}

// hasExactFields reports whether a document has all of a record's fields in their order, and no others.
func (n *node) hasExactFields(doc []byte) bool {
	next := 0
	for c := bsonjson.Open(doc); c.Next(); next++ {
		if n.fieldFor(c.Name) != next {
			return false
		}
	}
	return next == len(n.fields)
}
