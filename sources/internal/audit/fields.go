package audit

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

// maxFields bounds the memory for documents whose field names are data, such as a map by user.
const maxFields = 20_000

var (
	unescape     = strings.NewReplacer(`\.`, `.`, `\\`, `\`)
	noSeparators = strings.NewReplacer("_", "", "-", "", " ", "")
	// ordinaryName matches the field names that a program is likely to have chosen, unlike an address or an id.
	ordinaryName = regexp.MustCompile(`^[\pL_]{1,40}[0-9]{0,2}$`)
)

// Fields holds the dotted paths of some documents, and none of their values. Its zero value is empty.
type Fields struct {
	// isArray has an entry for each path. The elements of an array share the array's path.
	isArray map[string]bool
}

// Add records the paths of a document. It stops at malformed BSON.
func (f *Fields) Add(doc bson.Raw) {
	if f.isArray == nil {
		f.isArray = map[string]bool{}
	}
	f.addChildren(nil, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}, 0)
}

func (f *Fields) addChildren(path []byte, parent bson.RawValue, depth int) {
	if depth >= bsonjson.MaxDepth || (parent.Type != bson.TypeEmbeddedDocument && parent.Type != bson.TypeArray) {
		return
	}
	if parent.Type == bson.TypeEmbeddedDocument && depth > 0 {
		path = append(path, '.')
	}
	for children := bsonjson.Open(parent.Value); children.Next(); {
		below := path
		if parent.Type == bson.TypeEmbeddedDocument {
			below = append(below, children.Name...)
			f.addPath(below, children.Value.Type == bson.TypeArray)
		}
		f.addChildren(below, children.Value, depth+1)
	}
}

func (f *Fields) addPath(path []byte, array bool) {
	wasArray, known := f.isArray[string(path)]
	if (known && array && !wasArray) || (!known && len(f.isArray) < maxFields) {
		f.isArray[string(path)] = array
	}
}

// Has reports whether a document had the path. It may name an array's element by number, and escape a dot in a
// field's name with a backslash.
func (f *Fields) Has(path string) bool {
	_, asWritten := f.isArray[f.withoutIndexes(path)]
	_, unescaped := f.isArray[f.withoutIndexes(unescape.Replace(path))]
	return asWritten || unescaped
}

func (f *Fields) withoutIndexes(path string) string {
	var steps []string
	for step := range strings.SplitSeq(path, ".") {
		if strings.Trim(step, "0123456789") != "" || !f.isArray[strings.Join(steps, ".")] {
			steps = append(steps, step)
		}
	}
	return strings.Join(steps, ".")
}

// Nearest returns the path that is most like the given one, or "" if no path ends in a similar name. A lower
// distance is nearer. A parent field whose name may be data, such as an email address, is returned as "*".
// Paths inside a masked or excluded field are never returned, since their names are part of that field's value.
func (f *Fields) Nearest(path string, hidden Exclusions) (nearest string, distance int) {
	wanted := f.withoutIndexes(unescape.Replace(path))
	var prefixes []string
	for _, e := range hidden {
		for _, p := range e.Paths {
			prefixes = append(prefixes, f.withoutIndexes(p)+".", f.withoutIndexes(unescape.Replace(p))+".")
		}
	}
	for _, candidate := range slices.Sorted(maps.Keys(f.isArray)) {
		inside := slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(candidate, prefix) })
		if inside || !similar(lastStep(wanted), lastStep(candidate)) {
			continue
		}
		if d := levenshtein.ComputeDistance(fold(wanted), fold(candidate)); nearest == "" || d < distance {
			nearest, distance = candidate, d
		}
	}
	steps, given := strings.Split(nearest, "."), strings.Split(wanted, ".")
	for i, step := range steps[:len(steps)-1] {
		if !ordinaryName.MatchString(step) && !slices.Contains(given, step) {
			steps[i] = "*"
		}
	}
	return strings.Join(steps, "."), distance
}

func lastStep(path string) string { return path[strings.LastIndexByte(path, '.')+1:] }

// similar reports whether wanted could be a typing mistake for name. The two may differ in case and separators, in
// two letters (one in a short name), in the order of two letters, or by an added word.
func similar(wanted, name string) bool {
	a, b := noSeparators.Replace(fold(wanted)), noSeparators.Replace(fold(name))
	length := min(utf8.RuneCountInString(a), utf8.RuneCountInString(b))
	switch distance := levenshtein.ComputeDistance(a, b); {
	case distance == 0, distance == 1 && length > 1, distance == 2 && length > 4:
		return true
	case distance == 2 && slices.Equal(sortedLetters(a), sortedLetters(b)):
		return true
	}
	return length > 2 && ordinaryName.MatchString(name) && (strings.Contains(a, b) || strings.Contains(b, a))
}

func sortedLetters(name string) []rune { return slices.Sorted(slices.Values([]rune(name))) }
