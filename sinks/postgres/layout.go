package postgres

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
)

// layout is what a mirror must know of its tables, as they are, in order to write them.
type layout struct {
	stamp *catalogStamp // the state of the catalog that the rest was read from

	tables    []*tableSQL // for each relation
	otherKeys bool        // one has unique keys besides its own
	copyable  bool        // a binary COPY means the same as an insert
	anyOrder  bool        // nothing can tell in what order, or by how many statements, rows are written

	// The rest is from readDependencies.
	triggers      bool // one has a trigger or a rule
	cascades      bool // a delete from one can remove or change mapped rows of other documents
	keepsChildren bool // a child's rows are updated in place
	oneByOne      bool // each change needs statements of its own
	oneLane       bool // changes to different documents must keep the source's order
	// deferrable holds the qualified names of the tables' keys and foreign keys that can be deferred.
	deferrable []string

	// undeletable holds the places of the tables whose row-level security has no policy for DELETE.
	undeletable []int
}

// tableSQL holds the statements for one table. Names come into them quoted, and only as arguments of a
// constant format.
type tableSQL struct {
	relation
	dependents
	id, idType string // the first column, and its stored type
	// match joins a stored row t to the row r of source that has its key.
	match string
	// comparedAs has the type in which each column is compared.
	comparedAs []string
	copy       string
	// These take params, and replace then takes the ids to delete. differing returns the id and position
	// of each row that is not stored as given, and whether it is stored at all. A child's upsert leaves
	// alone the rows that are stored as given.
	insert, upsert, replace, differing string
	// These take ids. removeAt also takes positions, and surplus how many rows each id should have: it
	// returns the id and position of any other. trim takes the same, and deletes those.
	remove, removeAt, surplus, trim string
	// These return the first page of ids, and the one after an id.
	firstPage, nextPage string
}

func newTableSQL(r relation, stored map[string]storedColumn) *tableSQL {
	var names, types, sets, same, have, want []string
	values, from, params := r.source()
	for i, c := range r.columns {
		name, as := quote(c.Name), stored[c.Name].comparedAs(c)
		names, types = append(names, name), append(types, as)
		if i >= r.keys {
			have, want = append(have, "t."+name+"::"+as), append(want, values[i]+"::"+as)
			sets = append(sets, name+" = excluded."+name)
			same = append(same, fmt.Sprintf("t.%s::%s is not distinct from %s::%[2]s", name, as, values[i]))
		}
	}
	// An id is cast to its column's type, so that the index serves.
	id, idType, list := names[0], stored[r.columns[0].Name].bare, strings.Join(names, ", ")
	t := &tableSQL{
		relation: r, id: id, idType: idType, comparedAs: types,
		copy:   fmt.Sprintf("copy %s (%s) from stdin (format binary)", r.name, list),
		insert: fmt.Sprintf("insert into %s as t (%s) select %s from %s where true", r.name, list, strings.Join(values, ", "), from),
		// A planner that saw how many ids there are would scan a child that has no statistics yet, every time.
		remove: fmt.Sprintf("delete from %s where %s = any((select $1)::%s[])", r.name, id, idType),
	}
	spelt := "t." + id
	if stored[r.columns[0].Name].oid == pgtype.NumericOID { // a sweep would take 7.00 for the id of no document
		spelt = "trim_scale(" + spelt + ")"
	}
	page := func(which string) string {
		return fmt.Sprintf("select %s::text from %s t where t.%s %s order by t.%[3]s limit %[5]d", spelt, r.name, id, which, pageRows)
	}
	t.firstPage, t.nextPage = page("is not null"), page("> $1")

	own := fmt.Sprintf("t.%s = r.c0::%s", id, idType)
	wanted, position, match := "0", "0", own
	if r.keys == 1 {
		overwrite := fmt.Sprintf(" on conflict (%s) do update set %s", id, strings.Join(sets, ", "))
		t.upsert = t.insert + overwrite
		// The count makes the deletes run first, so that a unique index of the user's own sees a value leave
		// before it comes back in another row.
		t.replace = fmt.Sprintf(`with gone as (delete from %s where %s = any($%d::%s[]) returning 1)
%s and (select count(*) from gone) >= 0%s`, r.name, id, params+1, idType, t.insert, overwrite)
	} else {
		wanted, position = "r.c1", "t."+names[1]
		match += " and " + position + " = r.c1"
		t.removeAt = fmt.Sprintf("delete from %s t using (select unnest($1) c0, unnest($2) c1) r where %s", r.name, match)
		t.trim = fmt.Sprintf("delete from %s t using unnest($1, $2) r (c0, n) where t.%s = any((select $1)::%s[]) and %s and %s not between 0 and r.n - 1",
			r.name, id, idType, own, position)
		// Rows are compared by their bytes, since 1.0 equals 1.00. The unchanged ones are left out before the
		// insert, which would fire triggers even for them.
		t.upsert = fmt.Sprintf(`%s and not exists (select from %s t where %s and record_image_eq(row(%s), row(%s)) offset 0)
on conflict (%s, %s) do update set %s`,
			t.insert, r.name, match, strings.Join(have, ", "), strings.Join(want, ", "), id, names[1], strings.Join(sets, ", "))
	}
	t.match = match
	// LIMIT and OFFSET keep each subquery a lookup in the index, whatever the statistics say.
	t.differing = fmt.Sprintf(`select r.c0::text, %s, t.same is not null from %s
left join lateral (select %s as same from %s t where %s limit 1) t on true where t.same is not true`,
		wanted, from, strings.Join(same, " and "), r.name, match)
	t.surplus = fmt.Sprintf(`select r.c0::text, t.at from (select unnest($1) c0, unnest($2) n) r,
lateral (select %[1]s as at from %[2]s t where %[3]s and %[1]s not between 0 and r.n - 1 offset 0) t`, position, r.name, own)
	return t
}

