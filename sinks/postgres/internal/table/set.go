package table

import (
	"context"
	"fmt"
	"slices"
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

	// hasProjectors says that the sink also has Go projectors, which may write to any table.
	hasProjectors bool
	// names holds the quoted names of all the tables.
	names []string
	// altersOwnTables is set once a projector or a trigger has altered one of the tables inside an attempt.
	altersOwnTables atomic.Bool

	// mu guards what the calls of Reserve have found.
	mu sync.Mutex
	// byStream holds each stream's mirrors. The stream of a Kafka partition has only some of them.
	byStream map[string][]*Mirror
	// filledByOthers holds the qualified names of the tables that another group of streams fills.
	filledByOthers map[string]bool
	// inherited holds the mirrors whose rows an earlier stream has written.
	inherited map[*Mirror]bool
}

// NewSet returns a set even together with an error. It is an error for two mirrors to fill one table, since each would
// remove the other's rows.
func NewSet(mirrors []*Mirror, hasProjectors bool) (set *Set, err error) {
	set = &Set{Mirrors: mirrors, hasProjectors: hasProjectors, byStream: map[string][]*Mirror{}, inherited: map[*Mirror]bool{}}
	seen := map[string]bool{}
	for _, m := range mirrors {
		m.set = set
		for _, name := range m.tableNames() {
			if seen[name] && err == nil {
				err = &recovery.Fault{Cause: recovery.Misconfigured, Err: fmt.Errorf("the table %s is mapped twice", name)}
			}
			seen[name], set.names = true, append(set.names, name)
		}
	}
	return set, err
}

// Reserve reserves the mirrors' tables in the ledger for a stream.
func (set *Set) Reserve(ctx context.Context, s *wire.Session, r pipeline.Reservation) error {
	version, err := ledger.Version(ctx, s.Conn)
	if err != nil {
		return err
	}
	request, parents, err := set.locate(ctx, s, r)
	if err != nil || version < ledger.TargetsVersion {
		return err
	}
	sharing, err := request.Reserve(ctx, s)
	if err != nil || r.DryRun {
		return err
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	set.byStream[r.Stream] = slices.DeleteFunc(slices.Clone(set.Mirrors), func(m *Mirror) bool { return parents[m] == "" })
	set.filledByOthers = sharing.FilledByOthers
	for m, parent := range parents {
		set.inherited[m] = sharing.Inherited[parent]
	}
	return nil
}

// locate resolves the tables' names. It also returns the qualified name of the parent table of each mirror that the stream fills.
func (set *Set) locate(ctx context.Context, s *wire.Session, r pipeline.Reservation) (*ledger.TableRequest, map[*Mirror]string, error) {
	var statements []wire.Statement
	for _, m := range set.Mirrors {
		for _, t := range m.Relations {
			statements = append(statements, wire.SQL(locateTable, wire.Text(t.Name.String()), wire.Text(t.Name.Schema()), wire.Text(t.Name.Bare())))
		}
	}
	results, err := s.Run(ctx, statements...)
	if err != nil {
		return nil, nil, err
	}
	request, parents, mappedAs := ledger.NewTableRequest(r), map[*Mirror]string{}, map[string]Name{}
	for _, m := range set.Mirrors {
		for i, t := range m.Relations {
			row := results[0][0]
			results = results[1:]
			qualified := string(row[0])
			if first, taken := mappedAs[qualified]; taken {
				return nil, nil, &recovery.Fault{Cause: recovery.Misconfigured, Remedy: ledger.RemedyOwnTable,
					Err: fmt.Errorf("the table %s is mapped twice, as %s and as %s", qualified, first, t.Name)}
			}
			mappedAs[qualified] = t.Name
			request.Spellings[string(row[1])+"."+t.Name.Bare()] = qualified
			if wire.IsTrue(row[2]) {
				request.Spellings[t.Name.Bare()] = qualified
			}
			if request.Add(m.Target, qualified, i == 0) && i == 0 {
				parents[m] = qualified
			}
		}
	}
	return request, parents, nil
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

func (set *Set) isInherited(m *Mirror) bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	return set.inherited[m]
}
