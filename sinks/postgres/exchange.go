package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// Postgres checks a unique key row by row, so rows that exchange its values cannot be updated in any order. One
// of them must first give its value up. That is done in a savepoint, which is kept only if every row that was
// touched then reaches its document's state.

// maxExchangeRounds bounds how often an exchange is tried again without the changes that made it fail.
const maxExchangeRounds = 8

// The columns that an index depends on, last first, and whether a foreign key points at each.
const readKeyColumns = `
select attname, exists (select from pg_constraint where contype = 'f' and confrelid = indrelid and attnum = any(confkey))
from pg_index join pg_class i on i.oid = indexrelid join pg_attribute on attrelid = indrelid
where indrelid = to_regclass($1) and i.relname = $2 and attnum > 0 and (attnum = any((indkey::int2[])[0:indnkeyatts - 1]) or (
    attnum <> all(indkey::int2[]) and attnum in (
        select refobjsubid from pg_depend where classid = 'pg_class'::regclass and objid = indexrelid and refobjid = indrelid)))
order by attnum desc`

// temporaryValues has, for each type, values that a row is unlikely to share, to be tried in order. In each, %[1]s
// is the column and %[2]s its table; t is the row, and v.n numbers the rows from 1.
var temporaryValues = map[uint32][]string{
	pgtype.TextOID:        {`left(md5(random()::text), 12) || t.%[1]s`, `left(md5(random()::text), length(t.%[1]s))`},
	pgtype.Int4OID:        beyondRange,
	pgtype.Int8OID:        beyondRange,
	pgtype.NumericOID:     beyondRange,
	pgtype.Float8OID:      beyondRange,
	pgtype.DateOID:        {`(select max(%[1]s) from %[2]s) + v.n::integer`},
	pgtype.TimestamptzOID: {`(select max(%[1]s) from %[2]s) + v.n * interval '1 second'`},
	pgtype.UUIDOID:        {`gen_random_uuid()`},
	pgtype.ByteaOID:       {`uuid_send(gen_random_uuid())`},
	pgtype.BoolOID:        {`false`, `true`},
	pgtype.JSONBOID:       {`'{}'`},
}

var beyondRange = []string{`(select max(%[1]s) from %[2]s) + v.n`, `(select min(%[1]s) from %[2]s) - v.n`}

var errUndo = errors.New("the statements were only a trial")

func isUndone(err error) bool { return errors.Is(err, errUndo) || isBatchRefusal(err) }

// uniqueKey is a unique index or an exclusion constraint on one of a mirror's tables.
type uniqueKey struct {
	mirror   *mirror
	relation int
	index    string
}

// refusingKey returns the key that has refused a change, and false if it was refused for another reason.
func refusingKey(c *change) (uniqueKey, bool) {
	pgErr, ok := errors.AsType[*pgconn.PgError](c.refusal)
	if !ok || !isTaken(pgErr) {
		return uniqueKey{}, false
	}
	at := slices.IndexFunc(c.mirror().relations, func(r relation) bool {
		return r.name[len(r.name)-1] == pgErr.TableName && (r.name.schema() == "" || r.name.schema() == pgErr.SchemaName)
	})
	return uniqueKey{c.mirror(), at, pgErr.ConstraintName}, at >= 0
}

// exchange writes the changes that wait for each other's unique values, and returns the others.
func (o *orderedWriter) exchange(ctx context.Context, changes []*change) ([]*change, error) {
	hopeful := filtered(changes, func(c *change) bool { return dependsOnOthers(c.refusal) })
	for range maxExchangeRounds {
		left, obstacles, err := o.releaseAndRetry(ctx, hopeful, nil)
		if err != nil {
			return nil, err
		}
		changes = without(changes, without(hopeful, left))
		if len(obstacles) == 0 {
			break
		}
		hopeful = without(left, obstacles)
	}
	return changes, nil
}