func (r relation) quotedColumns() (names []string) {
	for _, c := range r.columns {
		names = append(names, quote(c.Name))
	}
	return names
}

// source returns the expressions and the FROM list that make rows of params. Each column is an array of
// its values. Postgres has no arrays of arrays, so a column of arrays is three: which rows have one, the
// row of each element, and the elements.
func (r relation) source() (values []string, from string, params int) {
	var columns, joins strings.Builder
	for i, c := range r.columns {
		params++
		fmt.Fprintf(&columns, "unnest($%d) c%d, ", params, i)
		if c.ArrayOID != 0 {
			values = append(values, fmt.Sprintf("r.c%d", i))
			continue
		}
		values = append(values, fmt.Sprintf("(case when r.c%d then coalesce(a%[1]d.v, '{}') end)", i))
		fmt.Fprintf(&joins, `
left join (select n, array_agg(v order by i) v from unnest($%d, $%d) with ordinality e (n, v, i) group by n) a%d on a%[3]d.n = r.n`,
			params+1, params+2, i)
		params += 2
	}
	if joins.Len() > 0 {
		columns.WriteString("generate_series(1, cardinality($1)) n")
	}
	return values, "(select " + strings.TrimSuffix(columns.String(), ", ") + ") r" + joins.String(), params
}

// params turns rows into what source reads.
func (r relation) params(rows mapper.Rows) []param {
	sizes := make([]int, len(r.columns))
	r.eachField(rows, func(_, column int, field []byte) { sizes[column] += len(field) })
	arrays := make([][]*array, len(r.columns))
	for i, c := range r.columns {
		if c.ArrayOID != 0 {
			arrays[i] = []*array{newArray(c.ArrayOID, c.OID, sizes[i])}
		} else {
			arrays[i] = []*array{newArray(pgtype.BoolArrayOID, pgtype.BoolOID, 0), newBigints(), newArray(c.OID, elementOIDs[c.OID], sizes[i])}
		}
	}
	r.eachField(rows, func(row, column int, field []byte) {
		into := arrays[column]
		if len(into) == 1 || isNull(field) {
			into[0].addField(field)
			return
		}
		into[0].addText("\x01")
		if value := field[lengthBytes:]; binary.BigEndian.Uint32(value) > 0 { // an empty one has no dimension
			for rest := value[arrayHeader:]; len(rest) > 0; {
				field, rest = cutField(rest)
				into[1].addBigint(int64(row + 1))
				into[2].addField(field)
			}
		}
	})
	var params []param
	for _, column := range arrays {
		for _, a := range column {
			params = append(params, a.param())
		}
	}
	return params
}

func (r relation) eachField(rows mapper.Rows, visit func(row, column int, field []byte)) {
	rest := rows.Data
	for row := range rows.Count {
		rest = rest[countBytes:]
		for column := range r.columns {
			var field []byte
			field, rest = cutField(rest)
			visit(row, column, field)
		}
	}
}

var elementOIDs = map[uint32]uint32{
	pgtype.TextArrayOID: pgtype.TextOID, pgtype.BoolArrayOID: pgtype.BoolOID, pgtype.Int4ArrayOID: pgtype.Int4OID,
	pgtype.Int8ArrayOID: pgtype.Int8OID, pgtype.NumericArrayOID: pgtype.NumericOID, pgtype.Float8ArrayOID: pgtype.Float8OID,
	pgtype.TimestamptzArrayOID: pgtype.TimestamptzOID, pgtype.DateArrayOID: pgtype.DateOID, pgtype.UUIDArrayOID: pgtype.UUIDOID,
	pgtype.ByteaArrayOID: pgtype.ByteaOID, pgtype.JSONBArrayOID: pgtype.JSONBOID,
}
