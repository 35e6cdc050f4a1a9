package bsonjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// errNoReference marks a value on which the driver is known to be wrong.
var errNoReference = errors.New("the driver cannot encode this value")

// reference converts v to JSON slowly, using only the driver and the standard library.
func reference(v bson.RawValue, mode Mode) (string, error) {
	if err := driverCanEncode(v); err != nil {
		return "", err
	}
	if mode == Plain {
		return plainReference(v), nil
	}
	return driverJSON(v, mode), nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func driverJSON(v bson.RawValue, mode Mode) string {
	text := must(bson.MarshalExtJSON(doc("v", v), mode == Canonical, false))
	return string(text[len(`{"v":`) : len(text)-1])
}

// children returns the fields of a document, an array or a scope.
func children(v bson.RawValue) []bson.RawElement {
	switch v.Type {
	case bson.TypeEmbeddedDocument, bson.TypeArray:
		return must(bson.Raw(v.Value).Elements())
	case bson.TypeCodeWithScope:
		_, scope := v.CodeWithScope()
		return must(scope.Elements())
	}
	return nil
}

var needsNoEscape = regexp.MustCompile(`^[\w.]*$`)

func driverCanEncode(v bson.RawValue) error {
	ok := true
	switch v.Type {
	case bson.TypeDBPointer: // it does not escape the namespace
		namespace, _ := v.DBPointer()
		ok = needsNoEscape.MatchString(namespace)
	case bson.TypeRegex: // it sorts options by character
		_, options := v.Regex()
		ok = needsNoEscape.MatchString(options)
	case bson.TypeBinary: // it trusts the old subtype's inner length, unless that is 0
		data := v.Value[5:]
		ok = v.Value[4] != 2 || len(data) > 4 && bytes.Equal(data[:4], raw(int32(len(data)-4)).Value)
	case bson.TypeDecimal128: // it does not read a coefficient over 34 digits as zero
		coefficient, _, err := v.Decimal128().BigInt()
		ok = err != nil || len(coefficient.Abs(coefficient).String()) <= 34
	}
	if !ok {
		return errNoReference
	}
	for _, child := range children(v) {
		if err := driverCanEncode(child.Value()); err != nil {
			return err
		}
	}
	return nil
}

func plainReference(v bson.RawValue) string {
	quote := func(s string) string { return string(must(json.Marshal(s))) }
	var parts []string
	switch v.Type {
	case bson.TypeEmbeddedDocument:
		for _, child := range children(v) {
			parts = append(parts, quote(child.Key())+":"+plainReference(child.Value()))
		}
		return "{" + strings.Join(parts, ",") + "}"
	case bson.TypeArray:
		for _, child := range children(v) {
			parts = append(parts, plainReference(child.Value()))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case bson.TypeObjectID:
		return quote(v.ObjectID().Hex())
	case bson.TypeDateTime:
		t := time.UnixMilli(v.DateTime()).UTC()
		year := fmt.Sprintf("%04d", t.Year())
		if t.Year() < 0 || t.Year() > 9999 {
			year = fmt.Sprintf("%+07d", t.Year())
		}
		return quote(year + t.Format("-01-02T15:04:05.000Z"))
	case bson.TypeDouble:
		if f := v.Double(); math.IsNaN(f) || math.IsInf(f, 0) {
			return quote(strings.NewReplacer("+", "", "Inf", "Infinity").Replace(fmt.Sprint(f)))
		}
	case bson.TypeDecimal128:
		d := v.Decimal128()
		if d.IsNaN() || d.IsInf() != 0 {
			return quote(d.String())
		}
		return d.String()
	case bson.TypeBinary:
		subtype, data := v.Binary()
		if subtype == 2 {
			data = v.Value[9:]
		}
		if subtype == 4 && len(data) == 16 {
			return fmt.Sprintf(`"%x-%x-%x-%x-%x"`, data[:4], data[4:6], data[6:8], data[8:10], data[10:])
		}
		return string(must(json.Marshal(append([]byte{}, data...))))
	}
	return driverJSON(v, Relaxed)
}

var zerosInMillis = regexp.MustCompile(`^(\d{4}-.{14}\.\d*[1-9])0+Z$`)

// normalizedTokens lists the tokens of JSON text in order, without the differences that
// do not matter: escapes, the notation of numbers, and the zeros that the
// driver drops from a relaxed date. It reads NUL as U+FFFD.
func normalizedTokens(text string, mode Mode) []string {
	var tokens []string
	d := json.NewDecoder(strings.NewReader(text))
	d.UseNumber()
	for {
		token, err := d.Token()
		if errors.Is(err, io.EOF) {
			return tokens
		}
		switch token := must(token, err).(type) {
		case string:
			if len(tokens) > 0 && tokens[len(tokens)-1] == `"$date"` {
				token = zerosInMillis.ReplaceAllString(token, "${1}Z")
			}
			tokens = append(tokens, strconv.Quote(strings.ReplaceAll(token, "\x00", string(utf8.RuneError))))
		case json.Number:
			value, _ := new(big.Rat).SetString(string(token))
			isDouble := mode == Relaxed && strings.ContainsAny(string(token), ".eE")
			tokens = append(tokens, fmt.Sprint(value, isDouble))
		default:
			tokens = append(tokens, fmt.Sprint(token))
		}
	}
}
