package postgres

import (
	"context"
	"sync"
)

// After a TRUNCATE a table is empty and has a new file. So is a table that was empty anyway, after VACUUM FULL
// or a restored dump. To tell them apart, a description says which heaps are empty. That must stop being true in
// the very transaction that gives one rows, so that transaction raises the heap's fill count, a row of
// tidemark.tables, and a description holds only for the count that it names.

const (
	fillPrefix = "fills of "

	readFills = `select substr(name, length('` + fillPrefix + `') + 1), incarnation from tidemark.tables
where name = any(array(select '` + fillPrefix + `' || unnest($1)))`

	// The order keeps two lanes from deadlocking.
	countFills = `
insert into tidemark.tables as t (name, incarnation)
select '` + fillPrefix + `' || heap, '1' from unnest($1, $2) heaps (heap, relid) where pg_relation_size(relid::oid) > 0 order by 1
on conflict (name) do update set incarnation = (t.incarnation::bigint + 1)::text
returning substr(name, length('` + fillPrefix + `') + 1)`
)

// fillCounts are by the heap's name. One that has never been counted has 0.
type fillCounts map[string]int64

func readFillCounts(ctx context.Context, s *session, heaps []string) (fillCounts, error) {
	rows, err := s.query(ctx, readFills, texts(heaps))
	counts := fillCounts{}
	for _, row := range rows {
		counts[string(row[0])] = integer(row[1])
	}
	return counts, err
}

// emptyHeaps holds the heaps that a stored description may call empty: for each mirror, their oids by name.
type emptyHeaps struct {
	mu    sync.Mutex
	heaps map[*mirror]map[string]int64
}

func (e *emptyHeaps) add(m *mirror, name string, oid int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.heaps == nil {
		e.heaps = map[*mirror]map[string]int64{}
	}
	if e.heaps[m] == nil {
		e.heaps[m] = map[string]int64{}
	}
	e.heaps[m][name] = oid
}

// counting returns the statement that raises the counts of the heaps which an attempt may have filled, and false
// if none of its mirrors has an empty heap.
func (e *emptyHeaps) counting(layouts []usedLayout) (statement, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var names []string
	var oids []int64
	for _, used := range layouts {
		for name, oid := range e.heaps[used.mirror] {
			names, oids = append(names, name), append(oids, oid)
		}
	}
	if len(names) == 0 {
		return statement{}, false
	}
	return sql(countFills, texts(names), bigints(oids)), true
}

// forget takes the rows that the statement of counting returned, once it has committed.
func (e *emptyHeaps) forget(layouts []usedLayout, filled result) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, used := range layouts {
		for _, row := range filled {
			delete(e.heaps[used.mirror], string(row[0]))
		}
	}
}
