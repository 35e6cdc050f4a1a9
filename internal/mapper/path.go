package mapper

import (
	"errors"
	"fmt"
	"strings"
)

// maxPathSteps is MongoDB's limit on the nesting of documents.
const maxPathSteps = 100

// path leads from a document or an array element to a value. An empty path means the document or element itself.
type path []step

type step struct {
	name        string
	isIndex     bool // whether the name is a number, which selects an element in an array
	eachElement bool // whether the step stands for every element of a child's array; it then has no name
}

func fieldStep(name string) step {
	return step{name: name, isIndex: name != "" && strings.Trim(name, "0123456789") == "" && (name == "0" || name[0] != '0')}
}

// CheckPath returns an error if the Path of a Column or a Child is not valid.
func CheckPath(text string) error {
	_, err := parsePath(text, "")
	return err
}

var pathEscaper = strings.NewReplacer(`\`, `\\`, `.`, `\.`)

// FieldPath returns the Path of the field with exactly this name, which must not be empty.
func FieldPath(name string) string { return pathEscaper.Replace(name) }

// parsePath parses a dotted path. Empty text means the field called defaultField.
func parsePath(text, defaultField string) (path, error) {
	switch {
	case text == "":
		return path{fieldStep(defaultField)}, nil
	case text == ".":
		return nil, nil
	case strings.ContainsRune(text, 0):
		return nil, errors.New("the path contains a NUL, which a field name cannot contain")
	}
	var steps path
	var name []byte
	for i := 0; i <= len(text); i++ {
		switch {
		case i == len(text) || text[i] == '.':
			if len(name) == 0 {
				return nil, fmt.Errorf("the path %q has an empty part", text)
			}
			steps, name = append(steps, fieldStep(string(name))), name[:0]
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
		if !s.eachElement {
			names = append(names, FieldPath(s.name))
		}
	}
	return strings.Join(names, ".")
}
