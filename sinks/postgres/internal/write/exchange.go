package write

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Postgres checks a unique key row by row, so rows that exchange values of the key cannot be updated in any order. These
// ways are tried in turn, and each keeps the user's columns and the rows that refer to the exchanged ones:
//
//  1. One statement updates all the rows, which works if the key is deferrable (writeTogether).
//  2. One statement deletes the rows and inserts them again, if nothing is attached to the table (reinsertion).
//  3. The rows first get NULL, or else a value that no row has. Triggers see that update (temporaryUpdates).
//  4. Way 2 with the user's columns carried over, if the table has no trigger, no policy and no foreign key that acts on
//     a delete. Other writers of the table then wait until the attempt ends.
//
// Each is tried in a savepoint, which is kept only if every row that was touched then reaches its document's state.

// maxExchangeRounds bounds how often an exchange is tried again without the changes that made it fail.
const maxExchangeRounds = 8

// readKeyColumns returns the columns that an index depends on, last first, and whether a foreign key refers to each.
const readKeyColumns = `
select attname, exists (select from pg_constraint where contype = 'f' and confrelid = indrelid and attnum = any(confkey))
from pg_index join pg_class i on i.oid = indexrelid join pg_attribute on attrelid = indrelid
where indrelid in (select to_regclass($1) union select relid from pg_partition_tree(to_regclass($1)))
  and i.relname = $2 and attnum > 0 and (attnum = any((indkey::int2[])[0:indnkeyatts - 1]) or (
    attnum <> all(indkey::int2[]) and attnum in (
        select refobjsubid from pg_depend where classid = 'pg_class'::regclass and objid = indexrelid and refobjid = indrelid)))
order by attnum desc`

// temporaryValues has, for each type, SQL for values that no other row is likely to have, in the order in which to try
// them. In each, COLUMN and TABLE are replaced by their names. t is the row, and v.n numbers the rows from 1.
// An entry should give each row a different value that no row has, even after the column's type has rounded it. For
// example, adding 1 to a float4 above 2^24 changes nothing. If a value collides, the next is tried.
var temporaryValues = map[uint32][]string{
	pgtype.TextOID:        {`left(md5(random()::text), 12) || t.COLUMN`, `left(md5(random()::text), length(t.COLUMN))`},
	pgtype.Int2OID:        beyondRange,
	pgtype.Float4OID:      beyondRange,
	pgtype.Int4OID:        beyondRange,
	pgtype.Int8OID:        beyondRange,
	pgtype.NumericOID:     beyondRange,
	pgtype.Float8OID:      beyondRange,
	pgtype.DateOID:        {`(select max(COLUMN) from TABLE) + v.n::integer`},
	pgtype.TimestamptzOID: {`(select max(COLUMN) from TABLE) + v.n * interval '1 second'`},
	pgtype.TimestampOID:   {`(select max(COLUMN) from TABLE) + v.n * interval '1 second'`},
	pgtype.UUIDOID:        {`gen_random_uuid()`},
	pgtype.ByteaOID:       {`uuid_send(gen_random_uuid())`},
	pgtype.BoolOID:        {`false`, `true`},
	pgtype.JSONBOID:       {`'{}'`},
}

var beyondRange = []string{`(select max(COLUMN) from TABLE) + v.n`, `(select min(COLUMN) from TABLE) - v.n`}

var errRollBack = errors.New("the statements were only a trial")

func isRollBack(err error) bool { return errors.Is(err, errRollBack) || isBatchRejection(err) }

// uniqueKey is a unique index or an exclusion constraint on one of a mirror's tables.
type uniqueKey struct {
	mirror   *table.Mirror
	relation int
	index    string
}

// rejectingKey returns the key that has rejected a change, and false if the change was rejected for another reason.
func rejectingKey(c *Change) (uniqueKey, bool) {
	pgErr, ok := errors.AsType[*pgconn.PgError](c.rejection)
	if !ok || !wire.IsUniqueViolation(pgErr) {
		return uniqueKey{}, false
	}
	at := c.mirror.RelationOf(pgErr)
	return uniqueKey{c.mirror, at, pgErr.ConstraintName}, at >= 0
}

