package where

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// ranks holds MongoDB's sort order of types. Values whose types have the same rank are compared by value.
var ranks = [256]int8{
	bson.TypeMinKey: -1, bson.TypeUndefined: 0, bson.TypeNull: 1,
	bson.TypeInt32: 2, bson.TypeInt64: 2, bson.TypeDouble: 2, bson.TypeDecimal128: 2,
	bson.TypeString: 3, bson.TypeSymbol: 3, bson.TypeEmbeddedDocument: 4, bson.TypeArray: 5, bson.TypeBinary: 6,
	bson.TypeObjectID: 7, bson.TypeBoolean: 8, bson.TypeDateTime: 9, bson.TypeTimestamp: 10, bson.TypeRegex: 11,
	bson.TypeDBPointer: 12, bson.TypeJavaScript: 13, bson.TypeCodeWithScope: 14, bson.TypeMaxKey: 15,
}

// compare returns -1, 0 or 1 by MongoDB's order of all values.
func compare(a, b bson.RawValue) int {
	if order := cmp.Compare(ranks[a.Type], ranks[b.Type]); order != 0 {
		return order
	}
	switch a.Type {
	case bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeDecimal128:
		return compareNumbers(a, b)
	case bson.TypeString, bson.TypeSymbol, bson.TypeJavaScript:
		return bytes.Compare(bsonjson.StringBytes(a), bsonjson.StringBytes(b))
	case bson.TypeEmbeddedDocument, bson.TypeArray:
		return compareElements(a.Value, b.Value)
	case bson.TypeBinary, bson.TypeDBPointer:
		return cmp.Or(cmp.Compare(len(a.Value), len(b.Value)), bytes.Compare(a.Value, b.Value))
	case bson.TypeDateTime:
		return cmp.Compare(a.DateTime(), b.DateTime())
	case bson.TypeTimestamp:
		return cmp.Compare(binary.LittleEndian.Uint64(a.Value), binary.LittleEndian.Uint64(b.Value))
	case bson.TypeCodeWithScope:
		codeA, scopeA := a.CodeWithScope()
		codeB, scopeB := b.CodeWithScope()
		return cmp.Or(cmp.Compare(codeA, codeB), compareElements(scopeA, scopeB))
	}
	return bytes.Compare(a.Value, b.Value)
}

// compareElements compares documents or arrays element by element: first the type, then the name, then the value.
func compareElements(a, b []byte) int {
	x, y := bsonjson.Open(a), bsonjson.Open(b)
	for x.Next() {
		if !y.Next() {
			return 1
		}
		order := cmp.Or(cmp.Compare(ranks[x.Value.Type], ranks[y.Value.Type]), bytes.Compare(x.Name, y.Name))
		if order == 0 {
			order = compare(x.Value, y.Value)
		}
		if order != 0 {
			return order
		}
	}
	if y.Next() {
		return -1
	}
	return 0
}

func compareNumbers(a, b bson.RawValue) int {
	if isInteger(a) && isInteger(b) {
		return cmp.Compare(a.AsInt64(), b.AsInt64())
	}
	if x, ok := exactDouble(a); ok {
		if y, ok := exactDouble(b); ok {
			return cmp.Compare(x, y) // cmp.Compare also sorts NaN first, as MongoDB does
		}
	}
	var bufA, bufB [bsonjson.Exact + len(".e-308")]byte
	x, _ := bsonjson.NumberOf(bufA[:], a, bsonjson.Exact)
	y, _ := bsonjson.NumberOf(bufB[:], b, bsonjson.Exact)
	return x.Compare(y)
}

func isInteger(v bson.RawValue) bool { return v.Type == bson.TypeInt32 || v.Type == bson.TypeInt64 }

func exactDouble(v bson.RawValue) (float64, bool) {
	if isInteger(v) {
		n := v.AsInt64()
		return float64(n), -1<<53 <= n && n <= 1<<53
	}
	return v.DoubleOK()
}

func isNaN(v bson.RawValue) bool {
	return v.Type == bson.TypeDouble && math.IsNaN(v.Double()) || v.Type == bson.TypeDecimal128 && v.Decimal128().IsNaN()
}
