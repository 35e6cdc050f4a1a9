package extjson

import (
	"encoding/hex"
	"unicode/utf16"
	"unicode/utf8"
)

var unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// literal holds the bytes that can appear in a JSON string without an escape.
var literal = func() (table [256]bool) {
	for c := range table {
		table[c] = c >= ' ' && c != '"' && c != '\\'
	}
	return table
}()

// unquote appends the contents of the string at the current position. It keeps invalid UTF-8, as MongoDB does.
func (p *parser) unquote(isName bool) {
	p.at++
	for text := p.text; p.err == nil; {
		end := p.at
		for end < len(text) && literal[text[end]] {
			end++
		}
		p.out, p.at = append(p.out, text[p.at:end]...), end
		switch {
		case end == len(text) || text[end] < ' ':
			p.fail("a string contains a control character")
		case text[end] == '"':
			p.at++
			return
		case end+1 < len(text) && unescaped[text[end+1]] != 0:
			p.out, p.at = append(p.out, unescaped[text[end+1]]), end+2
		default:
			p.codePoint(isName)
		}
	}
}

// codePoint appends what a \u escape stands for. Half of a surrogate pair becomes U+FFFD.
func (p *parser) codePoint(isName bool) {
	r, ok := parseCodeUnit(p.text[p.at:])
	switch {
	case !ok:
		p.fail("a string contains an unknown escape")
		return
	case r == 0 && isName:
		p.fail("a field name contains a NUL")
		return
	}
	p.at += 6
	if utf16.IsSurrogate(r) {
		low, _ := parseCodeUnit(p.text[p.at:])
		r = utf16.DecodeRune(r, low)
		if r != utf8.RuneError {
			p.at += 6
		}
	}
	p.out = utf8.AppendRune(p.out, r)
}

func parseCodeUnit(text []byte) (rune, bool) {
	var b [2]byte
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	if _, err := hex.Decode(b[:], text[2:6]); err != nil {
		return 0, false
	}
	return rune(b[0])<<8 | rune(b[1]), true
}

// Payload returns the payload of {"schema":{…},"payload":…}, in the exact form that Kafka Connect writes, without the
// cost of converting the schema. It returns false for any other text.
func Payload(text []byte) ([]byte, bool) {
	p := parser{text: text}
	if !p.consume(`{"schema":{`) || text[len(text)-1] != '}' {
		return nil, false
	}
	for depth, quoted := 1, false; depth > 0 && p.at < len(text); p.at++ {
		switch c := text[p.at]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			p.at++
		case c == '{' && !quoted:
			depth++
		case c == '}' && !quoted:
			depth--
		}
	}
	if !p.consume(`,"payload":`) {
		return nil, false
	}
	return text[p.at : len(text)-1], true
}
