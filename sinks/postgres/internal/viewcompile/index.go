package viewcompile

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
)

// hashable returns those of the columns whose types have a hash function.
func (c *compiler) hashable(t *table, columns []string) []string {
	return slices.DeleteFunc(slices.Clone(columns), func(name string) bool {
		return !c.accepts("select " + hash([]string{"null::" + t.column(name).Type}))
	})
}

func hash(values []string) string { return "hash_record_extended(row(" + list(values) + "), 0)" }

// lookup returns a condition that the table's columns equal the values, with NULL equal to NULL, and asks for an index
// that serves it. Other columns than a primary key's are indexed by their hash, because a B-tree cannot compare NULLs
// that way and has a limit on the length of a value.
func (c *compiler) lookup(t *table, alias string, columns, values []string) string {
	operator, conditions := "is not distinct from", []string{}
	if containsAll(t.primary, columns) {
		operator = "="
		t.indexColumns(columns)
	} else {
		conditions = append(conditions, c.hashLookup(t, alias, columns, values))
	}
	for i, column := range qualified(alias, columns) {
		conditions = append(conditions, fmt.Sprintf("%s %s %s", column, operator, values[i]))
	}
	return strings.Join(append(conditions, "true"), " and ")
}

// hashLookup returns a condition that holds if the columns equal the values, and seldom otherwise. It asks for an index.
func (c *compiler) hashLookup(t *table, alias string, columns, values []string) string {
	hashed := c.hashable(t, columns)
	if len(hashed) == 0 {
		return "true"
	}
	t.addIndex(viewplan.Index{Expression: hash(quoteAll(hashed))})
	hashedValues := mapped(hashed, func(name string) string { return values[slices.Index(columns, name)] })
	return hash(qualified(alias, hashed)) + " = " + hash(hashedValues)
}

// indexColumns asks for an index that finds rows by these columns, unless the primary key does.
func (t *table) indexColumns(columns []string) {
	servedByPrimaryKey := t.hasPrimaryKey() && containsAll(columns, t.primary[:min(len(columns), len(t.primary))])
	if len(columns) > 0 && !servedByPrimaryKey {
		t.addIndex(viewplan.Index{Columns: columns})
	}
}

func (t *table) addIndex(index viewplan.Index) {
	exists := slices.ContainsFunc(t.indexes, func(other viewplan.Index) bool {
		return other.Method == index.Method && other.Expression == index.Expression && slices.Equal(other.Columns, index.Columns)
	})
	if !exists {
		t.indexes = append(t.indexes, index)
	}
}

// linkIndexes returns the indexes that find a relation's rows whose values equal the other values. It returns none if
// Postgres cannot index any of the values.
func (c *compiler) linkIndexes(alias string, values, others []*node) []viewplan.Index {
	t := c.stored[alias]
	var short []string
	var rest []int
	for i, value := range values {
		if _, column := asReference(value); column != "" && (c.isPrimary(value) || c.isPrimary(others[i]) || !canBeLong(t.column(column).Type)) {
			short = appendNew(short, column)
		} else {
			rest = append(rest, i)
		}
	}
	var indexes []viewplan.Index
	if len(short) > 0 {
		indexes = append(indexes, viewplan.Index{Columns: short})
	}
	if t.hasPrimaryKey() && containsAll(short, t.primary) {
		return indexes
	}
	for _, i := range rest {
		if index, ok := c.valueIndex(t, values[i]); ok {
			return append(indexes, index)
		}
	}
	return indexes
}

func (c *compiler) isPrimary(value *node) bool {
	alias, column := asReference(value)
	return c.stored[alias] != nil && slices.Contains(c.stored[alias].primary, column)
}

var longType = regexp.MustCompile(`^(text|character|jsonb|bytea|bit|\S*citext)|\[\]`)

// canBeLong reports whether a type has values that are too long for a B-tree.
func canBeLong(typeName string) bool { return longType.MatchString(typeName) }

// valueIndex returns an index on one value of a table's rows, which takes a value of any length.
func (c *compiler) valueIndex(t *table, value *node) (viewplan.Index, bool) {
	_, column := asReference(value)
	value = proto.CloneOf(value)
	visit(value, func(n *node) bool {
		if of, name := asReference(n); of != "" {
			replace(n, pg.MakeColumnRefNode([]*node{pg.MakeStrNode(name)}, 0))
		}
		return true
	})
	index := viewplan.Index{Expression: text(value)}
	if column != "" {
		index = viewplan.Index{Columns: []string{column}}
	}
	// A hash index is slow to write if many rows have one value, so text gets a radix tree.
	switch typeName := c.describe(fmt.Sprintf("select %s from %s", text(value), t.name), 1)[0].Type; {
	case typeName == "text":
		index.Method = "spgist"
	case canBeLong(typeName):
		index.Method = "hash"
	}
	trial := fmt.Sprintf("create index on tidemark_trial using %s (%s)", cmp.Or(index.Method, "btree"), text(value))
	return index, c.accepts(createTemporary("tidemark_trial", t.columns) + "; " + trial)
}

// indexLink asks for the indexes of linkIndexes.
func (c *compiler) indexLink(alias string, values, others []*node) {
	t := c.stored[alias]
	for _, index := range c.linkIndexes(alias, values, others) {
		if index.Method == "" && index.Expression == "" {
			t.indexColumns(index.Columns)
		} else {
			t.addIndex(index)
		}
	}
}
