package table

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/settings"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// When a mapping changes, the tables keep what the earlier one wrote: columns and child tables that are no longer
// mapped, and clear values in columns that are now masked. The repair that follows empties or replaces them. Two rows of
// tidemark.tables track this. The table's own row lists the columns that mappings have filled
// and that still exist. The mapping record has the last mapping, and what the next repair must clean up. Releases
// that predate the mapping record ignore its row.

const (
	mappingRecordFormat = 1
	mappingRecordPrefix = "mapping of "

	// parentName is SQL for the qualified name of the table in $1.
	parentName  = `(pg_identify_object('pg_class'::regclass, to_regclass($1), 0)).identity`
	readRecords = `
select own, incarnation, mapped, (select mapped from tidemark.tables where name = '` + mappingRecordPrefix + `' || own)
from (select ` + parentName + ` own offset 0) named left join lateral (select * from tidemark.tables where name = own offset 0) filled on true`
	// storeRecord stores the filled columns if the prefix in $2 is empty, and otherwise the mapping record.
	storeRecord = `insert into tidemark.tables (name, mapped) values ($2 || ` + parentName + `, $3::json)
on conflict (name) do update set mapped = excluded.mapped`
)

// columnSet holds the names of columns by table. The parent's are under "", and a child's are under its quoted name.
type columnSet map[string][]string

func (h columnSet) except(other columnSet) columnSet {
	rest := columnSet{}
	for key, columns := range h {
		for _, name := range columns {
			if !slices.Contains(other[key], name) {
				rest[key] = append(rest[key], name)
			}
		}
	}
	return rest
}

func (m *Mirror) mappedColumns() columnSet {
	mapped := columnSet{}
	for _, r := range m.Relations {
		mapped[r.recordKey] = r.ColumnNames
	}
	return mapped
}

// formerTables returns the tables of a set that are no longer the mirror's.
func (m *Mirror) formerTables(h columnSet) []string {
	mapped := m.mappedColumns()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(h)), func(key string) bool { return mapped[key] != nil })
}

// storedRecords is what tidemark.tables has about a mirror.
type storedRecords struct {
	// qualified is the parent table's qualified name.
	qualified, incarnation string
	// filled holds the columns that mappings have filled. It is nil if the table has no row there.
	filled columnSet
	// mapping has a Format of 0 if none is stored.
	mapping mappingRecord
	// unreadable is the error for a record that cannot be decoded.
	unreadable error
}

// read returns the query that fills in the mirror's records.
func (r *storedRecords) read(m *Mirror) wire.Statement {
	return m.Relations[0].statement(readRecords).Each(func(row wire.Row) {
		r.qualified, r.incarnation = string(row[0]), string(row[1])
		if filled := row[2]; filled != nil {
			if err := json.Unmarshal(filled, &r.filled); err != nil {
				r.unreadable = fmt.Errorf("%w: tidemark.tables: %w", checkpoint.ErrFormat, err)
			}
		}
		if mapping := row[3]; mapping != nil && r.unreadable == nil {
			r.unreadable = ledger.Decode(mapping, &r.mapping, mappingRecordFormat, fmt.Sprintf("the mapping of %s in tidemark.tables", m.Name()))
		}
	})
}

func (m *Mirror) readRecords(ctx context.Context, s *wire.Session) (records storedRecords, err error) {
	err = s.Exec(ctx, records.read(m))
	return records, cmp.Or(err, records.unreadable)
}

// noteParsed tells the tables which of their columns the last mapping has filled with text.
func (r *storedRecords) noteParsed(tables []*storedTable) {
	for _, t := range tables {
		t.parsedBefore = r.mapping.Parsed[t.relation.recordKey]
	}
}

func (m *Mirror) storeFilledColumns(h columnSet) wire.Statement {
	return m.Relations[0].statement(storeRecord, wire.Text(""), wire.Text(ledger.Encode(h)))
}

type mappingRecord struct {
	Format int `json:"format"`
	// Mapped and Masks are the columns and the masked paths of the mapping that was last fitted.
	Mapped columnSet `json:"mapped"`
	Masks  []string  `json:"masks,omitempty"`
	// Unmapped are the columns, and the child tables, that the next repair must empty.
	Unmapped columnSet `json:"unmapped,omitempty"`
	// Unmasked says that rows which were written before one of the masks remain until that repair.
	Unmasked bool `json:"unmasked,omitempty"`
	// Parsed are the columns that the mapping fills with text, although they have a type such as integer.
	Parsed columnSet `json:"parsed,omitempty"`
	// Settings describes the mapping for the command plan. Earlier releases do not store it.
	Settings settings.Description `json:"settings,omitempty"`
}

