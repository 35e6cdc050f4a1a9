package damage

import (
	"maps"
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
	// heaps has, for each mirror, its empty heaps by name.
	heaps map[*table.Mirror]map[string]heapDescription
}

func (e *EmptyHeaps) add(m *table.Mirror, heaps map[string]heapDescription) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.heaps == nil {
		e.heaps = map[*table.Mirror]map[string]heapDescription{}
	}
	if e.heaps[m] == nil {
		e.heaps[m] = map[string]heapDescription{}
	}
	maps.Copy(e.heaps[m], heaps)
}

// CountFills returns the statement that raises the fill counts of the heaps which an attempt with these layouts may have
// filled, or no statement if there are none. It must run in the round trip that commits. Once that has succeeded, the
// heaps that it has counted are no longer watched.
func (e *EmptyHeaps) CountFills(layouts []*table.Layout) []wire.Statement {
	e.mu.Lock()
	defer e.mu.Unlock()
	var names []string
	var oids []int64
	for _, used := range layouts {
		for name, h := range e.heaps[used.Mirror] {
			names, oids = append(names, name), append(oids, h.OID)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []wire.Statement{ledger.CountFills(names, oids).Each(func(filled wire.Row) {
		e.mu.Lock()
		defer e.mu.Unlock()
		for _, used := range layouts {
			delete(e.heaps[used.Mirror], string(filled[0]))
		}
	})}
}
