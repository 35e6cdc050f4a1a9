// Package damage finds out whether a mirror's tables have lost rows or values since the stream last looked, as through
// TRUNCATE, DROP or ALTER TABLE. It compares the catalog with a description that is stored in the stream's plan.
package damage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A new description makes the stream reopen its source. A table that keeps filling and emptying, as a queue does, causes
// that at most this often.
const emptiedEvery = 10 * time.Minute

// Inspect compares the mirrors' tables with their stored descriptions, and adds their destinations to found. Both maps are
// keyed by target. It adds none if there is no ledger, and leaves out a mirror whose table is being changed just now. The
// next call then sees the outcome.
func Inspect(
	ctx context.Context, s *wire.Session, mirrors []*table.Mirror, stored map[string]string, empty *EmptyHeaps, found map[string]pipeline.Destination,
) error {
	all := make([]*inspection, len(mirrors))
	for i, m := range mirrors {
		all[i] = &inspection{session: s, mirror: m, empty: empty}
		if was := stored[m.Target]; was != "" {
			if err := ledger.Decode([]byte(was), &all[i].was, descriptionFormat, "the description of a table"); err != nil {
				return err
			}
		}
	}
	catalog, err := readStates(ctx, s, all)
	if isChanging(err) || (err == nil && catalog == "") {
		return nil
	}
	if err != nil {
		return wire.Wrap("inspect the tables", err)
	}
	for _, in := range all {
		in.catalog, in.sameCatalog = catalog, catalog == in.was.Catalog
		in.watchEmptyHeaps()
	}
	for len(all) > 0 {
		n := probedTogether(all)
		if err := addDestinations(ctx, s, all[:n], found); err != nil {
			return err
		}
		all = all[n:]
	}
	return nil
}

// addDestinations probes the mirrors' heaps together, and adds their destinations to found. If one of the tables is locked
// or has gone, it probes each mirror's by themselves.
func addDestinations(ctx context.Context, s *wire.Session, some []*inspection, found map[string]pipeline.Destination) error {
	together := probe(ctx, s, some)
	for _, in := range some {
		err := together
		if err != nil && len(some) > 1 && s.Usable() {
			err = probe(ctx, s, []*inspection{in})
		}
		var destination pipeline.Destination
		if err == nil {
			destination, err = in.destination(ctx)
		}
		switch {
		case err == nil:
			found[in.mirror.Target] = destination
		case !isChanging(err):
			return wire.Wrap("inspect the table "+in.mirror.Name().String(), err)
		}
	}
	return nil
}

func isChanging(err error) bool {
	code := wire.Code(err)
	return code == wire.CodeLockTimeout || code == wire.CodeNoTable || errors.Is(err, errStillChanging)
}

type inspection struct {
	session *wire.Session
	mirror  *table.Mirror
	empty   *EmptyHeaps
	was     description

	// states has an entry for each of the mirror's relations.
	states      []tableState
	catalog     string
	sameCatalog bool
	// fills has the fill counts of the heaps in was, and storedAsEmpty those of them that no stream has filled since.
	fills         ledger.FillCounts
	storedAsEmpty map[string]heapDescription
}

// destination is called once the heaps have been probed.
func (in *inspection) destination(ctx context.Context) (found pipeline.Destination, err error) {
	for i, state := range in.states {
		if slices.ContainsFunc(state.heaps, func(h heapState) bool { return h.moved }) {
			return found, errStillChanging
		}
		damage, err := in.damage(ctx, state)
		if err != nil {
			return found, err
		}
		found.Damage = cmp.Or(found.Damage, damage, in.reattached(state))
		found.Notice = cmp.Or(found.Notice, in.retirementNotice(state))
		in.states[i].detached, err = in.findDetached(ctx, state)
		if err != nil {
			return found, err
		}
	}
	found.Description = ledger.Encode(in.describe(in.catalog, in.states))
	return found, nil
}

// watchEmptyHeaps finds the heaps that are empty according to the stored description. From now on, attempts raise their
// fill counts when they fill them.
func (in *inspection) watchEmptyHeaps() {
	in.storedAsEmpty = in.was.emptyHeaps()
	maps.DeleteFunc(in.storedAsEmpty, func(_ string, h heapDescription) bool { return !h.knownEmpty(in.fills) })
	in.empty.add(in.mirror, in.storedAsEmpty)
}

