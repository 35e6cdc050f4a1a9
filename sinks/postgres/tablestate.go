package postgres

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	// Every row of the catalog is written anew by a restore and by pg_upgrade, and this one by little else.
	identifyCatalog = `select typrelid || '.' || xmin::text from pg_type where oid = (select reltype from pg_class where oid = to_regclass('tidemark.tables'))`

	listMappedColumns = `select attname, attnum, xmin, age(xmin) from pg_attribute where attrelid = to_regclass($1) and attname = any($2) order by attname`

	// A grant on a partitioned table does not let its partitions be read by their own names.
	listHeaps = `
with recursive tree (relid) as (select to_regclass($1)::oid union select inhrelid from pg_inherits join tree on inhparent = relid)
select (pg_identify_object('pg_class'::regclass, oid, 0)).identity, oid, relfilenode,
       has_table_privilege(oid, 'select') and has_schema_privilege(relnamespace, 'usage') and not row_security_active(oid)
from pg_class where oid = any(array(select relid from tree)) and relkind = 'r' order by 1`

	// Whoever has a table locked is left in peace, and it is looked at the next time.
	waitBriefly = `select set_config('lock_timeout', '200ms', true)`

	// A heap of more than $2 bytes is taken to have rows, since the search for one could be long.
	probeHeap = `
select pg_relation_filenode($1::oid), case when pg_relation_size($1::oid) = 0 then false when pg_relation_size($1::oid) > $2 then true else %s end,
       coalesce((select incarnation from tidemark.tables where name = '` + fillPrefix + `' || $3), '0')`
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

// tableState is what Inspect finds of one of a mirror's tables.
type tableState struct {
	relation
	// columns are those of the mapped ones that exist. A table that does not exist has none, and no heaps.
	columns []columnState
	heaps   []heapState
}

type columnState struct {
	name                 string
	number, version, age int64
}

type heapState struct {
	heapDescription
	readable, hasRows bool
	fills             int64
}

// readStates reads the catalog alone. It returns "" for a database that has no ledger.
func (m *mirror) readStates(ctx context.Context, s *session) (catalog string, states []tableState, err error) {
	statements := []statement{sql(identifyCatalog)}
	for _, r := range m.relations {
		name := text(r.name.String())
		statements = append(statements, sql(listMappedColumns, name, texts(r.columnNames())), sql(listHeaps, name))
	}
	results, err := s.run(ctx, statements...)
	if err != nil || len(results[0]) == 0 {
		return "", nil, err
	}
	for i, r := range m.relations {
		state := tableState{relation: r}
		for _, row := range results[1+2*i] {
			state.columns = append(state.columns, columnState{string(row[0]), integer(row[1]), integer(row[2]), integer(row[3])})
		}
		for _, row := range results[2+2*i] {
			heap := heapDescription{Name: string(row[0]), OID: integer(row[1]), File: integer(row[2])}
			state.heaps = append(state.heaps, heapState{heapDescription: heap, readable: isTrue(row[3])})
		}
		states = append(states, state)
	}
	return string(results[0][0][0]), states, nil
}

// probe finds which heaps have rows. Those that a description calls empty are searched whatever their size, which
// also counts rows that are not committed yet.
func (t tableState) probe(ctx context.Context, s *session, calledEmpty map[string]bool) error {
	statements := []statement{sql(waitBriefly)}
	for _, h := range t.heaps {
		search, limit := "true", int64(smallHeapBytes)
		if h.readable {
			search = "exists (select from only " + h.Name + ")"
		}
		if calledEmpty[h.Name] {
			limit = 1 << 62
		}
		statements = append(statements, sql(fmt.Sprintf(probeHeap, search), bigint(h.OID), bigint(limit), text(h.Name)))
	}
	results, err := s.run(ctx, statements...)
	if err != nil {
		return err
	}
	for i, rows := range results[1:] {
		if integer(rows[0][0]) != t.heaps[i].File {
			return errStillChanging
		}
		t.heaps[i].hasRows, t.heaps[i].fills = isTrue(rows[0][1]), integer(rows[0][2])
	}
	return nil
}

// keptItsRows reports whether a heap that has rows in a new file has those of the old one, as far as can be told.
func (h heapState) keptItsRows(ctx context.Context, s *session) (bool, error) {
	if !h.readable {
		return true, nil
	}
	results, err := s.run(ctx, sql(waitBriefly), sql(fmt.Sprintf(probeSurvivors, h.Name), bigint(h.OID)))
	return err == nil && isTrue(results[1][0][0]), err
}

// describe leaves each heap's EmptyAt unset.
func (t tableState) describe() tableDescription {
	var d tableDescription
	var numbers, versions []int64
	for _, c := range t.columns {
		numbers, versions, d.LastColumn = append(numbers, c.number), append(versions, c.version), max(d.LastColumn, c.number)
	}
	d.Names = shortDigest(strings.Join(slices.Sorted(slices.Values(t.columnNames())), "\x00"))
	d.Numbers, d.Versions = shortDigest(fmt.Sprint(numbers)), shortDigest(fmt.Sprint(versions))
	for _, h := range t.heaps {
		d.Heaps = append(d.Heaps, h.heapDescription)
	}
	return d
}

func shortDigest(s string) string {
	sum := sha256.Sum256([]byte(s))
	return fmt.Sprintf("%x", sum[:6])
}
