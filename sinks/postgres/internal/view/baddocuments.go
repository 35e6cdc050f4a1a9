package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// When a whole query fails, Postgres does not say on which row. This file finds out by running the query without some of a
// mirror's documents, whose rows it deletes in a savepoint that is rolled back.

const (
	// The search holds up the stream, so it gives up at these limits.
	maxBadDocuments = 1000
	maxSearchTime   = 5 * time.Minute

	// numberDocuments takes the table of numbers, a row's id as text, and the mirror's table.
	numberDocuments = `create table %s as select row_number() over (order by id) - 1 as number, id from (select %s as id from %s t) ids`
	// deleteDocuments deletes the documents from the number $1 on, and those with the numbers in $2.
	deleteDocuments = `delete from %s t using %s n where %s and (n.number >= $1 or n.number = any($2))`
	// tryQuery returns a digest of the query's rows, and whether two of them have the same key.
	tryQuery = `select sum(hashtextextended(row(%[1]s)::text, 0)), %[2]s from (%[3]s) query (%[1]s)`
)

var (
	errSearchTooLong = errors.New("the search has reached its limit")
	errSameKey       = errors.New("two of its rows would have the same key")
)

// BadDocuments are documents of one mirror without which a view's query succeeds.
type BadDocuments struct {
	Layout *table.Layout
	// Reasons holds the query's error for each, by the id of its row.
	Reasons map[string]error
}

// suspects is a mirror whose documents have been numbered from 0.
type suspects struct {
	layout *table.Layout
	// numbers is the name of a temporary table, with count rows.
	numbers string
	count   int64
	// bad holds the query's error for each document that has been found, by its number.
	bad map[int64]error
}

// removal returns the statements that delete the bad documents, and all from the number end on.
func (m *suspects) removal(end int64) (statements []wire.Statement) {
	for _, t := range slices.Backward(m.layout.Tables) {
		statements = append(statements, wire.SQL(fmt.Sprintf(deleteDocuments, t.Name, m.numbers, t.IDIs("t", "n.id")),
			wire.Bigint(end), wire.Bigints(slices.Collect(maps.Keys(m.bad)))))
	}
	return statements
}

type search struct {
	Step
	view *View
	plan *compiled
	// throughViews says that the view reads other views, which must follow each removal.
	throughViews bool
	deadline     time.Time
}

// FindBadDocuments is called after Fill has been rejected. It changes nothing, and returns nil if it finds none.
func (st Step) FindBadDocuments(ctx context.Context, v *View, layouts *table.Layouts) (found *BadDocuments, err error) {
	if v.searchTooLong.Load() {
		return nil, nil
	}
	stored, err := readStore(ctx, st.Session)
	if err != nil {
		return nil, err
	}
	s := &search{Step: st, view: v, plan: v.compiled.Load(), deadline: time.Now().Add(maxSearchTime)}
	s.throughViews = slices.ContainsFunc(s.plan.reads, func(target string) bool { return st.Set.Find(target) != nil })
	err = trial(ctx, st.Session, func() error {
		all, err := s.numberSuspects(ctx, layouts, st.Set.mirrorsUnder(stored, s.plan.reads))
		if err != nil {
			return err
		}
		best, err := s.choose(ctx, all)
		if errors.Is(err, errSearchTooLong) {
			v.searchTooLong.Store(best == nil)
			err = nil
		}
		if err == nil && best != nil {
			found, err = s.describe(ctx, best)
		}
		return err
	})
	return found, wire.InternalFault("look for the documents on which the view "+v.Name+" fails", err)
}