// exchange writes the changes that wait for each other's unique values, and returns the others.
func (o *orderedWriter) exchange(ctx context.Context, changes []*Change) ([]*Change, error) {
	candidates := filtered(changes, func(c *Change) bool { return dependsOnOthers(c.rejection) })
	for range maxExchangeRounds {
		left, obstacles, err := o.releaseAndRetry(ctx, candidates, nil)
		if err != nil {
			return nil, err
		}
		changes = without(changes, without(candidates, left))
		if len(obstacles) == 0 {
			break
		}
		candidates = without(left, obstacles)
	}
	return changes, nil
}

// releaseAndRetry finds the first key that has rejected a change and is not among the released ones. It makes the
// changes' rows give up their values of that key, and tries the changes again. It returns the changes that remain. If it
// had to undo everything, it also returns those that seem to be the reason.
func (o *orderedWriter) releaseAndRetry(ctx context.Context, changes []*Change, released []uniqueKey) (left, obstacles []*Change, err error) {
	var key uniqueKey
	for _, c := range changes {
		if k, ok := rejectingKey(c); ok && (k == key || (key.mirror == nil && !slices.Contains(released, k))) {
			key, obstacles = k, append(obstacles, c)
		}
	}
	if key.mirror == nil {
		return changes, nil, nil
	}
	w := o.writerOf(key.mirror)
	releases, err := w.temporaryUpdates(ctx, key)
	if err != nil {
		return nil, nil, err
	}
	t := w.Layout.Tables[key.relation]
	reinsert := reinsertion(t)
	switch {
	case t.Triggers || t.ActsOnDelete || t.Policies:
	case t.KeepsRows():
		releases = append(releases, reinsert) // last, since it needs the lock below
	default:
		releases = slices.Insert(releases, 0, reinsert)
	}
	fewest, rejections := len(changes), make([]error, len(changes))
	for i, c := range changes {
		rejections[i] = c.rejection
	}
	for _, release := range releases {
		rejection, err := o.session.Try(isRollBack, func() error {
			if release == reinsert && t.KeepsRows() {
				// Without the lock, a user's update that waited for a deleted row would change nothing, and a foreign
				// key's check would fail. With it, they wait for the table and then find the new row. Readers do not wait.
				o.session.RunWithNext("lock table " + t.Name.String() + " in exclusive mode")
			}
			touched, err := o.release(ctx, key, release, changes)
			if err != nil {
				return err
			}
			if len(touched) == 0 {
				return errRollBack
			}
			left, err = o.retry(ctx, changes)
			if err != nil {
				return err
			}
			var later []*Change
			left, later, err = o.releaseAndRetry(ctx, left, append(slices.Clip(released), key))
			if err != nil {
				return err
			}
			unfinished := filtered(left, func(c *Change) bool { return touched[c] })
			if len(unfinished) == 0 {
				return nil
			}
			if len(left) < fewest {
				fewest, obstacles = len(left), unfinished
			}
			if len(later) > 0 && len(later) < fewest {
				fewest, obstacles = len(later), later
			}
			return errRollBack
		})
		if rejection == nil {
			return left, nil, err
		}
		for i, c := range changes { // a rejection in the trial may have been due to a temporary value
			c.rejection = rejections[i]
		}
	}
	return changes, obstacles, nil
}

// release runs a statement of temporaryUpdates or reinsertion for the changes' documents, and returns the changes
// whose rows it has touched.
func (o *orderedWriter) release(ctx context.Context, key uniqueKey, query string, changes []*Change) (map[*Change]bool, error) {
	changes = filtered(changes, func(c *Change) bool { return c.mirror == key.mirror })
	buf, touched := o.call.NewBuffer(key.mirror), map[*Change]bool{}
	defer buf.Free()
	for len(changes) > 0 {
		var sent []*Change
		ids := key.mirror.NewIDs()
		for ; len(changes) > 0 && !buf.Full(); changes = changes[1:] {
			hasID, err := o.encodeChange(ctx, buf, changes[0])
			if err != nil {
				return nil, err
			}
			if hasID {
				sent = append(sent, changes[0])
				ids.Add(buf.ID)
			}
		}
		rows, err := o.session.Query(ctx, query, append(key.mirror.Relations[key.relation].Params(buf.Rows[key.relation]), ids.Param())...)
		if err != nil {
			return nil, key.mirror.WriteError(err)
		}
		for _, row := range rows {
			touched[sent[wire.Int(row[0])-1]] = true
		}
		buf.Reset()
	}
	return touched, nil
}

