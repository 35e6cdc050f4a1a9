// Package extjson converts Extended JSON directly to BSON. It reads the canonical and relaxed modes, and the legacy
// mode of MongoDB's Java driver, including its bare NaN. A wrapper is an object that stands for a BSON type, such as
// {"$oid": "…"}.
//
// Errors give an offset in the text, and never quote the text.
package extjson

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// maxDepth leaves room for an envelope around the deepest document, and a wrapper inside it.
const maxDepth = bsonjson.MaxDepth + 8

var le = binary.LittleEndian

// Spellings is a set of the two dialects of wrappers. A wrapper that both have, such as $oid, belongs to neither.
type Spellings uint8

// These are the dialects.
const (
	// Legacy is the Java driver's strict mode: {"$date": 5}, $binary beside $type, and $regex.
	Legacy Spellings = 1 << iota
	// Modern is canonical and relaxed Extended JSON: $date as text or $numberLong, $binary as a document,
	// $regularExpression, $numberInt, $numberDouble and $dbPointer.
	Modern
	// Either is for text whose writer is not known.
	Either = Legacy | Modern
)

// Append appends the BSON of the single JSON value in text, and returns its type. A whole number becomes an int32 if it
// fits, else an int64, else a double. An object that only resembles a wrapper stays a document, because MongoDB can
// store those too. So does an object whose first $ is escaped as \u0024.
func Append(dst, text []byte) ([]byte, bson.Type, error) {
	out, t, _, err := AppendWithSpellings(dst, text, Either)
	return out, t, err
}

// AppendWithSpellings is like Append, for text whose writer uses only the allowed spellings. A wrapper in any other spelling
// stays a document. It also returns the spellings of the wrappers that it found.
func AppendWithSpellings(dst, text []byte, allowed Spellings) (_ []byte, _ bson.Type, found Spellings, _ error) {
	p := parser{text: text, out: dst, allowed: allowed}
	t := p.value(0)
	p.skipSpace()
	if p.at < len(text) {
		p.fail("there is text after the value")
	}
	if p.err != nil {
		return dst, 0, 0, p.err
	}
	return p.out, t, p.found, nil
}

// parser stops at its first error by jumping to the end of the text.
type parser struct {
	text []byte
	at   int
	out  []byte
	err  error

	allowed, found Spellings
	// integers counts the $numberInt and $numberLong wrappers so far.
	integers int
}

func (p *parser) fail(what string) {
	if p.err == nil {
		if p.at >= len(p.text) {
			what = "the text ends too early"
		}
		p.err = fmt.Errorf("invalid JSON at byte %d: %s", p.at, what)
	}
	p.at = len(p.text)
}

// skipSpace skips white space and returns the next byte, or 0 at the end.
func (p *parser) skipSpace() byte {
	for ; p.at < len(p.text); p.at++ {
		if c := p.text[p.at]; c > ' ' || (c != ' ' && c != '\n' && c != '\t' && c != '\r') {
			return c
		}
	}
	return 0
}

// consume skips w and returns true if the text continues with it.
func (p *parser) consume(w string) bool {
	if len(p.text)-p.at < len(w) || string(p.text[p.at:p.at+len(w)]) != w {
		return false
	}
	p.at += len(w)
	return true
}

func (p *parser) value(depth int) bson.Type {
	switch c := p.skipSpace(); {
	case c == '"':
		start := len(p.out)
		p.out = append(p.out, 0, 0, 0, 0)
		p.unquote(false)
		p.out = append(p.out, 0)
		le.PutUint32(p.out[start:], uint32(len(p.out)-start-4))
		return bson.TypeString
	case c == '{':
		return p.elements('}', depth)
	case c == '[':
		return p.elements(']', depth)
	case '0' <= c && c <= '9':
		return p.number()
	case p.consume("null"):
		return bson.TypeNull
	case p.consume("true"):
		p.out = append(p.out, 1)
		return bson.TypeBoolean
	case p.consume("false"):
		p.out = append(p.out, 0)
		return bson.TypeBoolean
	case p.consume("NaN"):
		return p.double(math.NaN())
	case p.consume("Infinity"):
		return p.double(math.Inf(1))
	case p.consume("-Infinity"):
		return p.double(math.Inf(-1))
	case c == '-':
		return p.number()
	}
	p.fail("expected a value")
	return bson.TypeNull
}