// releaseAndRetry takes the first key that has refused a change and is not yet released. It has the changes' rows
// give up their values of that key, and tries the changes again. It returns those that are left. If it had to undo
// everything, it also returns those that seem to be the reason.
func (o *orderedWriter) releaseAndRetry(ctx context.Context, changes []*change, released []uniqueKey) (left, obstacles []*change, err error) {
	var key uniqueKey
	for _, c := range changes {
		if k, ok := refusingKey(c); ok && (k == key || (key.mirror == nil && !slices.Contains(released, k))) {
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
	t := w.layout.tables[key.relation]
	reinsertion := t.reinsertion()
	switch {
	case t.triggers || t.deleteActs || t.policies:
	case t.keepsRows():
		releases = append(releases, reinsertion) // last, since it needs the lock below
	default:
		releases = slices.Insert(releases, 0, reinsertion)
	}
	fewest := len(changes)
	for _, release := range releases {
		refusal, err := o.try(isUndone, func() error {
			if release == reinsertion && t.keepsRows() {
				// A user's update that waited for a deleted row would change nothing, and a foreign key's check would
				// fail. One that waits for the table finds the new row. Readers do not wait.
				o.due = append(o.due, "lock table "+t.name.String()+" in exclusive mode")
			}
			touched, err := o.release(ctx, key, release, changes)
			if err != nil {
				return err
			}
			if len(touched) == 0 {
				return errUndo
			}
			left, err = o.retry(ctx, changes)
			if err != nil {
				return err
			}
			var later []*change
			left, later, err = o.releaseAndRetry(ctx, left, append(slices.Clip(released), key))
			if err != nil {
				return err
			}
			unfinished := filtered(left, func(c *change) bool { return touched[c] })
			if len(unfinished) == 0 {
				return nil
			}
			if len(left) < fewest {
				fewest, obstacles = len(left), unfinished
			}
			if len(later) > 0 && len(later) < fewest {
				fewest, obstacles = len(later), later
			}
			return errUndo
		})
		if refusal == nil {
			return left, nil, err
		}
	}
	return changes, obstacles, nil
}

// release runs a statement of temporaryUpdates or reinsertion for the changes' documents, and returns the changes
// whose rows it has touched.
func (o *orderedWriter) release(ctx context.Context, key uniqueKey, query string, changes []*change) (map[*change]bool, error) {
	changes = filtered(changes, func(c *change) bool { return c.mirror() == key.mirror })
	p, touched := key.mirror.newPiece(), map[*change]bool{}
	defer p.free()
	for len(changes) > 0 {
		var sent []*change
		ids := key.mirror.newIDs()
		for ; len(changes) > 0 && !p.full(); changes = changes[1:] {
			hasID, err := o.encodeChange(ctx, p, changes[0])
			if err != nil {
				return nil, err
			}
			if hasID {
				sent = append(sent, changes[0])
				ids.addField(p.id)
			}
		}
		rows, err := o.query(ctx, query, append(key.mirror.relations[key.relation].params(p.rows[key.relation]), ids.param())...)
		if err != nil {
			return nil, key.mirror.failed(err)
		}
		for _, row := range rows {
			touched[sent[integer(row[0])-1]] = true
		}
		p.reset()
	}
	return touched, nil
}

// reinsertion returns a statement that deletes rows and inserts them again as they should be, with the user's own
// columns as they were. Nothing that comes later can tell that from an update, unless the table has a trigger,
// a policy or a foreign key that acts on a delete. Its parameters and its result are those of temporaryUpdates.
func (t *tableSQL) reinsertion() string {
	values, from, params := t.source()
	names := slices.Concat(t.quotedColumns(), t.ownColumns)
	for _, name := range t.ownColumns {
		values = append(values, "t."+name)
	}
	return fmt.Sprintf(`
with tidemark_old as (delete from %[1]s t using %[2]s where %[3]s returning t.*),
tidemark_new as (
    insert into %[1]s (%[4]s) overriding system value
    select %[5]s from %[2]s join tidemark_old t on %[3]s where (select count(*) from tidemark_old) > 0)
select distinct d.place from unnest($%[6]d) with ordinality d (id, place) join tidemark_old t on t.%[7]s = d.id::%[8]s`,
		t.name, from, t.match, strings.Join(names, ", "), strings.Join(values, ", "), params+1, t.id, t.idType)
}

// temporaryUpdates returns statements that each put a temporary value into one column of a key, in the order in
// which to try them. Each takes the rows that some documents should have, and then those documents' ids. It updates
// their rows in which that column is to change, and returns the place of each one's id, from 1.
func (w *writer) temporaryUpdates(ctx context.Context, key uniqueKey) ([]string, error) {
	t := w.layout.tables[key.relation]
	rows, err := w.query(ctx, readKeyColumns, text(t.name.String()), text(key.index))
	if err != nil {
		return nil, ownFault("read a unique key", err)
	}
	var columns []int
	referred := map[int]bool{}
	for _, row := range rows {
		if at := slices.Index(t.columnNames(), string(row[0])); at >= t.keys {
			columns, referred[at] = append(columns, at), isTrue(row[1])
		}
	}
	if len(columns) == 0 { // the key is on a generated column, or on one that a trigger fills
		for at := t.keys; at < len(t.columns); at++ {
			columns, referred[at] = append(columns, at), t.referred
		}
	}
	var nulls, others []string
	for _, at := range columns {
		if !referred[at] { // ON UPDATE CASCADE would pass a NULL on, and the referring rows would never get a value again
			nulls = append(nulls, t.temporaryUpdate(at, "null"))
		}
		for _, value := range temporaryValues[t.columns[at].OID] {
			if strings.Contains(value, "%") {
				value = fmt.Sprintf(value, quote(t.columns[at].Name), t.name)
			}
			others = append(others, t.temporaryUpdate(at, value))
		}
	}
	return append(nulls, others...), nil
}

func (t *tableSQL) temporaryUpdate(column int, value string) string {
	values, from, params := t.source()
	position := "0"
	if t.keys > 1 {
		position = "t." + quote(t.columns[1].Name)
	}
	return fmt.Sprintf(`
update %[1]s t set %[2]s = %[3]s from (
    select t.%[4]s as id, %[5]s as at, d.place, row_number() over () as n
    from unnest($%[6]d) with ordinality d (id, place) join %[1]s t on t.%[4]s = d.id::%[7]s
    where not exists (select from %[8]s where %[9]s and t.%[2]s::%[10]s is not distinct from %[11]s::%[10]s)
) v where t.%[4]s = v.id and %[5]s = v.at returning v.place`,
		t.name, quote(t.columns[column].Name), value, t.id, position, params+1, t.idType, from, t.match, t.comparedAs[column], values[column])
}
