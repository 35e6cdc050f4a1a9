package foldstate

import (
	"cmp"
	"encoding"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Encoding and decoding a state after every event would cost more than the rest of a replay. This file recognizes the
// common states that would come back unchanged, for which it can be omitted. When in doubt, it says no.

// exactness reports whether a value can be stored as jsonb, and would come back the same. It is nil for a type of
// which that is always true.
type exactness func(v reflect.Value, shared *elementTypes) bool

// elementTypes lists the element types of the maps and slices that were seen in a state. Two with the same element
// type might share memory, which they would no longer do after decoding.
type elementTypes []reflect.Type

// add reports whether the type is new.
func (seen *elementTypes) add(t reflect.Type) bool {
	if slices.Contains(*seen, t) {
		return false
	}
	*seen = append(*seen, t)
	return true
}

func never(reflect.Value, *elementTypes) bool { return false }

func onlyZero(v reflect.Value, _ *elementTypes) bool { return v.IsZero() }

// customizers are the interfaces through which a type changes how encoding/json treats it.
var customizers = []reflect.Type{
	reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.Unmarshaler](),
	reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](), reflect.TypeFor[interface{ IsZero() bool }](),
}

// exactnessOf returns the test for a type. enclosing has the types that contain it, so that a recursive type ends.
func exactnessOf(t reflect.Type, enclosing []reflect.Type) exactness {
	switch {
	case t == reflect.TypeFor[bson.ObjectID]():
		return nil
	case t == reflect.TypeFor[time.Time]():
		return isExactTime
	case t == reflect.TypeFor[json.Number](), slices.Contains(enclosing, t), slices.ContainsFunc(customizers, reflect.PointerTo(t).Implements):
		return never
	}
	enclosing = append(slices.Clip(enclosing), t)
	switch t.Kind() {
	case reflect.Bool, reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64,
		reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return nil
	case reflect.Float32, reflect.Float64:
		return func(v reflect.Value, _ *elementTypes) bool {
			return !math.IsNaN(v.Float()) && !math.IsInf(v.Float(), 0)
		}
	case reflect.String:
		return func(v reflect.Value, _ *elementTypes) bool {
			return utf8.ValidString(v.String()) && strings.IndexByte(v.String(), 0) < 0
		}
	case reflect.Struct:
		return exactnessOfStruct(t, enclosing)
	case reflect.Array, reflect.Slice:
		return exactnessOfList(t, enclosing)
	case reflect.Map:
		return exactnessOfMap(t, enclosing)
	case reflect.Pointer, reflect.Interface:
		return onlyZero
	default:
		return never
	}
}

// isExactTime accepts a time in UTC that has no monotonic reading, and whose year JSON can hold.
func isExactTime(v reflect.Value, _ *elementTypes) bool {
	t, _ := reflect.TypeAssert[time.Time](v)
	return t == t.UTC() && t.Year() >= 0 && t.Year() <= 9999 //nolint:staticcheck // Equal would ignore what this looks for
}

func exactnessOfStruct(t reflect.Type, enclosing []reflect.Type) exactness {
	tests, names := make([]exactness, t.NumField()), map[string]bool{}
	for i := range tests {
		field := t.Field(i)
		tag := field.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		name = cmp.Or(name, field.Name)
		switch kind := field.Type.Kind(); {
		case field.Anonymous: // its fields may hide others, or be hidden
			return never
		case !field.IsExported() || tag == "-":
			tests[i] = onlyZero
			continue
		case names[name]: // both fields are omitted
			return never
		case strings.Contains(options, "omitempty") && (kind == reflect.Map || kind == reflect.Slice): // an empty one comes back nil
			filled := exactnessOf(field.Type, enclosing)
			tests[i] = func(v reflect.Value, shared *elementTypes) bool {
				return (v.IsNil() || v.Len() > 0) && filled(v, shared)
			}
		default:
			tests[i] = exactnessOf(field.Type, enclosing)
		}
		names[name] = true
	}
	if !slices.ContainsFunc(tests, func(test exactness) bool { return test != nil }) {
		return nil
	}
	return func(v reflect.Value, shared *elementTypes) bool {
		for i, test := range tests {
			if test != nil && !test(v.Field(i), shared) {
				return false
			}
		}
		return true
	}
}

func exactnessOfList(t reflect.Type, enclosing []reflect.Type) exactness {
	element := exactnessOf(t.Elem(), enclosing)
	return func(v reflect.Value, shared *elementTypes) bool {
		if v.Cap() > 0 && !shared.add(t.Elem()) {
			return false
		}
		for i := 0; element != nil && i < v.Len(); i++ {
			if !element(v.Index(i), shared) {
				return false
			}
		}
		return true
	}
}

func exactnessOfMap(t reflect.Type, enclosing []reflect.Type) exactness {
	key, element := exactnessOf(t.Key(), enclosing), exactnessOf(t.Elem(), enclosing)
	if zero := reflect.Zero(t.Key()); !zero.CanInt() && !zero.CanUint() && zero.Kind() != reflect.String {
		return never
	}
	return func(v reflect.Value, shared *elementTypes) bool {
		if v.IsNil() {
			return true
		}
		if !shared.add(t.Elem()) {
			return false
		}
		if key == nil && element == nil {
			return true
		}
		k, e := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		for entries := v.MapRange(); entries.Next(); {
			k.SetIterKey(entries)
			e.SetIterValue(entries)
			if (key != nil && !key(k, shared)) || (element != nil && !element(e, shared)) {
				return false
			}
		}
		return true
	}
}
