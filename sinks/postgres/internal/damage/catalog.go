package damage

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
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

	// listHeaps also returns the partitioned tables above the heaps. A grant on a partitioned table does not let its
	// partitions be read by their own names.
	listHeaps = `
with recursive tree (relid) as (select to_regclass($1)::oid union select inhrelid from pg_inherits join tree on inhparent = relid)
select (pg_identify_object('pg_class'::regclass, oid, 0)).identity, oid, relfilenode,
       has_table_privilege(oid, 'select') and has_schema_privilege(relnamespace, 'usage') and not row_security_active(oid), relkind = 'p'
from pg_class where oid = any(array(select relid from tree)) and relkind in ('r', 'p') order by 1`

	// probeHeaps takes the heaps' oids, their names, and for each the size above which it is assumed to have rows, since the
	// search for one could take long. It lacks the WHEN clauses with those searches.
	probeHeaps = `
select pg_relation_filenode(heap::oid),
       case when pg_relation_size(heap::oid) = 0 then false when pg_relation_size(heap::oid) > small then true else case place %s end end,
       coalesce((select incarnation from tidemark.tables where name = '` + ledger.FillPrefix + `' || qualified), '0')
from unnest($1, $2, $3) with ordinality heaps (heap, qualified, small, place) order by place`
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
	columns     []columnState
	heaps       []heapState
	partitioned bool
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
	// moved says that the heap has got another file since the catalog was read.
	moved bool
}

// readStates fills in the inspections' states and fill counts, and locks none of their tables. The catalog's identity is ""
// if the database has no ledger.
func readStates(ctx context.Context, s *wire.Session, all []*inspection) (catalog string, err error) {
	queries := []wire.Statement{wire.SQL(identifyCatalog).Each(func(row wire.Row) { catalog = string(row[0]) })}
	var emptyHeaps []string
	fills := ledger.FillCounts{}
	for _, in := range all {
		in.states, in.fills = make([]tableState, len(in.mirror.Relations)), fills
		for i, r := range in.mirror.Relations {
			queries = append(queries, in.states[i].read(r)...)
		}
		emptyHeaps = slices.AppendSeq(emptyHeaps, maps.Keys(in.was.emptyHeaps()))
	}
	if len(emptyHeaps) > 0 {
		queries = append(queries, fills.Read(emptyHeaps))
	}
	if err := s.Exec(ctx, wire.Merge(queries)...); err != nil {
		return "", err
	}
	var roots []wire.Statement
	for _, in := range all {
		for i := range in.states {
			if state := &in.states[i]; state.partitioned {
				roots = append(roots, state.relation.RootIfPartitionedByValue().Each(func(row wire.Row) { state.root = wire.Int(row[0]) }))
			}
		}
	}
	return catalog, s.Exec(ctx, wire.Merge(roots)...)
}

// read returns the queries that fill in the table's columns and heaps.
func (t *tableState) read(r table.Relation) []wire.Statement {
	name := wire.Text(r.Name.String())
	t.relation = r
	columns := wire.SQL(listMappedColumns, name, wire.Texts(r.ColumnNames)).Each(func(row wire.Row) {
		t.columns = append(t.columns, columnState{string(row[0]), wire.Int(row[1]), wire.Int(row[2]), wire.Int(row[3])})
	})
	heaps := wire.SQL(listHeaps, name).Each(func(row wire.Row) {
		if partitioned := wire.IsTrue(row[4]); partitioned {
			t.partitioned = true
			return
		}
		heap := heapDescription{Name: string(row[0]), OID: wire.Int(row[1]), File: wire.Int(row[2])}
		t.heaps = append(t.heaps, heapState{heap: heap, readable: wire.IsTrue(row[3])})
	})
	return []wire.Statement{columns, heaps}
}

// probedTogether returns how many of the first inspections one transaction may probe. That is at least one.
func probedTogether(all []*inspection) int {
	heaps := 0
	for i, in := range all {
		for _, state := range in.states {
			heaps += len(state.heaps)
		}
		if heaps > table.MaxReadTogether {
			return max(i, 1)
		}
	}
	return len(all)
}

// probe finds out which heaps have rows. A heap that is stored as empty is searched whatever its size, because the size
// also counts rows that are not committed yet. It does not wait long for a locked table.
func probe(ctx context.Context, s *wire.Session, some []*inspection) error {
	var heaps []*heapState
	var searches strings.Builder
	oids, names, limits := wire.NewBigintArray(), wire.NewTextArray(), wire.NewBigintArray()
	for _, in := range some {
		for _, state := range in.states {
			for i, h := range state.heaps {
				search, limit := "true", int64(smallHeapBytes)
				if h.readable {
					search = "exists (select from only " + h.heap.Name + ")"
				}
				if _, empty := in.storedAsEmpty[h.heap.Name]; empty {
					limit = 1 << 62
				}
				heaps = append(heaps, &state.heaps[i])
				fmt.Fprintf(&searches, "when %d then %s\n", len(heaps), search)
				oids.AddBigint(h.heap.OID)
				names.AddText(h.heap.Name)
				limits.AddBigint(limit)
			}
		}
	}
	if len(heaps) == 0 {
		return nil
	}
	s.RunWithNext(table.LimitLocksBriefly)
	s.RunWithNext(wire.WithoutJIT)
	rows, err := s.Query(ctx, fmt.Sprintf(probeHeaps, &searches), oids.Param(), names.Param(), limits.Param())
	for i, row := range rows {
		heaps[i].moved, heaps[i].hasRows, heaps[i].fills = wire.Int(row[0]) != heaps[i].heap.File, wire.IsTrue(row[1]), wire.Int(row[2])
	}
	return err
}

// keptItsRows reports whether the rows in a heap's new file are those of its old file, as far as can be told.
func (h heapState) keptItsRows(ctx context.Context, s *wire.Session) (bool, error) {
	if !h.readable {
		return true, nil
	}
	s.RunWithNext(table.LimitLocksBriefly)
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
