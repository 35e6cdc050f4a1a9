package sample

import (
	"regexp"
	"slices"
)

// This file tells a map, whose keys are data, from a document whose fields a program has named.

const (
	// maxRegularNames is the most names that a nested document can have without being taken for a map.
	maxRegularNames = 100
	// earlyNames is the number of names at which a map is recognized by the look of its keys, before they use up memory.
	earlyNames = 16
	// minFreeNames is the fewest names that are taken for a map's keys only because each of them is rare.
	minFreeNames = 8
)

// LooksLikeData reports whether a field's name is a number, a date, an id or an address.
var LooksLikeData = regexp.MustCompile(`^[-+]?\d[\d\s.:/-]*$|^\d{4}-\d|\d{5}|[[:xdigit:]]{24}|[[:xdigit:]]{8}-[[:xdigit:]]{4}-|.@.|://`).MatchString

// Finish decides which of the nested documents are maps. Call it after the last Add.
func (c *Collection) Finish() {
	for _, f := range c.Fields {
		c.findMaps(f)
	}
}

func (c *Collection) findMaps(f *Field) {
	if f.namesLookLikeData() || f.namesAreRare() {
		c.makeMap(f)
	}
	if f.Entries != nil {
		c.findMaps(f.Entries)
	}
	for _, member := range f.Fields {
		c.findMaps(member)
	}
}

// hasTooManyNames reports whether the documents are known to be maps before the sample is complete.
func (f *Field) hasTooManyNames() bool {
	return len(f.Fields) >= maxRegularNames || len(f.Fields) == earlyNames && f.namesLookLikeData()
}

// namesLookLikeData reports whether most of the names do.
func (f *Field) namesLookLikeData() bool {
	var count int
	for _, member := range f.Fields {
		if LooksLikeData(member.Name) {
			count++
		}
	}
	return 2*count > len(f.Fields)
}

// namesAreRare reports whether there are many names, the average document has at most a third of them, and none is in
// nearly every document. Documents with a regular core and many optional fields fail the last test.
func (f *Field) namesAreRare() bool {
	var uses int
	for _, member := range f.Fields {
		uses += member.Values.Total()
	}
	hasCore := slices.ContainsFunc(f.Fields, func(member *Field) bool { return 10*member.Values.Total() >= 9*f.Documents() })
	return len(f.Fields) >= minFreeNames && 3*uses <= len(f.Fields)*f.Documents() && !hasCore
}

// makeMap merges all of f's members into its Entries.
func (c *Collection) makeMap(f *Field) {
	if f.Entries == nil {
		f.Entries = newField("")
		c.spareFields--
	}
	for _, member := range f.Fields {
		c.merge(f.Entries, member)
	}
	f.Fields, f.byName = nil, nil
}

// merge adds what from has counted to into, which is at the same depth. from must not be used afterwards.
func (c *Collection) merge(into, from *Field) {
	c.spareFields++
	into.Values.add(from.Values)
	into.Elements.add(from.Elements)
	into.MaxBytes = max(into.MaxBytes, from.MaxBytes)
	into.MoreFields = into.MoreFields || from.MoreFields
	into.failed |= from.failed
	for _, member := range from.Fields {
		if same := into.byName[member.Name]; same != nil {
			c.merge(same, member)
		} else {
			into.insert(member)
		}
	}
	if into.Entries != nil || from.Entries != nil || len(into.Fields) > maxRegularNames {
		c.makeMap(into)
	}
	if from.Entries != nil {
		c.merge(into.Entries, from.Entries)
	}
}
