package table

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// locateTable returns a table's qualified name, its schema, and whether the search path finds it without the schema.
// The table need not exist yet.
const locateTable = `
select format('%I.%I', schema, $3), schema, coalesce(to_regclass(quote_ident($3)) = to_regclass($1), schema = current_schema(), false)
from coalesce((select nspname from pg_namespace where oid = (select relnamespace from pg_class where oid = to_regclass($1))),
              nullif($2, ''), current_schema(), '') schema`

// Set holds all the mirrors of a sink.
type Set struct {
	Mirrors []*Mirror
	// HasProjectors says that the sink also has Go projectors, which may write to any table.
	HasProjectors bool

	// names holds the quoted names of all the tables.
	names []string
	// byTarget and byTable find a mirror by its target, and by the quoted name of one of its tables.
	byTarget, byTable map[string]*Mirror
	// altersOwnTables is set once a projector or a trigger has altered one of the tables inside an attempt.
	altersOwnTables atomic.Bool

	// mu guards what the calls of Reserve have found.
	mu sync.Mutex
	// byStream holds each stream's mirrors. The stream of a Kafka partition has only some of them.
	byStream map[string][]*Mirror
	// filledByOthers holds the qualified names of the tables that another group of streams fills.
	filledByOthers map[string]bool
}

// NewSet returns an empty set.
func NewSet() *Set {
	return &Set{byTarget: map[string]*Mirror{}, byTable: map[string]*Mirror{}, byStream: map[string][]*Mirror{}}
}

// Add adds a mirror even if it returns an error. It is an error for two mirrors to fill one table, since each would
// remove the other's rows.
func (set *Set) Add(m *Mirror) (err error) {
	m.set, set.Mirrors = set, append(set.Mirrors, m)
	set.byTarget[m.Target] = cmp.Or(set.byTarget[m.Target], m)
	for _, name := range m.tableNames {
		if err == nil && set.byTable[name] != nil {
			err = &recovery.Fault{Cause: recovery.Misconfigured, Err: fmt.Errorf("the table %s is mapped twice", name)}
		}
		set.names, set.byTable[name] = append(set.names, name), cmp.Or(set.byTable[name], m)
	}
	return err
}

// Reserve reserves the mirrors' tables in the ledger for a stream.
func (set *Set) Reserve(ctx context.Context, s *wire.Session, r pipeline.Reservation, at pipeline.Location) error {
	hasLedger := true // only a dry run comes before Prepare
	if r.DryRun {
		version, err := ledger.Version(ctx, s)
		if err != nil {
			return err
		}
		hasLedger = version >= ledger.TargetsVersion
	}
	request := ledger.NewTableRequest(r)
	request.Location = at
	if err := set.locate(ctx, s, request); err != nil || !hasLedger {
		return err
	}
	if err := request.Reserve(ctx, s); err != nil {
		return err
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	if _, reserved := set.byStream[r.Stream]; reserved && r.DryRun { // PlanFit needs a dry run's findings, and a running stream keeps its own
		return nil
	}
	var filled []*Mirror
	for _, m := range set.Mirrors {
		if inherited, fills := request.Inherited[m.Target]; fills {
			m.inherited.Store(inherited)
			filled = append(filled, m)
		}
	}
	set.byStream[r.Stream], set.filledByOthers = filled, request.FilledByOthers
	return nil
}

// locate resolves the tables' names, and adds the tables to the request.
func (set *Set) locate(ctx context.Context, s *wire.Session, request *ledger.TableRequest) error {
	var statements []wire.Statement
	var mappedTwice error
	mappedAs := map[string]Name{}
	for _, m := range set.Mirrors {
		for _, r := range m.Relations {
			statements = append(statements, r.statement(locateTable, wire.Text(r.Name.Schema()), wire.Text(r.Name.Bare())).Each(func(row wire.Row) {
				qualified := string(row[0])
				if first, taken := mappedAs[qualified]; taken && mappedTwice == nil {
					mappedTwice = &recovery.Fault{Cause: recovery.Misconfigured, Remedy: ledger.RemedyOwnTable,
						Err: fmt.Errorf("the table %s is mapped twice, as %s and as %s", qualified, first, r.Name)}
				}
				mappedAs[qualified] = r.Name
				request.Spellings[string(row[1])+"."+r.Name.Bare()] = qualified
				if wire.IsTrue(row[2]) {
					request.Spellings[r.Name.Bare()] = qualified
				}
				request.Add(m.Target, qualified)
				request.Histories[qualified] = m.Mapping.IsHistory()
			}))
		}
	}
	err := s.Exec(ctx, wire.Merge(statements)...)
	return cmp.Or(err, mappedTwice)
}

// MirrorsOf returns the mirrors that a stream fills. For a stream that has not called Reserve, it returns all of them.
func (set *Set) MirrorsOf(stream string) []*Mirror {
	set.mu.Lock()
	defer set.mu.Unlock()
	if mirrors, known := set.byStream[stream]; known {
		return mirrors
	}
	return set.Mirrors
}

func (set *Set) isFilledByOthers(qualified string) bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	return set.filledByOthers[qualified]
}
