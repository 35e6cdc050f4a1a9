package postgres

import "context"

// ON CONFLICT needs a unique index on just the key that is neither partial nor deferrable.
const inspectTable = `
select exists (select from pg_index where indrelid = c.oid and indisunique and indisvalid and indimmediate and indpred is null
                 and $2 = array(select (select attname::text from pg_attribute where attrelid = indrelid and attnum = indkey[k])
                                from generate_series(0, indnkeyatts - 1) k)),
       (select string_agg(format('alter table %s set logged', oid::regclass), '; ') from pg_class
        where oid = any(case c.relkind when 'p' then array(select relid::oid from pg_partition_tree(c.oid)) else array[c.oid] end)
          and relkind = 'r' and relpersistence <> 'p'),
       (select count(*) > 1 from pg_index where indrelid = c.oid and (indisunique or indisexclusion)),
       not relrowsecurity and not relhasrules,
       relkind = 'r' and not relhassubclass and not relhastriggers and not exists (
           select from pg_attribute left join pg_collation k on k.oid = attcollation
           where attrelid = c.oid and not attisdropped and ((atthasdef and attgenerated = '') or attidentity <> '' or not collisdeterministic)),
       not $2 <@ array(select attname::text from pg_attribute where attrelid = c.oid)
from pg_class c where oid = to_regclass($1)`

// storedTable is what the catalog says of a table.
type storedTable struct {
	hasKey, lacksKeyColumn, otherKeys bool
	// makeLogged is the SQL that it needs if it, or a partition, is unlogged.
	makeLogged string
	plain      bool // no rule or policy tells a COPY from an insert
	// inert says that it has no trigger, and so no foreign key either; no default, which could number its
	// rows; and no collation under which two ids are one.
	inert bool
}

func (r relation) inspection() statement {
	return sql(inspectTable, text(r.name.String()), texts(r.columnNames()[:r.keys]))
}

func readTable(row [][]byte) storedTable {
	return storedTable{
		hasKey: isTrue(row[0]), makeLogged: string(row[1]), otherKeys: isTrue(row[2]), plain: isTrue(row[3]), inert: isTrue(row[4]),
		lacksKeyColumn: isTrue(row[5]),
	}
}

func (m *mirror) inspectTables(ctx context.Context, s *session) (tables []storedTable, missing bool, err error) {
	var statements []statement
	for _, r := range m.relations {
		statements = append(statements, r.inspection())
	}
	results, err := s.run(ctx, statements...)
	tables = make([]storedTable, len(results))
	for i, rows := range results {
		if len(rows) == 0 {
			missing = true
			continue
		}
		tables[i] = readTable(rows[0])
	}
	return tables, missing, err
}

func (m *mirror) newLayout(tables []storedTable, columns []map[string]storedColumn) *layout {
	l := &layout{copyable: true, anyOrder: true}
	for i, r := range m.relations {
		l.tables = append(l.tables, newTableSQL(r, columns[i]))
		l.otherKeys = l.otherKeys || tables[i].otherKeys
		exactID := columns[i][r.columns[0].Name].takesBinary(r.columns[0]) // citext would give two keys one row
		l.anyOrder = l.anyOrder && tables[i].inert && tables[i].plain && !tables[i].otherKeys && exactID
		for _, c := range r.columns {
			l.copyable = l.copyable && tables[i].plain && columns[i][c.Name].takesBinary(c)
		}
	}
	return l
}
