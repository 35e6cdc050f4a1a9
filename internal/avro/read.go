package avro

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

var (
	errMalformed = errors.New("its Avro does not match the schema that it names")
	errTooLarge  = errors.New("its Avro is too large or too deeply nested")
)

// reader decodes Avro to BSON. The elements of its arrays have no names.
type reader struct {
	in, out []byte
	err     error
	// omitNulls leaves a record's null fields out. A sparse document would otherwise get every field's name.
	omitNulls bool
}

// message decodes what follows the header. The result is valid until the next call.
func (r *reader) message(s *schema, body []byte) (bson.RawValue, error) {
	r.in, r.out, r.err = body, reuse(r.out), nil
	t := bson.TypeBinary
	if s.root.kind == kindBytes { // Confluent's framing has no length in this one case.
		r.out = bsoncore.AppendBinary(r.out, 0, r.take(int64(len(body))))
	} else {
		t = r.value(s.root, 0)
	}
	if len(r.in) > 0 {
		r.fail(errMalformed)
	}
	r.in = nil
	return bson.RawValue{Type: t, Value: r.out}, r.err
}

func (r *reader) fail(err error) { r.err = cmp.Or(r.err, err) }

// value appends a value to out, and returns its type.
func (r *reader) value(n *node, depth int) bson.Type {
	if depth > 2*bsonjson.MaxDepth || len(r.out) > 2*bsonjson.MaxTextSize {
		r.fail(errTooLarge)
	}
	if r.err != nil {
		return bson.TypeNull
	}
	switch n.kind {
	case kindUnion:
		if i, ok := r.index(len(n.branches)); ok {
			return r.value(n.branches[i], depth+1)
		}
		return bson.TypeNull
	case kindString:
		r.appendString(r.take(r.long()))
		return bson.TypeString
	case kindEnum:
		if i, ok := r.index(len(n.definition.Symbols)); ok {
			r.appendString([]byte(n.definition.Symbols[i]))
		}
		return bson.TypeString
	case kindBoolean:
		r.out = bsoncore.AppendBoolean(r.out, r.fixed(1)[0] != 0)
		return bson.TypeBoolean
	case kindInt, kindLong:
		r.out = bsoncore.AppendInt64(r.out, r.long())
		return bson.TypeInt64
	case kindDate:
		r.out = bsoncore.AppendDateTime(r.out, r.long())
		return bson.TypeDateTime
	case kindFloat:
		r.out = bsoncore.AppendDouble(r.out, float64(math.Float32frombits(binary.LittleEndian.Uint32(r.fixed(4)))))
		return bson.TypeDouble
	case kindDouble:
		r.out = append(r.out, r.fixed(8)...)
		return bson.TypeDouble
	case kindBytes:
		r.out = bsoncore.AppendBinary(r.out, 0, r.take(r.long()))
		return bson.TypeBinary
	case kindFixed:
		r.out = bsoncore.AppendBinary(r.out, 0, r.take(int64(n.definition.Size)))
		return bson.TypeBinary
	case kindRecord:
		return r.record(n, depth)
	case kindArray:
		r.blocks(n, depth)
		return bson.TypeArray
	case kindMap:
		r.blocks(n, depth)
		return bson.TypeEmbeddedDocument
	default:
		return bson.TypeNull
	}
}

func (r *reader) record(n *node, depth int) bson.Type {
	if n.isWrapper {
		return r.value(n.fields[0].node, depth+1)
	}
	start := r.openDocument()
	for i := range n.fields {
		end := len(r.out)
		if r.element([]byte(n.fields[i].name), n.fields[i].node, depth) == bson.TypeNull && r.omitNulls {
			r.out = r.out[:end]
		}
	}
	r.closeDocument(start)
	return bson.TypeEmbeddedDocument
}

// blocks appends the items of an array or a map. Each makes out longer, so a false count cannot keep it busy for ever.
func (r *reader) blocks(n *node, depth int) {
	start := r.openDocument()
	for count := r.long(); count != 0 && r.err == nil; count = r.long() {
		if count < 0 { // The block's size in bytes follows.
			count = -count
			r.long()
		}
		for ; count > 0 && r.err == nil; count-- {
			var name []byte
			if n.kind == kindMap {
				name = r.take(r.long())
			}
			r.element(name, n.items, depth)
		}
	}
	r.closeDocument(start)
}

func (r *reader) element(name []byte, n *node, depth int) bson.Type {
	if bytes.IndexByte(name, 0) >= 0 {
		r.fail(errors.New("its Avro has a name with a NUL, which no document can have"))
	}
	start := len(r.out)
	r.out = append(append(append(r.out, 0), name...), 0)
	t := r.value(n, depth+1)
	r.out[start] = byte(t)
	return t
}

func (r *reader) openDocument() (start int32) {
	start, r.out = bsoncore.AppendDocumentStart(r.out)
	return start
}

func (r *reader) closeDocument(start int32) {
	r.out = bsoncore.UpdateLength(append(r.out, 0), start, int32(len(r.out))+1-start)
}

func (r *reader) appendString(text []byte) {
	r.out = append(append(bsoncore.AppendInt32(r.out, int32(len(text)+1)), text...), 0)
}

func (r *reader) long() int64 {
	n, size := binary.Varint(r.in)
	if size <= 0 {
		r.fail(errMalformed)
		return 0
	}
	r.in = r.in[size:]
	return n
}

// index reads the number of a branch or a symbol.
func (r *reader) index(count int) (_ int, ok bool) {
	i := r.long()
	if i < 0 || i >= int64(count) {
		r.fail(errMalformed)
	}
	return int(i), r.err == nil
}

func (r *reader) take(size int64) []byte {
	if size < 0 || size > int64(len(r.in)) {
		r.fail(errMalformed)
		return nil
	}
	data := r.in[:size]
	r.in = r.in[size:]
	return data
}

// fixed is like take, but returns that many bytes even after an error.
func (r *reader) fixed(size int64) []byte {
	if data := r.take(size); data != nil {
		return data
	}
	return make([]byte, size)
}

// reuse empties a buffer, or drops it if one huge record has made it large.
func reuse(buffer []byte) []byte {
	if cap(buffer) > 1<<20 {
		return nil
	}
	return buffer[:0]
}
