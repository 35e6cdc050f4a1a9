package fromconnector

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/where"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// eventFilter is a $match on change events. Once an event's operation and collection are given, what remains of it is
// a filter on the document, which is what a route has.
type eventFilter bson.D

const documentPrefix = "fullDocument."

// rule is what an eventFilter lets through of one collection.
type rule struct {
	operations []pipeline.Op
	// where applies to each of the operations but deletes.
	where bson.D
	drops bool
}

var errUnknownCondition = errors.New("has a $match that tidemark has no counterpart of; " +
	"only conditions on operationType, ns and the fields of fullDocument are carried over")

func (f eventFilter) ruleFor(ns pipeline.Namespace, updatesHaveDocuments bool) (r rule, _ error) {
	for _, op := range []pipeline.Op{pipeline.OpInsert, pipeline.OpUpdate, pipeline.OpReplace, pipeline.OpDelete, pipeline.OpDrop} {
		isWrite := op != pipeline.OpDelete && op != pipeline.OpDrop
		e := event{op, ns, isWrite && (op != pipeline.OpUpdate || updatesHaveDocuments)}
		left, err := e.all(bson.D(f))
		switch {
		case err != nil:
			return r, err
		case left.never:
			continue
		case op == pipeline.OpDrop:
			r.drops = true
			continue
		case isWrite && len(r.operations) > 0 && !reflect.DeepEqual(left.filter, r.where):
			return r, errors.New("has other conditions for one operation than for another, and a route has one where")
		case isWrite:
			r.where = left.filter
		}
		r.operations = append(r.operations, op)
	}
	return r, nil
}

// event is what is known of a change event without its document.
type event struct {
	op          pipeline.Op
	ns          pipeline.Namespace
	hasDocument bool
}

// remaining is what the document must match. If never is false and filter is empty, every document does.
type remaining struct {
	never  bool
	filter bson.D
}

func (r remaining) always() bool { return !r.never && len(r.filter) == 0 }

// all evaluates conditions that must all hold.
func (e event) all(conditions bson.D) (remaining, error) {
	var kept bson.D
	never := false
	for _, condition := range conjuncts(conditions) {
		left, err := e.evaluate(condition)
		if err != nil {
			return remaining{}, err
		}
		never, kept = never || left.never, append(kept, left.filter...)
	}
	if never {
		return remaining{never: true}, nil
	}
	for i, condition := range kept {
		if slices.ContainsFunc(kept[:i], func(earlier bson.E) bool { return earlier.Key == condition.Key }) {
			var each bson.A // A mapping cannot have a key twice.
			for _, condition := range kept {
				each = append(each, bson.D{condition})
			}
			return remaining{filter: bson.D{{Key: "$and", Value: each}}}, nil
		}
	}
	return remaining{filter: kept}, nil
}

func (e event) evaluate(condition bson.E) (remaining, error) {
	path, inDocument := strings.CutPrefix(condition.Key, documentPrefix)
	switch {
	case condition.Key == "$or", condition.Key == "$nor":
		return e.either(condition)
	case inDocument && e.hasDocument:
		return remaining{filter: bson.D{{Key: path, Value: condition.Value}}}, nil
	case inDocument, condition.Key == "fullDocument" && usesOnly(condition.Value, "$exists"):
		return e.test(condition)
	}

	text, isText := map[string]string{"operationType": string(e.op), "ns.db": e.ns.Database, "ns.coll": e.ns.Collection}[condition.Key]
	regex, err := regexIn(condition.Value)
	switch {
	case err != nil:
		return remaining{}, err
	case strings.HasPrefix(condition.Key, "ns") && hasPlaceholder(e.ns.String()):
		return remaining{}, errUndecided
	case isText && regex != nil && (text == anyOther || strings.Contains(text, "{")):
		return remaining{}, errUndecided
	case isText && regex != nil:
		return remaining{never: !regex.whole.MatchString(text)}, nil
	case (isText || condition.Key == "ns") && usesOnly(condition.Value, "$eq", "$ne", "$in", "$nin", "$exists", "db", "coll"):
		return e.test(condition)
	}
	return remaining{}, errUnknownCondition
}

