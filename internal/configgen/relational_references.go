package configgen

import (
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/sample"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// maxReferenceBytes is the size up to which a value's text as an id is sure to be whole.
const maxReferenceBytes = 160

// references finds the collection that a field refers to, so that its column can be joined with that table's id.
type references struct {
	// byName has each sampled collection under its name in snake case.
	byName map[string]*sample.Collection
	// hasLegacyUUIDs and hasUUIDStrings say whether some collection has such _ids, which its id column holds as text.
	hasLegacyUUIDs, hasUUIDStrings bool
}

func newReferences(collections []*sample.Collection) references {
	r := references{byName: map[string]*sample.Collection{}}
	for _, c := range collections {
		if c.Documents > 0 {
			r.byName[strings.Join(words(c.Name), "_")] = c
			r.hasLegacyUUIDs = r.hasLegacyUUIDs || c.ID.Values[sample.LegacyUUID] > 0
			r.hasUUIDStrings = r.hasUUIDStrings || hasUUIDStrings(c.ID)
		}
	}
	return r
}

func hasUUIDStrings(f *sample.Field) bool {
	return f.Items()[sample.String] > 0 &&
		slices.ContainsFunc(f.StringReadings(), func(r mapping.Column) bool { return r.Type == mapping.TypeUUID })
}

// target returns the collection that a path such as customer, billingCustomerId, customer._id or tag_ids names, or nil.
func (r references) target(source []string) *sample.Collection {
	parts := words(strings.Join(source, " "))
	ownWords := len(words(lastName(source)))
	if n := len(parts); n > 0 && slices.Contains([]string{"id", "ids", "ref", "refs", "uuid"}, parts[n-1]) {
		parts = parts[:n-1]
	} else {
		parts = parts[max(0, n-ownWords):]
	}
	for i := range parts {
		name := strings.Join(parts[i:], "_")
		for _, spelling := range []string{name, name + "s", name + "es", strings.TrimSuffix(name, "y") + "ies"} {
			if c := r.byName[spelling]; c != nil {
				return c
			}
		}
	}
	return nil
}

// column returns the column for a single value or element of a field, if it may refer to documents and the usual type
// would not give the same value as their table's id.
func (r references) column(f *sample.Field, source []string) (c column, ok bool) {
	items := f.Items()
	if f.MaxBytes > maxReferenceBytes || !items.Only(sample.ObjectID, sample.String, sample.Int, sample.Long, sample.UUID, sample.LegacyUUID) {
		return c, false
	}
	var targetIDs sample.Tally
	if target := r.target(source); target != nil {
		targetIDs = target.ID.Values
	}
	named := isKey(lastName(source))
	switch {
	case items[sample.LegacyUUID] > 0 && r.hasLegacyUUIDs:
		return ofType(mapping.TypeID, legacyUUIDAdvice+" type: uuid"), true
	case idKind(targetIDs) == mapping.IDAny && sharesKind(items, targetIDs):
		return ofType(mapping.TypeID, ""), true
	case items[sample.LegacyUUID] > 0, targetIDs.Only(sample.UUID):
	case targetIDs.Only(sample.String) && (named || items[sample.UUID] > 0),
		r.hasUUIDStrings && hasUUIDStrings(f) && items.Only(sample.String, sample.UUID):
		return ofType(mapping.TypeText, ""), true
	case named && items[sample.ObjectID] > 0 && !items.Only(sample.ObjectID, sample.String):
		return ofType(mapping.TypeID, ""), true
	}
	return c, false
}

func sharesKind(a, b sample.Tally) bool {
	for kind := range a {
		if b[kind] > 0 {
			return true
		}
	}
	return false
}
