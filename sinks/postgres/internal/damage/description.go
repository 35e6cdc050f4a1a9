package damage

import (
	"slices"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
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

// emptyHeaps returns the heaps that have EmptyAt set, by name.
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
