package table

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file is the one place that knows how the rows of one document are told apart in a child table.
//
// A row's place is the part of its key that follows the id: a position or a key for each array or map that its element is
// inside. A document's extent in a table says which places it should have rows in. For the usual child, whose place is one
// position, that is the number of rows. For any other it is a jsonb object with a member for each value of the first
// place column, which holds the extent for the remaining columns. An extent thus grows with the outer elements and the
// entries, and Postgres finds a row's place in it by a binary search for each level:
//
//	parent_position, position    {"0": 2, "3": 1}    two rows in the first outer element, and one in the fourth
//	key                          {"colour": 1, "size": 1}

// placeColumns returns the key's columns after the id. The parent has none.
func (r Relation) placeColumns() []mapper.SQLColumn { return r.Columns[r.IDColumns:r.Keys] }

func isPosition(c mapper.SQLColumn) bool { return c.OID == pgtype.Int4OID }

// HasSimplePlaces reports whether a document's rows are numbered from 0 by a single column, or the table is the parent.
func (r Relation) HasSimplePlaces() bool {
	places := r.placeColumns()
	return len(places) == 0 || (len(places) == 1 && isPosition(places[0]))
}

// memberColumns returns how many of the place columns give the names of members in an extent. A last position does not.
func (r Relation) memberColumns() int {
	places := r.placeColumns()
	if len(places) > 0 && isPosition(places[len(places)-1]) {
		return len(places) - 1
	}
	return len(places)
}

// storedPlaces returns the SQL for each place column of a stored row t.
func (t *Table) storedPlaces() (places []string) {
	for _, name := range t.KeyNames()[t.Relation.IDColumns:] {
		places = append(places, "t."+name)
	}
	return places
}

// OutsideExtent returns the condition that a stored row t is not in the extent for which extent is the SQL. No row is in
// an extent that is NULL.
func (t *Table) OutsideExtent(extent string) string {
	r, places := t.Relation, t.storedPlaces()
	position, members := "0", places[:r.memberColumns()]
	if len(members) < len(places) {
		position = places[len(members)]
	}
	for i, c := range r.placeColumns()[:len(members)] {
		if isPosition(c) { // the column may be numeric, and 1.0 is the position 1
			members[i] += "::bigint"
		}
		members[i] += "::text"
	}
	count := extent
	if len(members) > 0 {
		count = fmt.Sprintf("(%s #>> array[%s])::bigint", extent, strings.Join(members, ", "))
	}
	return fmt.Sprintf("%s not between 0 and coalesce(%s, 0) - 1", position, count)
}

// addPlaceStatements sets the statements that find and delete rows by their places.
func (t *Table) addPlaceStatements() {
	r, own, outside := t.Relation, t.IDIs("t", "r.id"), t.OutsideExtent("r.extent")
	places := t.storedPlaces()
	surplus := fmt.Sprintf("from (select unnest($1) id, unnest($2) extent) r,\nlateral (select %s from %s t where %s and %s",
		strings.Join(places, ", "), r.Name, own, outside)
	t.Surplus = "select r.id::text, 0, true " + surplus + " limit 1) t"
	if len(places) == 0 {
		return
	}
	t.SurplusPage = "select r.id::text, t.* " + surplus + " offset 0) t limit $3"

	given, same := []string{"unnest($1) id"}, []string{own}
	for i, place := range places {
		given = append(given, fmt.Sprintf("unnest($%d) p%d", i+2, i))
		same = append(same, place+" = "+t.asStored(r.IDColumns+i, fmt.Sprint("r.p", i)))
	}
	t.DeleteAt = fmt.Sprintf("delete from %s t using (select %s) r where %s", r.Name, strings.Join(given, ", "), strings.Join(same, " and "))

	extents := "unnest($1, $2) r (id, extent) where " + t.hasID + " and "
	if r.HasOrigin() { // hasID would be a second join with the ids
		extents = "unnest((select $1), (select $2)) r (id, extent) where "
	}
	t.Trim = fmt.Sprintf("delete from %s t using %s%s and %s", r.Name, extents, own, outside)
}

