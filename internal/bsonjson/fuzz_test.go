package bsonjson

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"
)

// checkAgainstReference reports whether v is well formed.
func checkAgainstReference(t rapid.TB, v bson.RawValue) bool {
	for _, mode := range modes {
		got, _, err := AppendValue(nil, v, mode)
		if err != nil {
			return false
		}
		if !json.Valid(got) || !utf8.Valid(got) || holdsEscapeThatJSONBRefuses(got) {
			t.Fatalf("mode %d: jsonb would refuse %q", mode, got)
		}
		want, err := reference(v, mode)
		if !errors.Is(err, errNoReference) && !slices.Equal(meaning(string(got), mode), meaning(want, mode)) {
			t.Fatalf("mode %d:\n got %s\nwant %s", mode, got, want)
		}
	}
	return true
}

func holdsEscapeThatJSONBRefuses(text []byte) bool {
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' {
			if i++; text[i] == 'u' && (string(text[i+1:i+5]) == "0000" || text[i+1]|0x20 == 'd') {
				return true
			}
		}
	}
	return false
}

func TestGeneratedValuesMeanWhatTheReferenceSays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		if !checkAgainstReference(t, raw(drawValue(t, 3))) {
			t.Fatal("a well-formed value was refused")
		}
	})
}

func FuzzAppendValue(f *testing.F) {
	for _, tt := range spellings {
		for _, v := range []bson.RawValue{raw(tt.value), raw(doc("a", tt.value, "b", bson.A{tt.value}))} {
			f.Add(byte(v.Type), v.Value)
		}
	}
	f.Fuzz(func(t *testing.T, kind byte, b []byte) {
		checkAgainstReference(t, bson.RawValue{Type: bson.Type(kind), Value: b})
	})
}

func FuzzAppendKey(f *testing.F) {
	for _, tt := range keys {
		v := raw(tt.id)
		f.Add(byte(v.Type), v.Value, byte(bson.TypeDouble), raw(1.0).Value)
	}
	f.Fuzz(func(t *testing.T, kindA byte, bytesA []byte, kindB byte, bytesB []byte) {
		a, b := wire(bson.Type(kindA), string(bytesA)), wire(bson.Type(kindB), string(bytesB))
		if _, err := AppendKey(nil, a); err != nil {
			return
		}
		checkKeys(t, a, raw(respell(a)))
		checkKeys(t, a, raw(string(must(AppendKey(nil, a)))))
		if _, err := AppendKey(nil, b); err == nil {
			checkKeys(t, a, b)
		}
	})
}