// reinsertion returns a statement that deletes rows and inserts them again as they should be, with the user's own columns
// as they were. Later statements cannot tell that from an update, unless the table has a trigger, a policy or a foreign
// key that acts on a delete. Its parameters and its result are those of temporaryUpdates.
func reinsertion(t *table.Table) string {
	values, from, params := t.Relation.Source()
	names := slices.Concat(t.QuotedColumns, t.UserColumns)
	for _, name := range t.UserColumns {
		values = append(values, "t."+name)
	}
	return fmt.Sprintf(`
with tidemark_old as (delete from %[1]s t using %[2]s where %[3]s returning t.*),
tidemark_new as (
    insert into %[1]s (%[4]s) overriding system value
    select %[5]s from %[2]s join tidemark_old t on %[3]s where (select count(*) from tidemark_old) > 0)
select distinct d.place from unnest($%[6]d) with ordinality d (id, place) join tidemark_old t on %[7]s`,
		t.Name, from, t.Match, strings.Join(names, ", "), strings.Join(values, ", "), params+1, t.IDIs("t", "d.id"))
}

// temporaryUpdates returns statements that each put a temporary value into one column of a key, in the order in which to
// try them. Each takes the rows that some documents should have, and then those documents' ids. It updates the rows in
// which that column must change, and returns the index of each one's id, counted from 1.
func (w *Writer) temporaryUpdates(ctx context.Context, key uniqueKey) ([]string, error) {
	t := w.Layout.Tables[key.relation]
	rows, err := w.session.Query(ctx, readKeyColumns, wire.Text(t.Name.String()), wire.Text(key.index))
	if err != nil {
		return nil, wire.InternalFault("read a unique key", err)
	}
	var columns []int
	referred := map[int]bool{}
	for _, row := range rows {
		if at := slices.Index(t.Relation.ColumnNames, string(row[0])); at >= t.Relation.Keys {
			columns, referred[at] = append(columns, at), wire.IsTrue(row[1])
		}
	}
	if len(columns) == 0 { // the key is on a generated column, or on one that a trigger fills
		for at := t.Relation.Keys; at < len(t.Relation.Columns); at++ {
			columns, referred[at] = append(columns, at), t.Referenced
		}
	}
	var nulls, others []string
	for _, at := range columns {
		if !referred[at] { // ON UPDATE CASCADE would pass a NULL on, and the referring rows would never get a value again
			nulls = append(nulls, temporaryUpdate(t, at, "null"))
		}
		if t.ParsesText(at) { // no text is known that its type would accept
			continue
		}
		for _, value := range temporaryValues[t.Relation.Columns[at].OID] {
			value = strings.NewReplacer("COLUMN", t.QuotedColumns[at], "TABLE", t.Name.String()).Replace(value)
			others = append(others, temporaryUpdate(t, at, value))
		}
	}
	return append(nulls, others...), nil
}

func temporaryUpdate(t *table.Table, column int, value string) string {
	values, from, params := t.Relation.Source()
	keys := strings.Join(t.KeyNames(), ", t.")
	var aliases []string
	for i := range t.Relation.Keys {
		aliases = append(aliases, fmt.Sprint("key", i))
	}
	return fmt.Sprintf(`
update %[1]s t set %[2]s = %[3]s from (
    select d.place, row_number() over (), t.%[4]s
    from unnest($%[5]d) with ordinality d (id, place) join %[1]s t on %[6]s
    where not exists (select from %[7]s where %[8]s and t.%[2]s::%[9]s is not distinct from %[10]s::%[9]s)
) v (place, n, %[11]s) where (t.%[4]s) = (v.%[12]s) returning v.place`,
		t.Name, t.QuotedColumns[column], value, keys, params+1, t.IDIs("t", "d.id"), from, t.Match, t.ComparedAs[column], values[column],
		strings.Join(aliases, ", "), strings.Join(aliases, ", v."))
}
