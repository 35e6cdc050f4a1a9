package bsonjson

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// encoder converts one value. Its methods pass the output along instead of keeping it in a field, so that it stays in
// registers.
type encoder struct {
	mode               Mode
	legacyUUID         UUIDOrder // used in Plain only
	depth              int
	replaced           int
	keepNUL            bool
	escapeWrapperNames bool         // whether to escape the $ of a field that is named like an Extended JSON wrapper
	jsonb              bool         // whether to sort fields into jsonb's order
	key                keyTruncator // used in keyMode only
	// overflow applies to the output after start.
	overflow Overflow
	start    int
}

// value appends the value b of type t. The caller has checked it with valueSize.
func (e *encoder) value(dst []byte, t bson.Type, b []byte) ([]byte, error) {
	switch t {
	case bson.TypeEmbeddedDocument:
		if e.jsonb {
			return e.sortedDocument(dst, b)
		}
		return e.elements(dst, b, '{', '}')
	case bson.TypeArray:
		return e.elements(dst, b, '[', ']')
	case bson.TypeCodeWithScope:
		return e.codeWithScope(dst, b)
	case bson.TypeString:
		dst = e.quote(dst, contents(b))
	case bson.TypeInt32:
		dst = e.integer(dst, `{"$numberInt":"`, int64(int32(binary.LittleEndian.Uint32(b))))
	case bson.TypeInt64:
		dst = e.integer(dst, `{"$numberLong":"`, int64(binary.LittleEndian.Uint64(b)))
	case bson.TypeDouble:
		dst = e.double(dst, math.Float64frombits(binary.LittleEndian.Uint64(b)))
	case bson.TypeDecimal128:
		dst = e.decimal(dst, b)
	case bson.TypeBoolean:
		dst = strconv.AppendBool(dst, b[0] == 1)
	case bson.TypeNull:
		dst = append(dst, "null"...)
	case bson.TypeObjectID:
		dst = e.objectID(dst, b)
	case bson.TypeDateTime:
		dst = e.date(dst, int64(binary.LittleEndian.Uint64(b)))
	case bson.TypeBinary:
		dst = e.binary(dst, b)
	case bson.TypeTimestamp:
		dst = appendTimestamp(dst, b)
	case bson.TypeRegex:
		dst = e.regex(dst, b)
	case bson.TypeDBPointer:
		dst = e.dbPointer(dst, b)
	case bson.TypeSymbol:
		dst = e.symbol(dst, contents(b))
	case bson.TypeJavaScript:
		dst = append(e.quote(append(dst, `{"$code":`...), contents(b)), '}')
	case bson.TypeUndefined:
		dst = append(dst, `{"$undefined":true}`...)
	case bson.TypeMinKey:
		dst = append(dst, `{"$minKey":1}`...)
	case bson.TypeMaxKey:
		dst = append(dst, `{"$maxKey":1}`...)
	}
	return dst, nil
}

// elements appends a document or an array, which have the same layout in BSON.
func (e *encoder) elements(dst, doc []byte, opener, closer byte) ([]byte, error) {
	e.depth++
	if e.depth > MaxDepth {
		return nil, errTooDeep
	}
	dst = append(dst, opener)
	for rest := contents(doc); len(rest) > 0; {
		t := bson.Type(rest[0])
		name, isPlain := plainName(rest[1:])
		if !isPlain {
			nameSize := bytes.IndexByte(rest[1:], 0)
			if nameSize < 0 {
				return nil, errFieldName
			}
			name = rest[1 : 1+nameSize]
		}
		switch {
		case opener != '{':
		case isPlain:
			dst = append(append(append(dst, '"'), name...), '"', ':')
		default:
			dst = e.fieldName(dst, name)
		}
		rest = rest[len(name)+2:]

		size := valueSize(t, rest)
		if size < 0 {
			return nil, malformed(t)
		}
		var err error
		dst, err = e.value(dst, t, rest[:size])
		dst = e.overflow.Trim(dst, e.start)
		if err != nil || e.overflow.Exceeded() {
			return dst, cmp.Or(err, errOverflow)
		}
		rest = rest[size:]
		if len(rest) > 0 {
			dst = append(dst, ',')
		}
		if e.mode == keyMode {
			dst = e.key.spill(dst)
		}
	}
	e.depth--
	return append(dst, closer), nil
}

