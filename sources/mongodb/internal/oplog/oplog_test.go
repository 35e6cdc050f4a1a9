package oplog

import (
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func FuzzToken(f *testing.F) {
	f.Add("8200000064000000012B04")
	withTypeBits, err := bson.Marshal(bson.D{{Key: "_data", Value: "8200000064000000012B04"}, {Key: "_typeBits", Value: []byte{0x40}}})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(FormatToken(withTypeBits))
	f.Fuzz(func(t *testing.T, text string) {
		raw, err := ParseToken(text)
		if err != nil {
			return
		}
		if again, err := ParseToken(FormatToken(raw)); err != nil || !slices.Equal(again, raw) {
			t.Fatalf("%q is %v, and comes back as %v (%v)", text, []byte(raw), []byte(again), err)
		}
	})
}
