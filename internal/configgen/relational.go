package configgen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/internal/sample"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// This file decides the tables of `init --relational`: which fields become columns, and which become child tables.

const (
	// maxChildDepth keeps the key of a map's entry within what Postgres can index, and the tables of a tree few.
	maxChildDepth = 4
	// columnsPerChild sets the limit on a collection's child tables from the limit on a table's columns.
	columnsPerChild = 5
)

// relation is a table or a child table.
type relation struct {
	name string
	// source is the path from the root of a document to the table's rows. It has anyKey for the entries of a map.
	source []string
	// path is where a child's array or map is in a row of its parent.
	path          []string
	entries, wrap bool
	comment       string
	// levels says, for each array or map on the way to the table's rows, whether it is a map.
	levels   []bool
	columns  []column
	children []*relation
	indexes  [][]string
	// spareColumns is how many more columns the table may get for nested fields.
	spareColumns int
}

// anyKey stands in a path for the keys of a map. No field has a NUL in its name.
const anyKey = "\x00"

// column is a column of a relation. Its Name and Path are set last, by nameColumns.
type column struct {
	mapping.Column
	path    []string // empty for the whole document or element
	field   *sample.Field
	comment string
}

// planner makes the relations of one collection.
type planner struct {
	references    references
	columnLimit   int
	spareChildren int
}

// planRelations returns a relation for each collection, with at most columnLimit columns in each table.
func planRelations(collections []*sample.Collection, columnLimit int) []*relation {
	roots := make([]*relation, len(collections))
	references := newReferences(collections)
	for i, c := range collections {
		p := planner{references: references, columnLimit: columnLimit, spareChildren: columnLimit / columnsPerChild}
		roots[i] = new(relation)
		if c.Documents > 0 {
			p.addMembers(roots[i], withCompoundID(c), c.Documents)
		}
	}
	nameRelations(collections, roots)
	return roots
}

// withCompoundID returns a collection's fields, after its _id if that is a document whose parts can have columns.
func withCompoundID(c *sample.Collection) sample.Members {
	members := c.Members
	if c.ID.Values.Only(sample.Object) && isRegular(c.ID) {
		members.Fields = slices.Concat([]*sample.Field{c.ID}, c.Fields)
	}
	return members
}

// addMembers maps the fields of the documents that are the table's rows. If some get no column, a last column holds the
// whole document.
func (p *planner) addMembers(r *relation, members sample.Members, documents int) {
	named := slices.DeleteFunc(slices.Clone(members.Fields), func(f *sample.Field) bool { return isStrayKey(f, documents) })
	fields := chosenFields(named, p.columnLimit)
	r.spareColumns = p.columnLimit - len(fields)
	for _, f := range fields {
		p.addField(r, f, []string{f.Name}, documents)
	}
	if members.MoreFields || len(fields) < len(members.Fields) {
		r.addWhole("for the other fields, which are too many, look like data, or cannot be named by a path")
	}
}

// isStrayKey reports whether a field is a map's entry among regular fields.
func isStrayKey(f *sample.Field, documents int) bool {
	return sample.LooksLikeData(f.Name) && 2*f.Values.Total() < documents
}

// isRegular reports whether a field's documents have fields, and every one of those can have a column.
func isRegular(f *sample.Field) bool {
	return len(f.Fields) > 0 && !f.MoreFields && !slices.ContainsFunc(f.Fields, func(member *sample.Field) bool {
		return !hasPath(member.Name) || isStrayKey(member, f.Documents())
	})
}

// isMap reports whether a field holds maps whose entries can be rows. Values of mixed types can share a jsonb column, but
// a mix of documents and other values is more likely a payload of several shapes than a map.
func isMap(f *sample.Field) bool {
	if f.Entries == nil || f.MoreFields {
		return false
	}
	items := f.Entries.Items()
	return items[sample.Object] == 0 || items.Only(sample.Object)
}

