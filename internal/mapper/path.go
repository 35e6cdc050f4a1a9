package mapper

import (
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// maxPathSteps is MongoDB's limit on the nesting of documents.
const maxPathSteps = 100

// path leads from a document or an array element to a value. An empty path means the document or element itself.
type path []step

type step struct {
	name        string
	isIndex     bool // whether the name is a number, which selects an element in an array
	eachElement bool // whether the step stands for every element of a child's array; it then has no name
	eachEntry   bool // whether the step stands for every entry of a child's map; its name is then {key}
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

// missing is the type of the zero RawValue, which stands for a field that does not exist.
const missing bson.Type = 0

// maxLinearSearch is the number of names up to which comparing them one by one is faster than a map lookup.
const maxLinearSearch = 16

// pathValue is the result of following a path.
type pathValue struct {
	value bson.RawValue
	// stepsLeft counts the steps that were not followed, because value is an array and the next step is not an index.
	stepsLeft int
}

// finder finds the values at many paths in one pass over a document. It is a tree of the paths' steps, and each node
// has a slot in the results.
type finder struct {
	root  node
	slots int // the number of slots besides the root's, which is slot 0
}

type node struct {
	step     step
	slot     int
	children []*node
	byName   map[string]*node
}

// add registers a path, and returns the slot in which find will put its value.
func (f *finder) add(p path) int {
	at := &f.root
	for _, s := range p {
		next := at.byName[s.name]
		if next == nil {
			f.slots++
			next = &node{step: s, slot: f.slots}
			if at.byName == nil {
				at.byName = map[string]*node{}
			}
			at.children, at.byName[s.name] = append(at.children, next), next
		}
		at = next
	}
	return at.slot
}

func (f *finder) find(slots []pathValue, v bson.RawValue) error {
	clear(slots[:f.slots+1])
	return f.root.find(slots, v)
}

func (n *node) find(slots []pathValue, v bson.RawValue) error {
	slots[n.slot].value = v
	if len(n.children) == 0 || !isContainer(v) {
		return nil
	}
	wanted := len(n.children)
	if v.Type == bson.TypeArray {
		for _, child := range n.children {
			if !child.step.isIndex {
				child.stopAtArray(slots, v, 1)
				wanted--
			}
		}
	}
	c := bsonjson.Open(v.Value)
	for wanted > 0 && c.Next() {
		// If two fields have the same name, the first one counts, as in a MongoDB query.
		if child := n.child(c.Name); child != nil && slots[child.slot].value.Type == missing {
			if err := child.find(slots, c.Value); err != nil {
				return err
			}
			wanted--
		}
	}
	return c.Err
}

func (n *node) child(name []byte) *node {
	if len(n.children) > maxLinearSearch {
		return n.byName[string(name)]
	}
	for _, child := range n.children {
		if child.step.name == string(name) {
			return child
		}
	}
	return nil
}

// stopAtArray records the array as the result of every path that continues through it.
func (n *node) stopAtArray(slots []pathValue, array bson.RawValue, stepsLeft int) {
	slots[n.slot] = pathValue{array, stepsLeft}
	for _, child := range n.children {
		child.stopAtArray(slots, array, stepsLeft+1)
	}
}

// follow returns the value at a single path.
func follow(v bson.RawValue, p path) (pathValue, error) {
	for i, s := range p {
		switch {
		case !isContainer(v):
			return pathValue{}, nil
		case v.Type == bson.TypeArray && !s.isIndex:
			return pathValue{v, len(p) - i}, nil
		}
		c := bsonjson.Open(v.Value)
		for v = (bson.RawValue{}); v.Type == missing && c.Next(); {
			if string(c.Name) == s.name {
				v = c.Value
			}
		}
		if c.Err != nil {
			return pathValue{}, c.Err
		}
	}
	return pathValue{value: v}, nil
}

func isContainer(v bson.RawValue) bool {
	return v.Type == bson.TypeEmbeddedDocument || v.Type == bson.TypeArray
}

func isNull(v bson.RawValue) bool { return v.Type == missing || v.Type == bson.TypeNull }
