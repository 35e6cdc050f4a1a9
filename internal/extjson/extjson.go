// Package extjson transcodes Extended JSON straight to BSON: canonical, relaxed, and the legacy
// spellings of MongoDB's Java driver, bare NaN included.
//
// Its errors give a place in the text and never a part of it.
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

// Spellings is a set of the two ways in which wrappers are spelt. Those that both share, such as $oid, are in neither.
type Spellings uint8

// The spellings.
const (
	// Legacy is the Java driver's strict mode: {"$date": 5}, $binary beside $type, and $regex.
	Legacy Spellings = 1 << iota
	// Modern is canonical and relaxed Extended JSON: $date as text or $numberLong, $binary as a document,
	// $regularExpression, $numberInt, $numberDouble and $dbPointer.
	Modern
	// Either is for text whose writer is not known.
	Either = Legacy | Modern
)

// Append appends the BSON of the one JSON value in text, and returns its type. A whole number is an
// int32 if it fits, else an int64, else a double. An object that only resembles a wrapper such as $oid
// stays a document, since MongoDB stores those too. So does one whose first $ is escaped, as \u0024.
func Append(dst, text []byte) ([]byte, bson.Type, error) {
	out, t, _, err := AppendSpelt(dst, text, Either)
	return out, t, err
}

// AppendSpelt is Append for text whose writer has only some spellings: a wrapper in another stays a document.
// It also returns the spellings of the wrappers that it has read.
func AppendSpelt(dst, text []byte, written Spellings) (_ []byte, _ bson.Type, met Spellings, _ error) {
	p := parser{text: text, out: dst, written: written}
	t := p.value(0)
	p.space()
	if p.at < len(text) {
		p.fail("text after the value")
	}
	if p.err != nil {
		return dst, 0, 0, p.err
	}
	return p.out, t, p.met, nil
}

// parser stops at its first error by jumping to the end of the text.
type parser struct {
	text []byte
	at   int
	out  []byte
	err  error

	written, met Spellings
	// integers counts the $numberInt and $numberLong wrappers so far.
	integers int
}

func (p *parser) fail(what string) {
	if p.err == nil {
		if p.at >= len(p.text) {
			what = "an early end"
		}
		p.err = fmt.Errorf("its JSON has %s at byte %d", what, p.at)
	}
	p.at = len(p.text)
}

// space skips white space and returns the next byte, or 0 at the end.
func (p *parser) space() byte {
	for ; p.at < len(p.text); p.at++ {
		if c := p.text[p.at]; c > ' ' || (c != ' ' && c != '\n' && c != '\t' && c != '\r') {
			return c
		}
	}
	return 0
}

func (p *parser) word(w string) bool {
	if len(p.text)-p.at < len(w) || string(p.text[p.at:p.at+len(w)]) != w {
		return false
	}
	p.at += len(w)
	return true
}

func (p *parser) value(depth int) bson.Type {
	switch c := p.space(); {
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
	case p.word("null"):
		return bson.TypeNull
	case p.word("true"):
		p.out = append(p.out, 1)
		return bson.TypeBoolean
	case p.word("false"):
		p.out = append(p.out, 0)
		return bson.TypeBoolean
	case p.word("NaN"):
		return p.double(math.NaN())
	case p.word("Infinity"):
		return p.double(math.Inf(1))
	case p.word("-Infinity"):
		return p.double(math.Inf(-1))
	case c == '-':
		return p.number()
	}
	p.fail("no value")
	return bson.TypeNull
}

func (p *parser) elements(closer byte, depth int) bson.Type {
	if depth >= maxDepth {
		p.fail("too deep a nesting")
		return bson.TypeNull
	}
	start := len(p.out)
	p.out = append(p.out, 0, 0, 0, 0)
	p.at++
	n, members, integers := 0, p.at, p.integers
	for ; p.err == nil && p.space() != closer; n++ {
		if n > 0 && !p.word(",") {
			p.fail("no comma")
		}
		kind := len(p.out)
		p.out = append(p.out, 0)
		if closer == ']' {
			p.out = strconv.AppendInt(p.out, int64(n), 10)
		} else {
			p.name()
		}
		p.out = append(p.out, 0)
		t := p.value(depth + 1)
		p.out[kind] = byte(t)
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
	if p.space() != '"' {
		p.fail("no field name")
		return
	}
	p.unquote(true)
	p.space()
	if !p.word(":") {
		p.fail("no colon")
	}
}

func (p *parser) number() bson.Type {
	start := p.at
	negative := p.word("-")
	first, whole := p.at, true
	var n int64
	for ; p.at < len(p.text) && isDigit(p.text[p.at]); p.at++ {
		n = 10*n + int64(p.text[p.at]-'0')
	}
	digits := p.at - first
	valid := digits == 1 || (digits > 1 && p.text[first] != '0')
	if p.word(".") {
		whole, valid = false, p.digits() && valid
	}
	if p.word("e") || p.word("E") {
		_ = p.word("+") || p.word("-")
		whole, valid = false, p.digits() && valid
	}
	if !valid {
		p.fail("a malformed number")
		return bson.TypeNull
	}
	if negative {
		n = -n
	}
	if whole && digits > 18 { // n may have overflowed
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
		p.fail("a number beyond a double's range")
	}
	return p.double(f)
}

func (p *parser) digits() bool {
	first := p.at
	for p.at < len(p.text) && isDigit(p.text[p.at]) {
		p.at++
	}
	return p.at > first
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func (p *parser) double(f float64) bson.Type {
	p.out = appendDouble(p.out, f)
	return bson.TypeDouble
}

func appendDouble(dst []byte, f float64) []byte {
	const quietNaN = 0x7ff8 << 48 // MongoDB's, where Go's has a payload
	if math.IsNaN(f) {
		return le.AppendUint64(dst, quietNaN)
	}
	return le.AppendUint64(dst, math.Float64bits(f))
}
