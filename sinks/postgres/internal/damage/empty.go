package damage

import (
	"sync"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// EmptyHeaps holds the heaps that a stored description may list as empty. The zero value is ready for concurrent use.
//
// After a TRUNCATE, a table is empty and has a new file. The same is true of a table that was empty anyway, after VACUUM
// FULL or a restored dump. To tell the two apart, a description lists the heaps that are empty. That must stop being true
// in the very transaction that gives a heap rows. So that transaction raises the heap's fill count in the ledger, and a
// description is valid only for the count that it names.
type EmptyHeaps struct {
	mu sync.Mutex
	// heaps has, for each mirror, the oids of its empty heaps by name.
	heaps map[*table.Mirror]map[string]int64
}

func (e *EmptyHeaps) add(m *table.Mirror, name string, oid int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.heaps == nil {
		e.heaps = map[*table.Mirror]map[string]int64{}
	}
	if e.heaps[m] == nil {
		e.heaps[m] = map[string]int64{}
	}
	e.heaps[m][name] = oid
}

// CountFills returns the statement that raises the fill counts of the heaps which an attempt with these layouts may have
// filled. It returns no statement if none of their mirrors has an empty heap.
func (e *EmptyHeaps) CountFills(layouts []*table.Layout) []wire.Statement {
	e.mu.Lock()
	defer e.mu.Unlock()
	var names []string
	var oids []int64
	for _, used := range layouts {
		for name, oid := range e.heaps[used.Mirror] {
			names, oids = append(names, name), append(oids, oid)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []wire.Statement{ledger.CountFills(names, oids)}
}

// Forget takes the result of the statement from CountFills, once that has committed, and stops watching those heaps.
func (e *EmptyHeaps) Forget(layouts []*table.Layout, filled wire.Result) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, used := range layouts {
		for _, row := range filled {
			delete(e.heaps[used.Mirror], string(row[0]))
		}
	}
}