// Extents builds the parameters that pair documents' ids with their extents in one table.
type Extents struct {
	relation *Relation
	ids      IDs
	values   *wire.Array
}

// NewExtents returns an empty list for the relation with that index.
func (m *Mirror) NewExtents(relation int) Extents {
	r := &m.Relations[relation]
	if r.HasSimplePlaces() {
		return Extents{r, m.NewIDs(), wire.NewBigintArray()}
	}
	return Extents{r, m.NewIDs(), wire.NewArray(pgtype.JSONBArrayOID, pgtype.JSONBOID, 0)}
}

// Add adds a document, given its encoded id and all of its rows in the table.
func (e Extents) Add(id []byte, rows mapper.Rows) {
	e.ids.Add(id)
	if e.relation.HasSimplePlaces() {
		e.values.AddBigint(int64(rows.Count))
	} else {
		e.values.AddBytes(e.relation.extentJSON(rows))
	}
}

// Len returns the number of documents.
func (e Extents) Len() int { return e.ids.Len() }

// Params returns the array of ids and the array of extents.
func (e Extents) Params() (ids, extents wire.Param) { return e.ids.Param(), e.values.Param() }

const jsonbVersion = 1

// extentJSON returns the extent of one document's rows, as binary jsonb. The rows are in the order of the document, so
// those inside one outer element follow each other.
func (r Relation) extentJSON(rows mapper.Rows) []byte {
	out, columns := []byte{jsonbVersion, '{'}, r.placeColumns()[:r.memberColumns()]
	// open holds the place of the member that is being written, and count its rows so far.
	open, place, count := make([][]byte, len(columns)), make([][]byte, len(columns)), int64(0)
	closeMembers := func(from int) {
		out = append(strconv.AppendInt(out, count, 10), strings.Repeat("}", len(columns)-1-from)...)
	}
	for rest := rows.Data; len(rest) > 0; count++ {
		var row []byte
		row, rest = wire.CutRow(rest)
		r.cutPlace(place, row)
		shared := 0
		for shared < len(columns) && bytes.Equal(open[shared], place[shared]) {
			shared++
		}
		if shared == len(columns) {
			continue
		}
		if count > 0 {
			closeMembers(shared)
			out = append(out, ',')
		}
		for i := shared; i < len(columns); i++ {
			if i > shared {
				out = append(out, '{')
			}
			out = append(bsonjson.AppendString(out, []byte(wire.FieldText(columns[i].OID, place[i]))), ':')
		}
		open, place, count = place, open, 0
	}
	if count > 0 {
		closeMembers(0)
	}
	return append(out, '}')
}

// cutPlace fills place with the first fields of an encoded row's place.
func (r Relation) cutPlace(place [][]byte, row []byte) {
	rest := row[wire.CountBytes:]
	for range r.IDColumns {
		_, rest = wire.CutField(rest)
	}
	for i := range place {
		place[i], rest = wire.CutField(rest)
	}
}

// Descendants returns the indexes of a relation's children, of theirs, and so on. Each comes after its own descendants,
// which is the order in which their rows can be deleted if they refer to their parents'.
func (m *Mirror) Descendants(relation int) (found []int) {
	for child := relation + 1; child < len(m.Relations); child++ {
		if m.Mapping.Parent(child) == relation {
			found = append(append(found, m.Descendants(child)...), child)
		}
	}
	return found
}

// refersToOwnAncestor reports whether a foreign key between two of the mirror's relations ties each row to the row of the
// document or the element that it is inside. Such a key holds whenever a document's rows are written together.
func (m *Mirror) refersToOwnAncestor(join string, from, to int) bool {
	return slices.Contains(m.Descendants(to), from) && joinsOwnKey(join, m.Relations[from], m.Relations[to])
}