func (p *parser) elements(closer byte, depth int) bson.Type {
	if depth >= maxDepth {
		p.fail("the nesting is too deep")
		return bson.TypeNull
	}
	start := len(p.out)
	p.out = append(p.out, 0, 0, 0, 0)
	p.at++
	n, members, integers := 0, p.at, p.integers
	for ; p.err == nil && p.skipSpace() != closer; n++ {
		if n > 0 && !p.consume(",") {
			p.fail("expected a comma")
		}
		typeAt := len(p.out)
		p.out = append(p.out, 0)
		if closer == ']' {
			p.out = strconv.AppendInt(p.out, int64(n), 10)
		} else {
			p.name()
		}
		p.out = append(p.out, 0)
		t := p.value(depth + 1)
		p.out[typeAt] = byte(t)
	}
	if p.err != nil {
		return bson.TypeNull
	}
	p.at++
	p.out = append(p.out, 0)
	le.PutUint32(p.out[start:], uint32(len(p.out)-start))
	switch {
	case closer == ']':
		return bson.TypeArray
	case n == 0 || n > 2 || p.out[start+5] != '$' || startsEscaped(p.text[members:]):
		return bson.TypeEmbeddedDocument
	}
	return p.unwrap(start, p.integers > integers)
}

// startsEscaped reports whether the first name among an object's members starts with an escape.
func startsEscaped(members []byte) bool { return members[bytes.IndexByte(members, '"')+1] == '\\' }

func (p *parser) name() {
	if p.skipSpace() != '"' {
		p.fail("expected a field name")
		return
	}
	p.unquote(true)
	p.skipSpace()
	if !p.consume(":") {
		p.fail("expected a colon")
	}
}

func (p *parser) number() bson.Type {
	start := p.at
	negative := p.consume("-")
	digits, whole := p.digits(), true
	valid := len(digits) == 1 || (len(digits) > 1 && digits[0] != '0')
	if p.consume(".") {
		whole, valid = false, len(p.digits()) > 0 && valid
	}
	if p.consume("e") || p.consume("E") {
		_ = p.consume("+") || p.consume("-")
		whole, valid = false, len(p.digits()) > 0 && valid
	}
	if !valid {
		p.fail("the number is malformed")
		return bson.TypeNull
	}
	var n int64
	for _, c := range digits {
		n = 10*n + int64(c-'0')
	}
	if negative {
		n = -n
	}
	if whole && len(digits) > 18 { // n may have overflowed
		var err error
		n, err = strconv.ParseInt(string(p.text[start:p.at]), 10, 64)
		whole = err == nil
	}
	switch {
	case whole && int64(int32(n)) == n:
		p.out = le.AppendUint32(p.out, uint32(n))
		return bson.TypeInt32
	case whole:
		p.out = le.AppendUint64(p.out, uint64(n))
		return bson.TypeInt64
	}
	f, err := strconv.ParseFloat(string(p.text[start:p.at]), 64)
	if err != nil {
		p.at = start
		p.fail("the number is outside the range of a double")
	}
	return p.double(f)
}

// digits consumes and returns the decimal digits at the current position.
func (p *parser) digits() []byte {
	first := p.at
	p.at += bsonjson.CountDigits(p.text[first:])
	return p.text[first:p.at]
}

func (p *parser) double(f float64) bson.Type {
	p.out = appendDouble(p.out, f)
	return bson.TypeDouble
}

func appendDouble(dst []byte, f float64) []byte {
	const quietNaN = 0x7ff8 << 48 // the NaN that MongoDB uses; Go's NaN has other bits
	if math.IsNaN(f) {
		return le.AppendUint64(dst, quietNaN)
	}
	return le.AppendUint64(dst, math.Float64bits(f))
}