func (m *Mirror) storeMappingRecord(r mappingRecord) wire.Statement {
	return m.Relations[0].statement(storeRecord, wire.Text(mappingRecordPrefix), wire.Text(ledger.Encode(r)))
}

const (
	foreignKeysTo = `
from pg_constraint where contype = 'f' and (confrelid = to_regclass($1) or confrelid in (select relid from pg_partition_tree(to_regclass($1))))`
	// hasUserData takes a table and the columns that mappings have filled in it. It returns a row or none.
	hasUserData = `
select where exists (select from pg_attribute
                     where attrelid = to_regclass($1) and attnum > 0 and not attisdropped and attgenerated = '' and attname <> all($2))
    or exists (select ` + foreignKeysTo + `)`
	referredColumns = `select attname from pg_attribute where (attrelid, attnum) in (select confrelid, unnest(confkey) ` + foreignKeysTo + `)`
)

type cleanupInput struct {
	tables []*storedTable
	stored storedRecords
	// former holds those of the filled columns that schemaDiff has found to be unmapped.
	former columnSet
	// repairs says that a repair follows, and occupied that the tables have rows.
	repairs, occupied bool
}

// planCleanup returns the statements that bring the filled columns and the mapping record up to date. It returns a fault if the
// tables may hold clear values that no repair will remove.
func (m *Mirror) planCleanup(ctx context.Context, s *wire.Session, in cleanupInput) (records []wire.Statement, err error) {
	stored, qualified := in.stored.mapping, in.stored.qualified
	next := mappingRecord{Format: mappingRecordFormat, Mapped: m.mappedColumns(), Masks: slices.Sorted(slices.Values(m.Mapping.MaskedPaths()))}
	next.Parsed, next.Settings = parsedColumns(in.tables), m.Mapping.Settings()

	// A column is emptied only at the moment when it is removed from the mapping, since the user may use it later. It
	// is never emptied if another stream or a Go projector may be filling it, or if no repair follows (as with NoCopy),
	// since only a repair visits every row.
	kept := in.former
	if !m.set.HasProjectors && !m.set.isFilledByOthers(qualified) {
		kept = kept.except(stored.Unmapped)
		if in.repairs && !m.Mapping.IsHistory() { // a history keeps the values of earlier versions
			kept = kept.except(stored.Mapped)
		}
	}
	protected, err := m.withUserData(ctx, s, in.former.except(kept))
	if err != nil {
		return nil, err
	}
	next.Unmapped = in.former.except(kept).except(protected)
	remembered := in.former
	if len(next.Masks) > 0 && !m.Mapping.IsHistory() { // fitPast deals with a history's masks
		newMask := stored.Format > 0 && slices.ContainsFunc(next.Masks, func(path string) bool { return !slices.Contains(stored.Masks, path) })
		next.Unmasked = in.occupied && (stored.Unmasked || (newMask && in.repairs))
		if err := m.checkClearValues(ctx, s, in.tables, in.former.except(next.Unmapped), newMask && !in.repairs, m.NoCopy); err != nil {
			return nil, err
		}
		if err := m.checkFormerHistories(ctx, s); err != nil {
			return nil, err
		}
		remembered = next.Unmapped // the other former columns were found empty, and belong to the user from now on
	}

	filled := m.mappedColumns()
	for key, names := range remembered {
		filled[key] = slices.Concat(filled[key], names)
	}
	if !maps.EqualFunc(in.stored.filled, filled, slices.Equal) {
		records = append(records, m.storeFilledColumns(filled))
	}
	if ledger.Encode(stored) != ledger.Encode(next) {
		records = append(records, m.storeMappingRecord(next))
	}
	return records, nil
}

