package table

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// When a mapping changes, the tables keep what the earlier one wrote: columns and child tables that are no longer
// mapped, and clear values in columns that are now masked. The repair that follows empties or replaces them. Two rows of
// tidemark.tables track this. The table's own row has the history, which lists the columns that mappings have filled
// and that still exist. The mapping record has the last mapping, and what the next repair must clean up. Releases
// that predate the mapping record ignore its row.

const (
	mappingRecordFormat = 1
	mappingRecordPrefix = "mapping of "

	// parentName is SQL for the qualified name of the table in $1.
	parentName        = `(pg_identify_object('pg_class'::regclass, to_regclass($1), 0)).identity`
	readMappingRecord = `select own, (select mapped from tidemark.tables where name = '` + mappingRecordPrefix + `' || own)
from (select ` + parentName + ` own) named`
	// storeRecord stores the history if the prefix in $2 is empty, and otherwise the mapping record.
	storeRecord = `insert into tidemark.tables (name, mapped) values ($2 || ` + parentName + `, $3::json)
on conflict (name) do update set mapped = excluded.mapped`
)

// columnSet holds the names of columns by table. The parent's are under "", and a child's are under its quoted name.
type columnSet map[string][]string

// except returns the columns that are not in other.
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
		mapped[r.historyKey] = r.ColumnNames
	}
	return mapped
}

// formerTables returns the tables of a set that are no longer the mirror's.
func (m *Mirror) formerTables(h columnSet) []string {
	mapped := m.mappedColumns()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(h)), func(key string) bool { return mapped[key] != nil })
}

func (m *Mirror) readHistory(ctx context.Context, s *wire.Session) (past columnSet, incarnation string, err error) {
	rows, err := s.Query(ctx, `select incarnation, mapped from tidemark.tables where name = `+parentName, wire.Text(m.Name().String()))
	if len(rows) == 0 {
		return nil, "", err
	}
	if err := json.Unmarshal(rows[0][1], &past); err != nil {
		return nil, "", fmt.Errorf("%w: tidemark.tables: %w", checkpoint.ErrFormat, err)
	}
	return past, string(rows[0][0]), nil
}

func (m *Mirror) storeHistory(h columnSet) wire.Statement {
	return m.Relations[0].statement(storeRecord, wire.Text(""), wire.Text(ledger.Encode(h)))
}

// mappingRecord is what Fit stores for each mirror.
type mappingRecord struct {
	Format int `json:"format"`
	// Mapped and Masks are the columns and the masked paths of the mapping that was last fitted.
	Mapped columnSet `json:"mapped"`
	Masks  []string  `json:"masks,omitempty"`
	// Unmapped are the columns, and the child tables, that the next repair must empty.
	Unmapped columnSet `json:"unmapped,omitempty"`
	// Unmasked says that rows which were written before one of the masks remain until that repair.
	Unmasked bool `json:"unmasked,omitempty"`
}

// readMappingRecord also returns the table's qualified name. The record's Format is 0 if none is stored.
func (m *Mirror) readMappingRecord(ctx context.Context, s *wire.Session) (stored mappingRecord, qualified string, err error) {
	rows, err := s.Query(ctx, readMappingRecord, wire.Text(m.Name().String()))
	if err != nil {
		return stored, "", err
	}
	if data := rows[0][1]; data != nil {
		err = ledger.Decode(data, &stored, mappingRecordFormat, fmt.Sprintf("the mapping of %s in tidemark.tables", m.Name()))
	}
	return stored, string(rows[0][0]), err
}

func (m *Mirror) storeMappingRecord(r mappingRecord) wire.Statement {
	return m.Relations[0].statement(storeRecord, wire.Text(mappingRecordPrefix), wire.Text(ledger.Encode(r)))
}
