package bsonjson

import (
	"bytes"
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
	depth              int
	replaced           int
	keepNUL            bool
	escapeWrapperNames bool         // whether to escape the $ of a field that is named like an Extended JSON wrapper
	jsonb              bool         // whether to sort fields into jsonb's order
	key                keyTruncator // used in keyMode only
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
		dst = e.binary(dst, b[lengthSize], b[lengthSize+1:])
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
		nameSize := bytes.IndexByte(rest[1:], 0)
		if nameSize < 0 {
			return nil, errFieldName
		}
		if opener == '{' {
			dst = e.fieldName(dst, rest[1:1+nameSize])
		}
		rest = rest[nameSize+2:]

		size := valueSize(t, rest)
		if size < 0 {
			return nil, malformed(t)
		}
		var err error
		dst, err = e.value(dst, t, rest[:size])
		if err != nil {
			return nil, err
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
