package mapper

import (
	"errors"
	"fmt"
	"strings"
)

// maxPathSteps is as deep as MongoDB documents go.
const maxPathSteps = 100

// path leads from a document or an element to a value. An empty one leads to the whole.
type path []step

type step struct {
	name  string
	index bool // the name is a number, which in an array picks an element
	each  bool // it stands for a child's elements, and has no name
}

func named(name string) step {
	return step{name: name, index: name != "" && strings.Trim(name, "0123456789") == "" && (name == "0" || name[0] != '0')}
}

// CheckPath reports what is wrong with a Column's or a Child's Path.
func CheckPath(text string) error {
	_, err := parsePath(text, "")
	return err
}

var pathEscaper = strings.NewReplacer(`\`, `\\`, `.`, `\.`)

// FieldPath returns the Path of the field with exactly this name, which must not be empty.
func FieldPath(name string) string { return pathEscaper.Replace(name) }

func parsePath(text, otherwise string) (path, error) {
	switch {
	case text == "":
		return path{named(otherwise)}, nil
	case text == ".":
		return nil, nil
	case strings.ContainsRune(text, 0):
		return nil, errors.New("the path holds a NUL, which no field name does")
	}
	var steps path
	var name []byte
	for i := 0; i <= len(text); i++ {
		switch {
		case i == len(text) || text[i] == '.':
			if len(name) == 0 {
				return nil, fmt.Errorf("the path %q has an empty part", text)
			}
			steps, name = append(steps, named(string(name))), name[:0]
			continue
		case text[i] == '\\':
			i++
			if i == len(text) || text[i] != '.' && text[i] != '\\' {
				return nil, fmt.Errorf("in the path %q, a backslash must come before a dot or another backslash", text)
			}
		}
		name = append(name, text[i])
	}
	if len(steps) > maxPathSteps {
		return nil, fmt.Errorf("the path has more than %d parts", maxPathSteps)
	}
	return steps, nil
}

func (p path) String() string {
	if len(p) == 0 {
		return "."
	}
	var names []string
	for _, s := range p {
		if !s.each {
			names = append(names, FieldPath(s.name))
		}
	}
	return strings.Join(names, ".")
}
