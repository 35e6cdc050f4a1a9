package damage

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	// A restore and pg_upgrade rewrite every row of the catalog. Almost nothing else rewrites this one.
	identifyCatalog = `select typrelid || '.' || xmin::text from pg_type where oid = (select reltype from pg_class where oid = to_regclass('tidemark.tables'))`

	listMappedColumns = `select attname, attnum, xmin, age(xmin) from pg_attribute where attrelid = to_regclass($1) and attname = any($2) order by attname`

	// A grant on a partitioned table does not let its partitions be read by their own names.
	listHeaps = `
with recursive tree (relid) as (select to_regclass($1)::oid union select inhrelid from pg_inherits join tree on inhparent = relid)
select (pg_identify_object('pg_class'::regclass, oid, 0)).identity, oid, relfilenode,
       has_table_privilege(oid, 'select') and has_schema_privilege(relnamespace, 'usage') and not row_security_active(oid)
from pg_class where oid = any(array(select relid from tree)) and relkind = 'r' order by 1`

	// An inspection does not wait long for a locked table. The next inspection looks at it again.
	limitLocks = `select set_config('lock_timeout', '200ms', true)`

	// A heap of more than $2 bytes is assumed to have rows, since the search for one could take long.
	probeHeap = `
select pg_relation_filenode($1::oid), case when pg_relation_size($1::oid) = 0 then false when pg_relation_size($1::oid) > $2 then true else %s end,
       coalesce((select incarnation from tidemark.tables where name = '` + ledger.FillPrefix + `' || $3), '0')`
	smallHeapBytes = 1 << 20

	// The transaction that gave a heap its file also wrote its row in pg_class, and that of its TOAST table.
	// VACUUM FULL and CLUSTER keep each row's xmin, so they leave rows that are older than that transaction, while
	// TRUNCATE leaves none. An ALTER TABLE that rewrites the rows leaves none either, but it writes pg_attribute.
	// An age is negative if it has wrapped around.
	probeSurvivors = `
select exists (select from (select xmin from only %s limit 1000) sample where age(sample.xmin) not between 0 and rewrite.age)
    or exists (select from pg_attribute a where attrelid = $1::oid and age(a.xmin) = rewrite.age)
from (select max(age(xmin)) age from pg_class where oid in ($1::oid, (select reltoastrelid from pg_class where oid = $1::oid))) rewrite`
)

var errStillChanging = errors.New("a table was changed while it was being inspected")

// tableState is what Inspect finds out about one of a mirror's tables.
type tableState struct {
	relation table.Relation
	// columns holds the mapped columns that exist. A table that does not exist has no columns and no heaps.
	columns []columnState
	heaps   []heapState
	// root and detached are as in a tableDescription.
	root     int64
	detached []int64
}

type columnState struct {
	name                 string
	number, version, age int64
}

type heapState struct {
	heap              heapDescription
	readable, hasRows bool
	fills             int64
}

// readStates reads only the catalog. The catalog's identity is "" if the database has no ledger.
func readStates(ctx context.Context, s *wire.Session, m *table.Mirror) (catalog string, states []tableState, err error) {
	statements := []wire.Statement{wire.SQL(identifyCatalog).Each(func(row wire.Row) { catalog = string(row[0]) })}
	states = make([]tableState, len(m.Relations))
	for i, r := range m.Relations {
		state, name := &states[i], wire.Text(r.Name.String())
		state.relation = r
		columns := wire.SQL(listMappedColumns, name, wire.Texts(r.ColumnNames)).Each(func(row wire.Row) {
			state.columns = append(state.columns, columnState{string(row[0]), wire.Int(row[1]), wire.Int(row[2]), wire.Int(row[3])})
		})
		heaps := wire.SQL(listHeaps, name).Each(func(row wire.Row) {
			heap := heapDescription{Name: string(row[0]), OID: wire.Int(row[1]), File: wire.Int(row[2])}
			state.heaps = append(state.heaps, heapState{heap: heap, readable: wire.IsTrue(row[3])})
		})
		root := r.RootIfPartitionedByValue().Each(func(row wire.Row) { state.root = wire.Int(row[0]) })
		statements = append(statements, columns, heaps, root)
	}
	err = s.Exec(ctx, statements...)
	return catalog, states, err
}

// probe finds out which heaps have rows. A heap that is stored as empty is searched whatever its size, because the size
// also counts rows that are not committed yet.
func (t tableState) probe(ctx context.Context, s *wire.Session, storedAsEmpty map[string]heapDescription) error {
	statements := []wire.Statement{wire.SQL(limitLocks)}
	var changed error
	for i, h := range t.heaps {
		search, limit := "true", int64(smallHeapBytes)
		if h.readable {
			search = "exists (select from only " + h.heap.Name + ")"
		}
		if _, empty := storedAsEmpty[h.heap.Name]; empty {
			limit = 1 << 62
		}
		probe := wire.SQL(fmt.Sprintf(probeHeap, search), wire.Bigint(h.heap.OID), wire.Bigint(limit), wire.Text(h.heap.Name))
		statements = append(statements, probe.Each(func(row wire.Row) {
			if wire.Int(row[0]) != h.heap.File {
				changed = errStillChanging
			}
			t.heaps[i].hasRows, t.heaps[i].fills = wire.IsTrue(row[1]), wire.Int(row[2])
		}))
	}
	err := s.Exec(ctx, statements...)
	return cmp.Or(err, changed)
}

// keptItsRows reports whether the rows in a heap's new file are those of its old file, as far as can be told.
func (h heapState) keptItsRows(ctx context.Context, s *wire.Session) (bool, error) {
	if !h.readable {
		return true, nil
	}
	s.RunWithNext(limitLocks)
	rows, err := s.Query(ctx, fmt.Sprintf(probeSurvivors, h.heap.Name), wire.Bigint(h.heap.OID))
	return err == nil && wire.IsTrue(rows[0][0]), err
}

// describe returns the table's description, in which no heap has EmptyAt set.
func (t tableState) describe() tableDescription {
	d := tableDescription{Root: t.root, Detached: t.detached}
	var numbers, versions []int64
	for _, c := range t.columns {
		numbers, versions, d.LastColumn = append(numbers, c.number), append(versions, c.version), max(d.LastColumn, c.number)
	}
	d.Names = shortDigest(strings.Join(slices.Sorted(slices.Values(t.relation.ColumnNames)), "\x00"))
	d.Numbers, d.Versions = shortDigest(fmt.Sprint(numbers)), shortDigest(fmt.Sprint(versions))
	for _, h := range t.heaps {
		d.Heaps = append(d.Heaps, h.heap)
	}
	return d
}

func shortDigest(s string) string {
	sum := sha256.Sum256([]byte(s))
	return fmt.Sprintf("%x", sum[:6])
}
