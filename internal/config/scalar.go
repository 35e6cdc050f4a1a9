package config

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// text returns a single value as it is written, with its variables replaced. It ignores YAML's own types, so that
// `name: 007` keeps its zeros, and a number may be quoted or come from a variable.
func (f field) text(expected string) (string, bool) {
	if f.node.Kind != yaml.ScalarNode || isNull(f.node) {
		f.fail(describe(f.node), expected)
		return "", false
	}
	text, ok := f.expanded()
	if ok && text == "" {
		f.fail("is empty", expected)
	}
	return text, ok && text != ""
}

// variable matches $${, or ${ with the rest of its reference if that is valid.
var variable = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_]\w*)(:-([^}]*))?\})?`)

// expanded returns a scalar's text, which may be empty, with ${VAR} and ${VAR:-default} replaced, and ${ in place of
// $${. As in a shell, the default also replaces an empty variable. A variable's value is never expanded again.
func (f field) expanded() (string, bool) {
	problems, malformed := len(f.d.problems), false
	text := variable.ReplaceAllStringFunc(f.node.Value, func(reference string) string {
		if reference == "$${" || malformed {
			return "${"
		}
		match := variable.FindStringSubmatch(reference)
		name, hasDefault, fallback := match[1], match[2] != "", match[3]
		value, set := f.d.lookupEnv(name)
		switch {
		case name == "" || strings.Contains(fallback, "${"):
			malformed = true // what follows may be part of a password, so none of it is reported as a name
			f.fail("the text after ${ is not a valid variable", "${NAME}, ${NAME:-default} without nesting, or $${ for a literal ${")
		case value == "" && hasDefault:
			return fallback
		case !set:
			f.fail("the variable "+name+" is not set", "it in the environment, or a default as in ${"+name+":-default}")
		}
		return value
	})
	return text, len(f.d.problems) == problems
}

// checkedName returns the value if it passes check, and otherwise "".
func (f field) checkedName(check func(string) error) string {
	if text, ok := f.text("a name"); ok && f.report(check(text)) {
		return text
	}
	return ""
}

// address returns a HOST:PORT to listen on.
func (f field) address() string {
	const expected = "HOST:PORT, such as 127.0.0.1:9464, or :9464 for every interface"
	text, ok := f.text(expected)
	host, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if ok && (err != nil || strings.ContainsAny(host, "/@ \t\r\n")) {
		f.fail("is not an address", expected)
	}
	return text
}

func (f field) integer(least, most int) int {
	expected := fmt.Sprintf("a whole number from %d to %d", least, most)
	text, ok := f.text(expected)
	n, err := strconv.Atoi(text)
	if ok && (err != nil || n < least || n > most) {
		f.fail("is not a number in range", expected)
	}
	return n
}

// duration reads a duration of at least least. If zeroIsOff is set, it also accepts zero, with or without a unit.
func (f field) duration(least time.Duration, zeroIsOff bool) time.Duration {
	expected := fmt.Sprintf("a duration of at least %s, such as 10s or 2m", least)
	if zeroIsOff {
		expected = "0 or " + expected
	}
	text, ok := f.text(expected)
	d, err := time.ParseDuration(text)
	switch {
	case !ok, zeroIsOff && err == nil && d == 0:
	case strings.Trim(text, "+-.0123456789") == "":
		f.fail("the number needs a unit", expected)
	case err != nil:
		f.fail("is not a duration", expected)
	case d < least:
		f.fail("is too short", expected)
	}
	return d
}

// oneOf decodes one of the lower-case words into dst. The file may write it in any letter case.
func oneOf[T ~string](dst *T, words ...T) func(field) {
	return func(f field) {
		text, ok := f.text(orList(words))
		if word := T(strings.ToLower(text)); ok && slices.Contains(words, word) {
			*dst = word
		} else if ok {
			f.fail("unknown value", orList(words))
		}
	}
}

func (f field) name() string {
	return f.checkedName(func(text string) error { return checkName("name", text) })
}

func (f field) boolean() bool {
	var word string
	oneOf(&word, "true", "false")(f)
	return word == "true"
}

// enabled reads a key whose value is true, false, or a mapping of options, which implies true.
func (f field) enabled() bool {
	return f.node.Kind != yaml.ScalarNode || isNull(f.node) || f.boolean()
}

// options decodes the mapping of a key that is enabled, if it has one.
func (f field) options(keys ...key) {
	if f.node.Kind != yaml.ScalarNode {
		f.decode(keys...)
	}
}

// list returns a sequence's items. A single value is a list of one.
func (f field) list(expected string, least int) (items []field) {
	switch {
	case isNull(f.node):
	case f.node.Kind == yaml.SequenceNode:
		for _, node := range f.node.Content {
			item := f
			item.node, item.line = followAlias(node), node.Line
			items = append(items, item)
		}
	default:
		items = []field{f}
	}
	if len(items) < least {
		f.fail("is empty", expected)
	}
	return items
}
