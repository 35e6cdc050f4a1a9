package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxProblems   = 20 // about a screenful
	maxKeyDisplay = 80 // the most bytes of a key that an error shows
)

// decoder collects a file's problems, so that one run reports them all. After a problem, decoding continues with a
// meaningless value, which Parse discards.
type decoder struct {
	name      string
	lookupEnv func(string) (string, bool)
	problems  []problem

	// These are collected for LoadSet, which compares a file with others.
	resolved map[*yaml.Node]resolvedValue
	tables   []sinkTables
}

// mistake returns an error that says what is wrong and what was expected. field.report adds its location.
func mistake(wrong, expected string) error { return errors.New(wrong + "; expected " + expected) }

// withExpected adds what was expected to another package's error, unless the error says so already.
func withExpected(err error, expected string) error {
	if strings.Contains(err.Error(), "; expected ") {
		return err
	}
	return mistake(err.Error(), expected)
}

type problem struct {
	line int
	err  error
}

func (d *decoder) err() error {
	slices.SortStableFunc(d.problems, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	var errs []error
	for i, p := range d.problems {
		if i == maxProblems {
			errs = append(errs, fmt.Errorf("%s:%d: %d more problems follow; fix those above to see them", d.name, p.line, len(d.problems)-i))
			break
		}
		errs = append(errs, fmt.Errorf("%s:%d: %w", d.name, p.line, p.err))
	}
	return errors.Join(errs...)
}

// field is a YAML value together with its location in the file.
type field struct {
	d       *decoder
	key     string
	path    string
	line    int        // the line of the key
	node    *yaml.Node // never an alias; nil for a key that is absent
	isMerge bool       // whether the key is YAML's merge key, an unquoted <<
}

// at returns a location for a problem that belongs to a line and not to a key.
func (d *decoder) at(line int) field { return field{d: d, line: line} }

func (f field) child(key string, line int, node *yaml.Node) field {
	path := displayKey(key)
	if f.path != "" {
		path = f.path + "." + path
	}
	return field{d: f.d, key: key, path: path, line: line, node: node}
}

// displayKey makes a key safe to print. A URL becomes a key when the space after "url:" is forgotten. Every syntax for
// a password contains one of : @ =, so a key with any of these is redacted.
func displayKey(key string) string {
	if strings.ContainsAny(key, ":@=") {
		return redacted
	}
	if len(key) > maxKeyDisplay {
		key = strings.ToValidUTF8(key[:maxKeyDisplay], "") + "…"
	}
	if key == "" || strings.ContainsFunc(key, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(key)
	}
	return key
}

func (f field) fail(wrong, expected string) { f.report(mistake(wrong, expected)) }

// report records err, if it is not nil, as a problem at this field. It returns whether err was nil.
func (f field) report(err error) bool {
	if err == nil {
		return true
	}
	if f.path != "" {
		err = fmt.Errorf("%s: %w", f.path, err)
	}
	f.d.problems = append(f.d.problems, problem{f.line, err})
	return false
}

// describe names the kind of a node, for an error that expected another kind.
func describe(n *yaml.Node) string {
	switch {
	case isNull(n):
		return "has no value"
	case n.Kind == yaml.MappingNode:
		return "is a mapping"
	case n.Kind == yaml.SequenceNode:
		return "is a list"
	default:
		return "is a single value"
	}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func followAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// orList joins words as "a, b or c".
func orList[T ~string](words []T) (list string) {
	for i, word := range words {
		if i > 0 && i == len(words)-1 {
			list += " or "
		} else if i > 0 {
			list += ", "
		}
		list += string(word)
	}
	return list
}
