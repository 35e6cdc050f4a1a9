package format

import (
	"bytes"
	"encoding/json"

	"github.com/tidemark-cdc/tidemark/internal/extjson"
)

// This file splits JSON text without interpreting its values, so that documents are compared exactly as they were
// written. That also works for mongo-kafka's bare NaN, and for fields that only look like Extended JSON.

// eachMember calls visit with the name and the text of each member of an object. It reports whether the text is an
// object.
func eachMember(text []byte, visit func(name, value []byte)) bool {
	text = bytes.TrimSpace(text)
	if len(text) < 2 || text[0] != '{' || text[len(text)-1] != '}' {
		return false
	}
	for rest := bytes.TrimSpace(text[1 : len(text)-1]); len(rest) > 0; {
		var name, value []byte
		name, rest = cutOutside(rest, ':')
		value, rest = cutOutside(rest, ',')
		if len(name) < 2 || name[0] != '"' || len(value) == 0 {
			return false
		}
		visit(name[1:len(name)-1], value)
	}
	return true
}

// cutOutside cuts text at the first separator that is outside all strings, objects and arrays.
func cutOutside(text []byte, separator byte) (before, after []byte) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case c == separator && depth == 0:
			return bytes.TrimSpace(text[:i]), text[i+1:]
		}
	}
	return bytes.TrimSpace(text), nil
}

// memberText returns the text of an object's member, or nil if there is no such object or member.
func memberText(object []byte, name string) (text []byte) {
	eachMember(object, func(candidate, value []byte) {
		if string(candidate) == name {
			text = value
		}
	})
	return text
}

func isJSONString(text []byte) bool { return len(text) >= 2 && text[0] == '"' }

// unquoted returns the contents of a JSON string, or nil if the text is not a string.
func unquoted(text []byte) []byte {
	if !isJSONString(text) {
		return nil
	}
	if bytes.IndexByte(text, '\\') < 0 {
		return text[1 : len(text)-1]
	}
	var s string
	if json.Unmarshal(text, &s) != nil {
		return nil
	}
	return []byte(s)
}

// withoutSchema removes JsonConverter's schema wrapper from a key or a value, and reports whether there was one.
func withoutSchema(text []byte) (_ []byte, hadSchema bool) {
	payload, ok := extjson.Payload(text)
	switch {
	case !ok:
		return text, false
	case isJSONString(payload):
		return unquoted(payload), true
	}
	return payload, true
}
