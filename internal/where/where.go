// Package where decides whether a raw BSON document matches a MongoDB filter, as MongoDB 8.0 does
// under the simple collation.
package where

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// maxDepth limits the nesting of a filter, including its values, and the length of a path. It is MongoDB's documented
// limit for documents, and it bounds the stack that Match needs.
const maxDepth = 100

const supported = "$eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, $exists and $not on a field, and $and, $or and $nor around filters"

// Filter is a compiled filter. It never changes, and is safe for concurrent use.
type Filter struct{ root condition }

// Compile validates a filter. Its error names any operator that is not supported. An empty filter matches everything.
func Compile(filter bson.Raw) (*Filter, error) {
	if len(filter) == 0 {
		return &Filter{allOf(nil)}, nil
	}
	doc := bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: slices.Clone(filter)}
	if err := checkNesting(doc, 0); err != nil {
		return nil, err
	}
	root, err := compileEach(doc, compileEntry)
	if err != nil {
		return nil, err
	}
	return &Filter{root}, nil
}

// Match reports whether MongoDB would find the document. Malformed BSON is read up to its first error.
func (f *Filter) Match(doc bson.Raw) bool { return f.root.matches(doc) }

// checkNesting limits the filter's depth. It also finds all malformed BSON, so the rest of Compile need not check for
// it.
func checkNesting(v bson.RawValue, depth int) error {
	switch v.Type {
	case bson.TypeCodeWithScope:
		_, v.Value = v.CodeWithScope()
	case bson.TypeEmbeddedDocument, bson.TypeArray:
	default:
		return nil
	}
	if depth == maxDepth {
		return fmt.Errorf("the filter is nested more than %d levels deep", maxDepth)
	}
	return bsonjson.Walk(v.Value, func(_ []byte, inner bson.RawValue) error { return checkNesting(inner, depth+1) })
}

// compileEach compiles each element of a document or an array. The result matches if all of them do.
func compileEach(v bson.RawValue, compile func(name string, v bson.RawValue) (condition, error)) (conditions allOf, err error) {
	err = bsonjson.Walk(v.Value, func(name []byte, v bson.RawValue) error {
		next, err := compile(string(name), v)
		conditions = append(conditions, next)
		return err
	})
	return conditions, err
}

func compileLogical(operator string, list bson.RawValue) (condition, error) {
	if operator != "$and" && operator != "$or" && operator != "$nor" {
		return nil, unsupported(operator)
	}
	errNotList := fmt.Errorf("%s needs a list of one or more filters", operator)
	if list.Type != bson.TypeArray {
		return nil, errNotList
	}
	conditions, err := compileEach(list, func(_ string, filter bson.RawValue) (condition, error) {
		if filter.Type != bson.TypeEmbeddedDocument {
			return nil, errNotList
		}
		return compileEach(filter, compileEntry)
	})
	switch {
	case len(conditions) == 0:
		return nil, errNotList
	case operator == "$and":
		return conditions, err
	case operator == "$or":
		return anyOf(conditions), err
	}
	return not{anyOf(conditions)}, err
}

// compileEntry compiles one entry of a filter, which is a logical operator or a condition on a field.
func compileEntry(name string, v bson.RawValue) (result condition, err error) {
	switch path := strings.Split(name, "."); {
	case strings.HasPrefix(name, "$"):
		return compileLogical(name, v)
	case len(path) > maxDepth:
		err = fmt.Errorf("the path has more than %d parts", maxDepth)
	case isOperatorDocument(v):
		result, err = compileOperators(path, v)
	default:
		result, err = compileOperator(path, "$eq", v)
	}
	if err != nil {
		return nil, fmt.Errorf("field %q: %w", name, err)
	}
	return result, nil
}

func compileOperators(path []string, operators bson.RawValue) (condition, error) {
	return compileEach(operators, func(operator string, v bson.RawValue) (condition, error) { return compileOperator(path, operator, v) })
}

var comparisons = map[string]orderings{"$eq": equal, "$gt": above, "$gte": above | equal, "$lt": below, "$lte": below | equal}

func compileOperator(path []string, operator string, v bson.RawValue) (condition, error) {
	switch operator {
	case "$eq", "$gt", "$gte", "$lt", "$lte":
		return field{path, comparison{comparisons[operator], v}}, checkOperand(v)
	case "$ne":
		return not{field{path, comparison{equal, v}}}, checkOperand(v)
	case "$in":
		values, err := compileSet(operator, v)
		return field{path, values}, err
	case "$nin":
		values, err := compileSet(operator, v)
		return not{field{path, values}}, err
	case "$exists":
		return compileExists(path, v)
	case "$not":
		return compileNot(path, v)
	}
	return nil, unsupported(operator)
}

func compileSet(operator string, list bson.RawValue) (set, error) {
	if list.Type != bson.TypeArray {
		return nil, fmt.Errorf("%s needs a list of values", operator)
	}
	var values set
	for c := bsonjson.Open(list.Value); c.Next(); {
		if isOperatorDocument(c.Value) {
			return nil, fmt.Errorf("%s needs a list of values, not of operators", operator)
		}
		if err := checkOperand(c.Value); err != nil {
			return nil, err
		}
		values = append(values, c.Value)
	}
	slices.SortFunc(values, compare)
	return values, nil
}

// compileExists is stricter than MongoDB, which treats the string "false" as true.
func compileExists(path []string, v bson.RawValue) (condition, error) {
	wanted, ok := v.BooleanOK()
	if n, isNumber := bsonjson.NumberOf(nil, v, bsonjson.Shortest); isNumber {
		wanted, ok = n.Compare(bsonjson.Number{}) != 0, true
	}
	switch {
	case !ok:
		return nil, errors.New("$exists needs true or false")
	case wanted:
		return field{path, exists{}}, nil
	}
	return not{field{path, exists{}}}, nil
}

func compileNot(path []string, v bson.RawValue) (condition, error) {
	if v.Type == bson.TypeRegex {
		return nil, errRegex
	}
	if !isOperatorDocument(v) {
		return nil, errors.New("$not needs operators, as in {$not: {$gt: 5}}")
	}
	inner, err := compileOperators(path, v)
	return not{inner}, err
}

var errRegex = errors.New("regular expressions ($regex) are not supported")

func checkOperand(v bson.RawValue) error {
	switch v.Type {
	case bson.TypeRegex:
		return errRegex
	case bson.TypeUndefined:
		return errors.New("MongoDB does not allow a comparison with undefined")
	}
	return nil
}

func unsupported(operator string) error {
	return fmt.Errorf("the operator %q is not supported here; expected %s", operator, supported)
}

// isOperatorDocument tells a document of operators, such as {$gt: 1}, from a value to compare with. A DBRef is a value,
// although its keys start with $.
func isOperatorDocument(v bson.RawValue) bool {
	if v.Type != bson.TypeEmbeddedDocument {
		return false
	}
	first := bsonjson.Open(v.Value)
	isDBRef := lookup(v.Value, "$ref").Type != missing && lookup(v.Value, "$id").Type != missing
	return first.Next() && bytes.HasPrefix(first.Name, []byte("$")) && !isDBRef
}
