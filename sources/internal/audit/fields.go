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

const (
	// anyKey is the step of a path that stands for every key of a map. It is not *, because a user may write that in a
	// path by mistake, and must then be warned that it matches nothing.
	anyKey = "{key}"
	// hiddenName stands in a message for a name that may be data.
	hiddenName = "*"
)

// maxFields bounds the memory for documents whose field names are data, such as a map by user.
const maxFields = 20_000

var (
	unescape     = strings.NewReplacer(`\.`, `.`, `\\`, `\`)
	noSeparators = strings.NewReplacer("_", "", "-", "", " ", "", ".", "")
	// ordinaryName matches the field names that a program is likely to have chosen, unlike an address or an id.
	ordinaryName = regexp.MustCompile(`^[\pL_]{1,40}[0-9]{0,2}$`)
)

// Fields holds the dotted paths of some documents, and none of their values. Its zero value is empty.
type Fields struct {
	// isArray has an entry for each path. The elements of an array share the array's path.
	isArray map[string]bool
	// expected holds the paths that are recorded even beyond maxFields, and mapPaths those whose keys are all
	// recorded as anyKey.
	expected, mapPaths map[string]bool
}

// expect says that Has will be asked for the path. It must be called before Add.
func (f *Fields) expect(path string) {
	if f.expected == nil {
		f.expected, f.mapPaths = map[string]bool{}, map[string]bool{}
	}
	steps := strings.Split(unescape.Replace(path), ".")
	for i, step := range steps {
		f.expected[strings.Join(steps[:i+1], ".")] = true
		if step == anyKey {
			f.mapPaths[strings.Join(steps[:i], ".")] = true
		}
	}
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
	isMap := f.mapPaths[string(path)]
	if parent.Type == bson.TypeEmbeddedDocument && depth > 0 {
		path = append(path, '.')
	}
	for children := bsonjson.Open(parent.Value); children.Next(); {
		below := path
		if parent.Type == bson.TypeEmbeddedDocument {
			name := children.Name
			if isMap {
				name = []byte(anyKey)
			}
			below = append(below, name...)
			f.addPath(below, children.Value.Type == bson.TypeArray)
		}
		f.addChildren(below, children.Value, depth+1)
	}
}

func (f *Fields) addPath(path []byte, array bool) {
	wasArray, known := f.isArray[string(path)]
	if (known && array && !wasArray) || (!known && (len(f.isArray) < maxFields || f.expected[string(path)])) {
		f.isArray[string(path)] = array
	}
}

// Has reports whether a document had the path. It may name an array's element by number, and escape a dot in a
// field's name with a backslash.
func (f *Fields) Has(path string) bool {
	_, asWritten := f.isArray[f.recorded(path)]
	_, unescaped := f.isArray[f.recorded(unescape.Replace(path))]
	return asWritten || unescaped
}

// recorded returns a path as Add records it: without the numbers of elements, and with anyKey for the keys of maps.
func (f *Fields) recorded(path string) string {
	var steps []string
	for step := range strings.SplitSeq(path, ".") {
		switch parent := strings.Join(steps, "."); {
		case f.mapPaths[parent]:
			steps = append(steps, anyKey)
		case strings.Trim(step, "0123456789") != "" || !f.isArray[parent]:
			steps = append(steps, step)
		}
	}
	return strings.Join(steps, ".")
}

// Nearest returns the path that is most like the given one, or "" if no path ends in a similar name. A lower
// distance is nearer. A parent field whose name may be data, such as an email address, is returned as "*".
// Paths inside a masked or excluded field are never returned, since their names are part of that field's value.
func (f *Fields) Nearest(path string, hidden Exclusions) (nearest string, distance int) {
	wanted := f.recorded(unescape.Replace(path))
	var prefixes []string
	for _, e := range hidden {
		for _, p := range e.Paths {
			prefixes = append(prefixes, f.recorded(p)+".", f.recorded(unescape.Replace(p))+".")
		}
	}
	for _, candidate := range slices.Sorted(maps.Keys(f.isArray)) {
		inside := slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(candidate, prefix) })
		// The whole paths are compared too, since address_city may be meant for address.city.
		if inside || !similar(lastStep(wanted), lastStep(candidate)) && bare(wanted) != bare(candidate) {
			continue
		}
		if d := levenshtein.ComputeDistance(fold(wanted), fold(candidate)); nearest == "" || d < distance {
			nearest, distance = candidate, d
		}
	}
	steps, given := strings.Split(nearest, "."), strings.Split(wanted, ".")
	for i, step := range steps[:len(steps)-1] {
		if !ordinaryName.MatchString(step) && !slices.Contains(given, step) {
			steps[i] = hiddenName
		}
	}
	return strings.Join(steps, "."), distance
}

// bare returns a name or a path without its letter case and its separators.
func bare(name string) string { return noSeparators.Replace(fold(name)) }

func lastStep(path string) string { return path[strings.LastIndexByte(path, '.')+1:] }

// similar reports whether wanted could be a typing mistake for name. The two may differ in case and separators, in
// two letters (one in a short name), in the order of two letters, or by an added word.
func similar(wanted, name string) bool {
	a, b := bare(wanted), bare(name)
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