// addField maps the field at a path in a row. The field could have been in this many documents.
func (p *planner) addField(r *relation, f *sample.Field, path []string, documents int) {
	onlyDocuments, hasArrays := f.Items().Only(sample.Object), f.Values[sample.Array] > 0
	switch {
	case !onlyDocuments:
	case hasArrays && p.hasRoomForChild(r) && (len(f.Fields) > 0 || isMap(f)):
		child := p.addChild(r, path, false, describeValues(f, documents))
		child.wrap = f.Values[sample.Object] > 0
		p.addElements(child, f)
		return
	case !hasArrays && p.hasRoomForChild(r) && isMap(f):
		p.addEntries(r, f, path)
		return
	case !hasArrays && isRegular(f) && len(f.Fields)-1 <= r.spareColumns:
		r.spareColumns -= len(f.Fields) - 1
		for _, member := range f.Fields {
			p.addField(r, member, slices.Concat(path, []string{member.Name}), documents)
		}
		return
	}
	c := chooseColumn(f, slices.Concat(r.source, path), p.references)
	c.path, c.comment = path, joinComments(describeValues(f, documents), c.comment)
	r.columns = append(r.columns, c)
}

// addElements maps the documents in a field's arrays, which are the rows of child.
func (p *planner) addElements(child *relation, f *sample.Field) {
	switch {
	case f.Entries == nil:
		p.addMembers(child, f.Members, f.Documents())
	case p.hasRoomForChild(child):
		p.addEntries(child, f, nil)
	}
}

// addEntries adds a child with a row for each entry of the maps at a path.
func (p *planner) addEntries(r *relation, f *sample.Field, path []string) {
	values := f.Entries
	child := p.addChild(r, path, true, fmt.Sprintf("%d maps whose keys vary, with %d entries", f.Documents(), values.Values.Total()))
	if values.Values.Without(sample.Null).Only(sample.Object) && len(values.Fields) > 0 {
		p.addMembers(child, values.Members, values.Documents())
	} else {
		p.addField(child, values, nil, values.Values.Total())
	}
}

func (p *planner) hasRoomForChild(r *relation) bool {
	return p.spareChildren > 0 && len(r.levels) < maxChildDepth
}

func (p *planner) addChild(r *relation, path []string, entries bool, comment string) *relation {
	p.spareChildren--
	child := &relation{source: slices.Concat(r.source, path), path: path, entries: entries, comment: comment}
	if entries {
		child.source = append(child.source, anyKey)
	}
	child.levels = append(slices.Clone(r.levels), entries)
	r.children = append(r.children, child)
	return child
}

func (r *relation) addWhole(comment string) {
	r.columns = append(r.columns, column{Column: mapping.Column{Type: mapping.TypeJSONB}, comment: comment})
}

// withDescendants returns the relation, followed by its children and theirs.
func (r *relation) withDescendants() []*relation {
	all := []*relation{r}
	for _, child := range r.children {
		all = append(all, child.withDescendants()...)
	}
	return all
}

// nameRelations names every table and column. A collection has the first claim to a name, before any child table.
func nameRelations(collections []*sample.Collection, roots []*relation) {
	all := slices.Clone(roots)
	var originals []string
	for _, c := range collections {
		originals = append(originals, c.Name)
	}
	for i, root := range roots {
		for _, child := range root.withDescendants()[1:] {
			original := collections[i].Name + "." + strings.Join(child.source, ".")
			if len(child.path) == 0 && child.entries {
				original += ".entries"
			} else if len(child.path) == 0 {
				original += ".items"
			}
			all, originals = append(all, child), append(originals, original)
		}
	}
	for i, name := range distinctNames(originals, snakeTableName, nil) {
		all[i].name = name
		all[i].nameColumns()
	}
}

func (r *relation) nameColumns() {
	originals := make([]string, len(r.columns))
	for i, c := range r.columns {
		switch {
		case len(c.path) > 0:
			originals[i] = strings.Join(c.path, ".")
		case c.field != nil:
			originals[i] = "value"
		default:
			originals[i] = "doc"
		}
	}
	for i, name := range distinctNames(originals, snakeColumnName, slices.Concat(mapper.KeyNames(r.levels), mapper.SystemColumns)) {
		c := &r.columns[i]
		c.Name = name
		if !slices.Equal(c.path, []string{name}) {
			c.Path = dottedPath(c.path)
		}
	}
}

// dottedPath returns a path as the configuration spells it.
func dottedPath(path []string) string {
	if len(path) == 0 {
		return "."
	}
	escaped := make([]string, len(path))
	for i, name := range path {
		escaped[i] = mapper.FieldPath(name)
	}
	return strings.Join(escaped, ".")
}

func joinComments(comments ...string) string {
	return strings.Join(slices.DeleteFunc(comments, func(c string) bool { return c == "" }), "; ")
}
