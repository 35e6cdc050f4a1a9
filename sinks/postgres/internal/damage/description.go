package damage

import (
	"maps"
	"slices"
	"sync"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const descriptionFormat = 1

// description is the stored form of pipeline.Destination's Description, for one mirror.
type description struct {
	Format int `json:"format"`
	// Catalog changes when the whole database gets a new catalog, as from a restored dump or from pg_upgrade.
	// The oids, files and digests of two catalogs cannot be compared.
	Catalog string `json:"catalog"`
	// Tables holds the parent and its children, by their names in the mapping.
	Tables map[string]tableDescription `json:"tables"`
	// EmptiedAt is when the description last changed only because a table had become empty, in Unix seconds.
	EmptiedAt int64 `json:"emptied_at,omitempty"`
}

type tableDescription struct {
	// These are digests of the mapped columns' names, their numbers in the table, and the versions of their rows
	// in the catalog. LastColumn is the highest of those numbers.
	Names      string `json:"names"`
	Numbers    string `json:"numbers"`
	Versions   string `json:"versions"`
	LastColumn int64  `json:"last_column"`
	// Heaps holds the table itself, or its partitions.
	Heaps []heapDescription `json:"heaps"`
	// Root is the table's oid if it is partitioned by value, as by a date. Detached then holds the oids of its former
	// partitions that still exist.
	Root     int64   `json:"root,omitempty"`
	Detached []int64 `json:"detached,omitempty"`
}

// heapDescription describes a heap: a table that stores rows itself, which a partitioned table does not.
type heapDescription struct {
	Name string `json:"name"` // with its schema, and quoted where SQL needs it
	OID  int64  `json:"oid"`
	// File changes with TRUNCATE, VACUUM FULL, CLUSTER and any ALTER TABLE that rewrites the rows.
	File int64 `json:"file"`
	// EmptyAt, if set, is the heap's fill count at a time when it was empty. See EmptyHeaps.
	EmptyAt *int64 `json:"empty_at,omitempty"`
}

func (d description) emptyHeaps() map[string]heapDescription {
	heaps := map[string]heapDescription{}
	for _, t := range d.Tables {
		for _, h := range t.Heaps {
			if h.EmptyAt != nil {
				heaps[h.Name] = h
			}
		}
	}
	return heaps
}

// knownEmpty reports whether the heap was seen empty, and no stream has filled it since.
func (h heapDescription) knownEmpty(fills ledger.FillCounts) bool {
	return h.EmptyAt != nil && *h.EmptyAt == fills[h.Name]
}

func (t tableDescription) hadRows(fills ledger.FillCounts) bool {
	return slices.ContainsFunc(t.Heaps, func(h heapDescription) bool { return !h.knownEmpty(fills) })
}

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
