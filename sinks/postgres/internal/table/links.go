package table

import (
	"slices"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// For each of a table's own foreign keys, inspectReferences returns the table that it refers to, that table's mapped name
// (if it is mapped), the condition that joins a referring row r to a row t, and the condition that r refers to a row at all.
const inspectReferences = `
select confrelid::regclass, ($2::text[])[array_position(` + mappedOIDs + `, confrelid)], k.matches, k.refers
from pg_constraint, lateral (
    select string_agg(format('r.%I = t.%I', a.attname, b.attname), ' and ') as matches,
           string_agg(format('r.%I is not null', a.attname), ' and ') as refers
    from unnest(conkey, confkey) k (referring, referred)
    join pg_attribute a on a.attrelid = conrelid and a.attnum = k.referring
    join pg_attribute b on b.attrelid = confrelid and b.attnum = k.referred) k
where contype = 'f' and conrelid = to_regclass($1) and conparentid = 0 order by conname`

// Reference is one of a table's own foreign keys.
type Reference struct {
	// Table is the quoted name of the table that it refers to. If that is mapped, it is the relation with the index
	// Relation of the mirror To.
	Table    string
	To       *Mirror
	Relation int
	// Join matches a referring row r with the row t that it refers to, and Refers is the condition that r refers to any.
	Join, Refers string
}

// addReferences records the rows of inspectReferences.
func (l *Layout) addReferences(t *Table, rows wire.Result) {
	for _, row := range rows {
		key := Reference{Table: string(row[0]), Join: string(row[2]), Refers: string(row[3])}
		key.To, key.Relation = l.Mirror.set.find(string(row[1]))
		t.References = append(t.References, key)
		toOwnAncestor := key.To == l.Mirror && l.Mirror.refersToOwnAncestor(key.Join, slices.Index(l.Tables, t), key.Relation)
		if key.To != nil && !toOwnAncestor {
			l.Linked, l.refersTo = true, append(l.refersTo, key.To.Target)
		}
	}
}

// find returns the mirror that has the table with this quoted name, and the table's index among its relations. It
// returns nil if the table is not mapped.
func (set *Set) find(name string) (*Mirror, int) {
	m := set.byTable[name]
	if m == nil {
		return nil, 0
	}
	return m, slices.Index(m.tableNames, name)
}

// ByTarget returns the mirror with this target's name, or nil.
func (set *Set) ByTarget(target string) *Mirror { return set.byTarget[target] }