// damage says what a table has lost, or returns "".
func (in *inspection) damage(ctx context.Context, now tableState) (string, error) {
	was := in.was.Tables[now.relation.Name.String()]
	if !was.hadRows(in.fills) {
		return "", nil
	}
	if len(now.columns) == 0 && len(now.heaps) == 0 {
		return fmt.Sprintf("the table %s was dropped or renamed", now.relation.Name), nil
	}
	byOID, byName := map[int64]*heapState{}, map[string]*heapState{}
	for i, h := range now.heaps {
		byOID[h.heap.OID], byName[h.heap.Name] = &now.heaps[i], &now.heaps[i]
	}
	var rewritten bool
	for _, old := range was.Heaps {
		if old.knownEmpty(in.fills) {
			continue
		}
		state := byName[old.Name]
		if in.sameCatalog {
			state = byOID[old.OID]
		}
		switch {
		case state == nil && byName[old.Name] != nil:
			return fmt.Sprintf("the table %s was dropped and made again", old.Name), nil
		case state == nil && in.mayRetire(now):
		case state == nil:
			return fmt.Sprintf("the rows of %s were in %s, which is no longer that table or a partition of it", now.relation.Name, old.Name), nil
		case !in.sameCatalog && !state.hasRows:
			return fmt.Sprintf("the table %s was truncated, or restored without its rows", old.Name), nil
		case in.sameCatalog && state.heap.File != old.File && !state.hasRows:
			return fmt.Sprintf("the table %s was truncated", old.Name), nil
		case in.sameCatalog && state.heap.File != old.File:
			kept, err := state.keptItsRows(ctx, in.session)
			if err != nil {
				return "", err
			}
			if !kept {
				return fmt.Sprintf("the table %s was truncated and filled again, or its rows were rewritten", old.Name), nil
			}
			rewritten = true
		}
	}
	if !in.sameCatalog {
		return "", nil
	}
	return now.columnDamage(was, rewritten), nil
}

// columnDamage says which mapped column has lost its values, or returns "". An ALTER TABLE that keeps a column and does
// not rewrite the rows cannot destroy its values.
func (t tableState) columnDamage(was tableDescription, rewritten bool) string {
	now := t.describe()
	switch {
	case now.Names != was.Names: // the mapping has changed, so the table is rebuilt anyway
		return ""
	case now.Numbers == was.Numbers && (now.Versions == was.Versions || !rewritten):
		return ""
	}
	for _, name := range t.relation.ColumnNames {
		at := slices.IndexFunc(t.columns, func(c columnState) bool { return c.name == name })
		if at < 0 {
			return fmt.Sprintf("the column %s of %s was dropped or renamed", wire.Quote(name), t.relation.Name)
		}
		if t.columns[at].number > was.LastColumn {
			return fmt.Sprintf("the column %s of %s was replaced by a new one", wire.Quote(name), t.relation.Name)
		}
	}
	latest := slices.MinFunc(t.columns, func(a, b columnState) int { return cmp.Compare(a.age, b.age) })
	return fmt.Sprintf("the column %s of %s was altered", wire.Quote(latest.name), t.relation.Name)
}

// describe returns the stored description if it is still true, and otherwise a new one.
func (in *inspection) describe(catalog string, states []tableState) description {
	// same equals the stored description if nothing but the rows has changed since.
	same := description{Format: descriptionFormat, Catalog: catalog, Tables: map[string]tableDescription{}, EmptiedAt: in.was.EmptiedAt}
	fresh := same
	fresh.Tables = map[string]tableDescription{}
	var emptied, filledByOthers bool
	for _, state := range states {
		name, kept, made := state.relation.Name.String(), state.describe(), state.describe()
		for i, h := range state.heaps {
			if stored := in.was.Tables[name].Heaps; i < len(stored) {
				kept.Heaps[i].EmptyAt = stored[i].EmptyAt
			}
			storedAsEmpty := kept.Heaps[i].knownEmpty(ledger.FillCounts{h.heap.Name: h.fills})
			emptied = emptied || (!h.hasRows && !storedAsEmpty)
			filledByOthers = filledByOthers || (h.hasRows && storedAsEmpty)
			if !h.hasRows {
				made.Heaps[i].EmptyAt = &h.fills
			}
		}
		same.Tables[name], fresh.Tables[name] = kept, made
	}
	if ledger.Encode(same) == ledger.Encode(in.was) && !filledByOthers {
		if !emptied || time.Since(time.Unix(in.was.EmptiedAt, 0)) < emptiedEvery {
			return in.was
		}
		fresh.EmptiedAt = time.Now().Unix()
	}
	in.empty.add(in.mirror, fresh.emptyHeaps())
	return fresh
}