// numberSuspects returns the mirrors from which a document can be removed without losing anything else, the largest first.
func (s *search) numberSuspects(ctx context.Context, layouts *table.Layouts, mirrors []*table.Mirror) (all []*suspects, err error) {
	for i, m := range mirrors {
		l, err := layouts.Of(ctx, m)
		if err != nil {
			return nil, err
		}
		losesMore := func(t *table.Table) bool { return (t.Referenced && t.ActsOnDelete) || len(t.UserColumns) > 0 }
		if m.KeepsPast() || slices.ContainsFunc(l.Tables, losesMore) {
			continue
		}
		one := &suspects{layout: l, numbers: fmt.Sprint("pg_temp.tidemark_suspects_", i), bad: map[int64]error{}}
		err = s.Session.Exec(ctx, wire.SQL(fmt.Sprintf(numberDocuments, one.numbers, l.Tables[0].IDValue("t"), l.Tables[0].Name)), wire.SQL("analyze "+one.numbers),
			wire.SQL("select count(*) from "+one.numbers).Each(func(row wire.Row) { one.count = wire.Int(row[0]) }))
		if err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	slices.SortStableFunc(all, func(a, b *suspects) int { return cmp.Compare(b.count, a.count) })
	return all, nil
}

// choose returns the mirror to blame, if any, even together with errSearchTooLong. A join fails only while both of its rows
// exist, so the removal of an order or of its customer may each help. The smaller table is blamed only if it has fewer bad
// documents, and those add nothing to the result once the larger table's are gone.
func (s *search) choose(ctx context.Context, all []*suspects) (best *suspects, err error) {
	for _, m := range all {
		found, err := s.searchMirror(ctx, m)
		switch {
		case err != nil:
			return best, err
		case !found, best != nil && len(m.bad) >= len(best.bad):
			continue
		case best == nil:
			best = m
			continue
		}
		one, _, err := s.try(ctx, best.removal(best.count))
		if err != nil {
			return best, err
		}
		both, failure, err := s.try(ctx, append(best.removal(best.count), m.removal(m.count)...))
		if err != nil {
			return best, err
		}
		if failure == nil && one == both {
			best = m
		}
	}
	return best, nil
}

// searchMirror fills m.bad, and reports whether the query succeeds without those documents.
func (s *search) searchMirror(ctx context.Context, m *suspects) (bool, error) {
	if _, failure, err := s.try(ctx, m.removal(0)); failure != nil || err != nil || m.count == 0 {
		return false, err
	}
	if err := s.searchRange(ctx, m, 0, m.count); err != nil || len(m.bad) > maxBadDocuments {
		return false, err
	}
	// A document may have failed only for lack of a later one, as when a sum is divided by.
	for _, number := range slices.Sorted(maps.Keys(m.bad)) {
		delete(m.bad, number)
		_, failure, err := s.try(ctx, m.removal(m.count))
		if err != nil {
			return false, err
		}
		if failure != nil {
			m.bad[number] = failure
		}
	}
	return len(m.bad) > 0, nil
}

// searchRange finds the bad documents from first to before end. The query succeeds on the good ones before first.
func (s *search) searchRange(ctx context.Context, m *suspects, first, end int64) error {
	if len(m.bad) > maxBadDocuments {
		return nil
	}
	_, failure, err := s.try(ctx, m.removal(end))
	switch {
	case failure == nil:
		return err
	case end-first == 1:
		m.bad[first] = failure
		return nil
	}
	middle := (first + end) / 2
	if err := s.searchRange(ctx, m, first, middle); err != nil {
		return err
	}
	return s.searchRange(ctx, m, middle, end)
}

// try runs the query after the removals, and undoes them. failure is an error on the data.
func (s *search) try(ctx context.Context, removals []wire.Statement) (digest string, failure, err error) {
	if time.Now().After(s.deadline) {
		return "", nil, errSearchTooLong
	}
	r, sameKey := s.plan.visible(), "false"
	if key := s.view.spec.Key; len(key) > 0 {
		sameKey = fmt.Sprintf("count(*) > count(distinct row(%s))", r.aliasesOf(key))
	}
	if s.throughViews {
		removals = append(removals, wire.SQL(keepViews, wire.Texts(nil)))
	} else {
		removals = slices.Insert(removals, 0, End()) // no view needs to follow
	}
	var rows wire.Result
	failure, err = s.Session.Try(func(err error) bool { return errors.Is(err, errTrial) || failsOnData(err) }, func() error {
		if err := s.Session.Exec(ctx, removals...); err != nil {
			return err
		}
		return cmp.Or(s.plan.exec(ctx, s.Session, wire.SQL(fmt.Sprintf(tryQuery, r.aliases(), sameKey, r.query)).Into(&rows)), errTrial)
	})
	switch {
	case !errors.Is(failure, errTrial):
		return "", failure, err
	case wire.IsTrue(rows[0][1]):
		return "", errSameKey, nil
	}
	return string(rows[0][0]), nil, nil
}

func (s *search) describe(ctx context.Context, m *suspects) (*BadDocuments, error) {
	found := &BadDocuments{Layout: m.layout, Reasons: map[string]error{}}
	query := wire.SQL("select number, id::text from "+m.numbers+" where number = any($1)", wire.Bigints(slices.Collect(maps.Keys(m.bad))))
	return found, s.Session.Exec(ctx, query.Each(func(row wire.Row) {
		found.Reasons[string(row[1])] = rejection(s.view.Name, m.bad[wire.Int(row[0])])
	}))
}

// Remove deletes the documents' rows.
func (b *BadDocuments) Remove(ctx context.Context, s *wire.Session) error {
	var statements []wire.Statement
	for _, t := range slices.Backward(b.Layout.Tables) {
		statements = append(statements, wire.SQL(t.Delete, wire.Texts(slices.Collect(maps.Keys(b.Reasons)))))
	}
	return wire.InternalFault("remove the rows on which a view fails", s.Exec(ctx, statements...))
}