// either evaluates $or or $nor.
func (e event) either(condition bson.E) (remaining, error) {
	branches, ok := documents(condition.Value)
	if !ok {
		return remaining{}, errUnknownCondition
	}
	isOr, someHolds := condition.Key == "$or", false
	var open bson.A
	var last remaining
	for _, branch := range branches {
		left, err := e.all(branch)
		if err != nil {
			return remaining{}, err
		}
		someHolds = someHolds || left.always()
		if len(left.filter) > 0 {
			open, last = append(open, left.filter), left
		}
	}
	switch {
	case someHolds || len(open) == 0:
		return remaining{never: someHolds != isOr}, nil
	case isOr && len(open) == 1:
		return last, nil
	}
	return remaining{filter: bson.D{{Key: condition.Key, Value: open}}}, nil
}

// test evaluates a condition that does not depend on the document's fields.
func (e event) test(condition bson.E) (remaining, error) {
	known := bson.D{
		{Key: "operationType", Value: string(e.op)},
		{Key: "ns", Value: bson.D{{Key: "db", Value: e.ns.Database}, {Key: "coll", Value: e.ns.Collection}}},
	}
	if e.hasDocument {
		known = append(known, bson.E{Key: "fullDocument", Value: bson.D{}})
	}
	document, documentErr := bson.Marshal(known)
	raw, filterErr := bson.Marshal(bson.D{condition})
	if documentErr != nil || filterErr != nil {
		return remaining{}, errUnknownCondition
	}
	compiled, err := where.Compile(raw)
	if err != nil {
		return remaining{}, errors.New("has an operator that a route's where lacks, such as $regex on a field of the document")
	}
	return remaining{never: !compiled.Match(document)}, nil
}

// usesOnly reports whether a condition's value is a string, or a document with only the given keys.
func usesOnly(value any, keys ...string) bool {
	if _, isText := value.(string); isText {
		return true
	}
	operators, isDocument := value.(bson.D)
	return isDocument && !slices.ContainsFunc(operators, func(operator bson.E) bool { return !slices.Contains(keys, operator.Key) })
}

// documents returns the elements of an array of documents that is not empty.
func documents(value any) (all []bson.D, ok bool) {
	array, _ := value.(bson.A)
	for _, element := range array {
		document, isDocument := element.(bson.D)
		if !isDocument {
			return nil, false
		}
		all = append(all, document)
	}
	return all, len(all) > 0
}

// regexIn returns nil unless a condition's value is a regular expression and nothing else.
func regexIn(value any) (*expression, error) {
	regex, isRegex := value.(bson.Regex)
	if operators, isDocument := value.(bson.D); isDocument && usesOnly(operators, "$regex", "$options") {
		for _, operator := range operators {
			text, isText := operator.Value.(string)
			inner, isInnerRegex := operator.Value.(bson.Regex)
			switch {
			case operator.Key == "$options":
				regex.Options += text
			case isText, isInnerRegex:
				regex.Pattern, regex.Options, isRegex = text+inner.Pattern, regex.Options+inner.Options, true
			}
		}
	}
	switch {
	case !isRegex:
		return nil, nil
	case strings.Trim(regex.Options, "ims") != "":
		return nil, errJavaOnly
	}
	return compileSearch(regex.Pattern, strings.Contains(regex.Options, "i"))
}

// mentioned returns the names with which the filter compares a database and a collection.
func (f eventFilter) mentioned() (databases, collections []string) {
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case string:
			if path == ".ns.db" && !slices.Contains(databases, value) {
				databases = append(databases, value)
			}
			if path == ".ns.coll" && !slices.Contains(collections, value) {
				collections = append(collections, value)
			}
		case bson.A:
			for _, element := range value {
				walk(path, element)
			}
		case bson.D:
			for _, e := range value {
				switch {
				case e.Key == "$regex", e.Key == "$options":
				case strings.HasPrefix(e.Key, "$"):
					walk(path, e.Value)
				default:
					walk(path+"."+e.Key, e.Value)
				}
			}
		}
	}
	walk("", bson.D(f))
	return databases, collections
}

// filter is a route's where.
type filter bson.D

// MarshalYAML writes the filter as Extended JSON, with quotes only where YAML needs them.
func (f filter) MarshalYAML() (any, error) {
	text, err := bson.MarshalExtJSON(bson.D(f), false, false)
	var document yaml.Node
	if err != nil || yaml.Unmarshal(text, &document) != nil {
		return nil, errUnknownCondition
	}
	var unquote func(node *yaml.Node)
	unquote = func(node *yaml.Node) {
		if node.Kind == yaml.ScalarNode {
			node.Style, node.Value = 0, literal(node.Value)
		}
		for _, child := range node.Content {
			unquote(child)
		}
	}
	unquote(&document)
	return document.Content[0], nil
}
