package bsonjson

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"testing"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"
)

// identity is a slow model of MongoDB's equality under the simple collation:
// it is the same for two values exactly when they are equal.
func identity(v bson.RawValue) string {
	switch v.Type {
	case bson.TypeInt32, bson.TypeInt64:
		return big.NewRat(v.AsInt64(), 1).String()
	case bson.TypeDouble:
		if r := new(big.Rat).SetFloat64(v.Double()); r != nil {
			return r.String()
		}
		return fmt.Sprint(v.Double())
	case bson.TypeDecimal128:
		return decimalIdentity(v.Decimal128())
	case bson.TypeString, bson.TypeSymbol:
		return fmt.Sprintf("text %x", v.Value)
	case bson.TypeEmbeddedDocument, bson.TypeArray, bson.TypeCodeWithScope:
		code, _, _ := v.CodeWithScopeOK()
		id := fmt.Sprintf("%d %x (", v.Type, code)
		for _, child := range children(v) {
			if v.Type != bson.TypeArray {
				id += fmt.Sprintf("%x=", child.Key())
			}
			id += identity(child.Value()) + ","
		}
		return id + ")"
	}
	return fmt.Sprintf("%d %x", v.Type, v.Value)
}

func decimalIdentity(d bson.Decimal128) string {
	coefficient, exponent, err := d.BigInt()
	switch {
	case d.IsNaN():
		return "NaN"
	case err != nil:
		return fmt.Sprint(math.Inf(d.IsInf()))
	case len(new(big.Int).Abs(coefficient).String()) > 34:
		return "0/1"
	}
	r, _ := new(big.Rat).SetString(fmt.Sprintf("%se%d", coefficient, exponent))
	return r.String()
}

// convertType moves numbers and strings to another type. The result is equal to v
// or, where that rounds, very near it.
func convertType(v bson.RawValue) any {
	switch v.Type {
	case bson.TypeInt32:
		return dec(fmt.Sprintf("%d.00", v.Int32()))
	case bson.TypeInt64:
		return float64(v.Int64())
	case bson.TypeDouble:
		if d, err := bson.ParseDecimal128(fmt.Sprintf("%.34g", v.Double())); err == nil {
			return d
		}
	case bson.TypeDecimal128:
		var f float64
		if _, err := fmt.Sscan(v.Decimal128().String(), &f); err == nil {
			return f
		}
	case bson.TypeString:
		return bson.Symbol(v.StringValue())
	case bson.TypeEmbeddedDocument:
		d := bson.D{}
		for _, child := range children(v) {
			d = append(d, bson.E{Key: child.Key(), Value: raw(convertType(child.Value()))})
		}
		return d
	}
	return v
}

func checkKeys(t rapid.TB, a, b bson.RawValue) {
	keyA, keyB := must(AppendKey(nil, a)), must(AppendKey(nil, b))
	if len(keyA) > 1024 || !utf8.Valid(keyA) || bytes.IndexByte(keyA, 0) >= 0 {
		t.Fatalf("Postgres would reject the key %q", keyA)
	}
	if bytes.Equal(keyA, keyB) != (identity(a) == identity(b)) {
		t.Fatalf("%s has the key %s, but\n%s has the key %s", identity(a), keyA, identity(b), keyB)
	}
}

func TestKeysAreEqualExactlyWhenIDsAre(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		id := raw(drawValue(t, 2))
		checkKeys(t, id, raw(drawValue(t, 2)))
		checkKeys(t, id, raw(convertType(id)))
		checkKeys(t, id, raw(string(must(AppendKey(nil, id)))))
	})
}
