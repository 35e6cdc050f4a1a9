package bsonjson

import (
	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"
)

// NearIDs generates a value and two others that are easily mistaken for it. It is exported for server_test.go, which
// must be in another package because package integration imports this one.
var NearIDs = rapid.Custom(func(t *rapid.T) []bson.RawValue {
	id := raw(drawValue(t, 2))
	return []bson.RawValue{id, raw(convertType(id)), raw(string(must(AppendKey(nil, id))))}
})

// AppendValue is AppendDocument for a value of any type.
func AppendValue(dst []byte, v bson.RawValue, mode Mode) (out []byte, replaced int, err error) {
	return appendWith(&encoder{mode: mode}, dst, v)
}