// withUserData returns what cannot be emptied without harming the user's own data. That is a child table to which the
// user has added a column, and a child table or a column that a foreign key refers to, since the key's action would
// change the user's rows.
func (m *Mirror) withUserData(ctx context.Context, s *wire.Session, former columnSet) (columnSet, error) {
	found := columnSet{}
	var statements []wire.Statement
	for _, name := range m.formerTables(former) {
		query := wire.SQL(hasUserData, wire.Text(name), wire.Texts(former[name]))
		statements = append(statements, query.Each(func(wire.Row) { found[name] = former[name] }))
	}
	for _, r := range m.Relations {
		if key := r.recordKey; len(former[key]) > 0 {
			statements = append(statements, r.statement(referredColumns).Each(func(row wire.Row) { found[key] = append(found[key], string(row[0])) }))
		}
	}
	return found, s.Exec(ctx, statements...)
}

// Cleanup empties what an earlier mapping has left in a mirror's tables, as a repair sweeps them. The zero Cleanup has
// nothing to do.
type Cleanup struct {
	session *wire.Session
	mirror  *Mirror
	record  mappingRecord
}

// ReadCleanup reads, inside an attempt, what the next repair must clean up.
func (m *Mirror) ReadCleanup(ctx context.Context, s *wire.Session) (Cleanup, error) {
	records, err := m.readRecords(ctx, s)
	return Cleanup{s, m, records.mapping}, wire.InternalFault("read what an earlier mapping has left", err)
}

// EmptyChildren deletes one page of rows from the child tables that are no longer mapped, and reports whether it found any.
func (c Cleanup) EmptyChildren(ctx context.Context) (bool, error) {
	if len(c.record.Unmapped) == 0 {
		return false, nil
	}
	const deletePage = `with gone as (delete from %s where ctid = any(array(select ctid from %[1]s limit %d)) returning 1) select from gone limit 1`
	for _, name := range c.mirror.formerTables(c.record.Unmapped) {
		rows, err := c.session.Query(ctx, `select where to_regclass($1) is not null`, wire.Text(name))
		if err == nil && len(rows) > 0 {
			rows, err = c.session.Query(ctx, fmt.Sprintf(deletePage, name, c.session.Rows(ledger.PageRows)))
		}
		if err != nil {
			return false, emptyingFault(err, "the table "+name, "drop table "+name+";")
		}
		if len(rows) > 0 {
			return true, nil
		}
	}
	return false, nil
}

// EmptyColumns resets the columns that are no longer mapped to their defaults, in the rows of t that have these ids.
func (c Cleanup) EmptyColumns(ctx context.Context, t *Table, ids []string) error {
	for _, column := range c.record.Unmapped[t.Relation.recordKey] {
		update := fmt.Sprintf("update %s t set %s = default where %s and %[2]s is not null", t.Name, wire.Quote(column), t.hasID)
		var statements []wire.Statement
		for part := range slices.Chunk(ids, c.session.Rows(ledger.PageRows)) {
			statements = append(statements, wire.SQL(update, wire.Texts(part)))
		}
		if err := c.session.Exec(ctx, statements...); err != nil {
			return emptyingFault(err, fmt.Sprintf("the column %s of %s", wire.Quote(column), t.Name), t.Relation.dropColumn(column))
		}
	}
	return nil
}

// Finish records that nothing is left of the earlier mapping. What has been emptied belongs to the user from now on.
func (c Cleanup) Finish(ctx context.Context) error {
	if c.mirror != nil && c.mirror.Mapping.IsHistory() {
		return c.mirror.noteColumnsFilled(ctx, c.session)
	}
	if len(c.record.Unmapped) == 0 && !c.record.Unmasked {
		return nil
	}
	records, err := c.mirror.readRecords(ctx, c.session)
	if err == nil {
		done := c.record
		done.Unmapped, done.Unmasked = nil, false
		err = c.session.Exec(ctx, c.mirror.storeFilledColumns(records.filled.except(c.record.Unmapped)), c.mirror.storeMappingRecord(done))
	}
	return wire.InternalFault("record what an earlier mapping has left", err)
}

// emptyingFault explains a failure to empty what is no longer mapped. removal is the SQL that drops it.
func emptyingFault(err error, what, removal string) error {
	if !wire.IsBadEvent(err) && wire.Code(err) != wire.CodeNoPrivilege {
		return wire.InternalFault("empty "+what, err)
	}
	return wire.Refused(fmt.Errorf("empty %s, which is no longer mapped: %w", what, err),
		"Rename it to keep its values, or drop it with this SQL, and the rebuild goes on by itself. Run: "+removal)
}