// plainName returns the field name at the start of b if no mode escapes any of it, which is true of nearly all names.
// One pass both finds its end and checks it.
func plainName(b []byte) (name []byte, isPlain bool) {
	for i, c := range b {
		if !verbatim[c] {
			return b[:i], c == 0 && b[0] != '$'
		}
	}
	return nil, false
}

func (e *encoder) fieldName(dst, name []byte) []byte {
	dst = append(dst, '"')
	if len(name) > 0 && name[0] == '$' && (e.mode == keyMode || (e.escapeWrapperNames && isWrapperName(name))) {
		// An unescaped $ is reserved for wrappers, so that a subdocument {"$oid": …} differs from an ObjectId.
		dst, name = append(dst, `\u0024`...), name[1:]
	}
	return append(e.escape(dst, name), '"', ':')
}

func (e *encoder) integer(dst []byte, wrapper string, n int64) []byte {
	if e.mode == Canonical {
		return append(strconv.AppendInt(append(dst, wrapper...), n, 10), `"}`...)
	}
	return strconv.AppendInt(dst, n, 10)
}

func (e *encoder) objectID(dst, id []byte) []byte {
	if e.mode == Plain {
		return append(hex.AppendEncode(append(dst, '"'), id), '"')
	}
	return appendExtendedObjectID(dst, id)
}

func appendExtendedObjectID(dst, id []byte) []byte {
	return append(hex.AppendEncode(append(dst, `{"$oid":"`...), id), `"}`...)
}

// maxSortedFields is the most fields that sortedDocument sorts, because its insertion sort takes quadratic time.
const maxSortedFields = 32

// member holds the offsets of a field's type byte, its value and its end in a document.
type member struct{ start, value, end int32 }

func (m member) name(doc []byte) []byte { return doc[m.start+1 : m.value-1] }

// before implements jsonb's order of names: by length, and then by bytes.
func (m member) before(other member, doc []byte) bool {
	if own, others := m.value-m.start, other.value-other.start; own != others {
		return own < others
	}
	return string(m.name(doc)) < string(other.name(doc))
}

// sortedDocument appends a document with its fields in jsonb's order. The sort is stable, because jsonb keeps the last
// of several fields with one name. A document is written unsorted, by elements, if it is wide or malformed, or if a
// name is not plain ASCII, because replacing invalid bytes can make two such names equal.
func (e *encoder) sortedDocument(dst, doc []byte) ([]byte, error) {
	var members [maxSortedFields]member
	n, body := 0, contents(doc)
	for at := 0; at < len(body); n++ {
		end := at + 1
		for end < len(body) && verbatim[body[end]] {
			end++
		}
		size := -1
		if end < len(body) && body[end] == 0 && n < maxSortedFields {
			size = valueSize(bson.Type(body[at]), body[end+1:])
		}
		if size < 0 {
			return e.elements(dst, doc, '{', '}')
		}
		next, i := member{int32(at), int32(end + 1), int32(end + 1 + size)}, n
		for ; i > 0 && next.before(members[i-1], body); i-- {
			members[i] = members[i-1]
		}
		members[i], at = next, int(next.end)
	}
	e.depth++
	if e.depth > MaxDepth {
		return nil, errTooDeep
	}
	dst = append(dst, '{')
	for i, m := range members[:n] {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(append(append(dst, '"'), m.name(body)...), '"', ':')
		var err error
		dst, err = e.value(dst, bson.Type(body[m.start]), body[m.value:m.end])
		dst = e.overflow.Trim(dst, e.start)
		if err != nil || e.overflow.Exceeded() {
			return dst, cmp.Or(err, errOverflow)
		}
	}
	e.depth--
	return append(dst, '}'), nil
}
