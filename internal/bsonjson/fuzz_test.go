package bsonjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"
)

// checkAgainstReference reports whether v is well formed.
func checkAgainstReference(t rapid.TB, v bson.RawValue) bool {
	for _, mode := range modes {
		got, replaced, err := AppendValue(nil, v, mode)
		ordered, alsoReplaced, orderedErr := AppendJSONB(nil, v, mode, UnknownOrder, &Overflow{})
		if (err == nil) != (orderedErr == nil) || replaced != alsoReplaced || len(got) != len(ordered) {
			t.Fatalf("mode %d: sorted it is %q (%v), and unsorted %q (%v)", mode, ordered, orderedErr, got, err)
		}
		if err != nil {
			return false
		}
		if !reflect.DeepEqual(asJSONB(got), asJSONB(ordered)) {
			t.Fatalf("mode %d: these make different jsonb:\n%s\n%s", mode, got, ordered)
		}
		if !json.Valid(got) || !utf8.Valid(got) || hasEscapeThatJSONBRejects(got) {
			t.Fatalf("mode %d: jsonb would reject %q", mode, got)
		}
		want, err := reference(v, mode)
		if !errors.Is(err, errNoReference) && !slices.Equal(normalizedTokens(string(got), mode), normalizedTokens(want, mode)) {
			t.Fatalf("mode %d:\n got %s\nwant %s", mode, got, want)
		}
	}
	return true
}

// asJSONB reads JSON as Postgres does: fields have no order, and the last of a name counts.
func asJSONB(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return string(text)
	}
	return value
}

func TestFieldsComeInTheOrderOfJSONB(t *testing.T) {
	wide, wideText := bson.D{}, ""
	for i := range maxSortedFields + 1 {
		name := strconv.Itoa(99 - i)
		wide, wideText = append(wide, bson.E{Key: name, Value: true}), wideText+`,"`+name+`":true`
	}
	for want, d := range map[string]bson.D{
		`{"":0,"b":[{"y":2,"xx":1}],"c":3,"aa":4}`:    doc("aa", 4, "c", 3, "b", bson.A{doc("xx", 1, "y", 2)}, "", 0),
		`{"a":2,"a":1,"b":0}`:                         doc("b", 0, "a", 2, "a", 1),
		"{\"\uFFFD\":1,\"\uFFFD\":{\"a\":0,\"b\":0}}": doc("\xff", 1, "\xfe", doc("b", 0, "a", 0)),
		"{" + wideText[1:] + "}":                      wide,
	} {
		if got, _, err := AppendJSONB(nil, raw(d), Plain, UnknownOrder, &Overflow{}); err != nil || string(got) != want {
			t.Errorf("got %s (%v), want %s", got, err, want)
		}
	}
}

func hasEscapeThatJSONBRejects(text []byte) bool {
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' {
			i++
			if text[i] == 'u' && (string(text[i+1:i+5]) == "0000" || text[i+1]|0x20 == 'd') {
				return true
			}
		}
	}
	return false
}

func TestGeneratedValuesMatchTheReference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		if !checkAgainstReference(t, raw(drawValue(t, 3))) {
			t.Fatal("a well-formed value was rejected")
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
		a, b := rawBytes(bson.Type(kindA), string(bytesA)), rawBytes(bson.Type(kindB), string(bytesB))
		if _, err := AppendKey(nil, a); err != nil {
			return
		}
		checkKeys(t, a, raw(convertType(a)))
		checkKeys(t, a, raw(string(must(AppendKey(nil, a)))))
		if _, err := AppendKey(nil, b); err == nil {
			checkKeys(t, a, b)
		}
	})
}
