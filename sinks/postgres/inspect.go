package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// A new description makes the stream reopen its source. A table that keeps filling and emptying, as a queue does,
// may cause that only this often.
const emptiedEvery = 10 * time.Minute

var _ pipeline.Inspector = (*Sink)(nil)

// Inspect implements pipeline.Inspector. A Mirror is damaged if one of its tables or their partitions had rows and
// was truncated, dropped or replaced, or if a mapped column was dropped or rewritten. VACUUM FULL, CLUSTER, pg_upgrade
// and a restored dump of the whole database are no damage. Rows that something else has updated or deleted are
// for pipeline.Verify to find. Of Go projectors' tables it knows nothing.
func (s *Sink) Inspect(ctx context.Context, stream string, stored map[string]string) (map[string]pipeline.Destination, error) {
	if s.invalid != nil || len(s.mirrors) == 0 {
		return nil, s.invalid
	}
	conn, err := acquire(ctx, s.pool)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	found := map[string]pipeline.Destination{}
	for _, m := range s.mirrorsOf(stream) {
		was, err := parseDescription(stored[m.target])
		if err != nil {
			return nil, err
		}
		in := inspection{session: newSession(ctx, conn.Conn()), mirror: m, empty: &s.empty, was: was}
		destination, err := in.destination(ctx)
		switch code, _ := sqlState(err); {
		case code == codeLockTimeout || code == codeNoTable || errors.Is(err, errStillChanging): // the next call sees the outcome
		case err != nil:
			return nil, ledgerFault(fmt.Errorf("inspect the table %s: %w", m.name(), err))
		case destination.Description != "":
			found[m.target] = destination
		}
	}
	return found, nil
}

// inspection compares one mirror's tables with their stored description.
type inspection struct {
	*session
	mirror *mirror
	empty  *emptyHeaps
	was    description

	sameCatalog bool
	// fills has the counts of the heaps in was.
	fills fillCounts
}

// destination returns the zero Destination if there is no ledger.
func (in *inspection) destination(ctx context.Context) (found pipeline.Destination, err error) {
	catalog, states, err := in.mirror.readStates(ctx, in.session)
	if err != nil || catalog == "" {
		return found, err
	}
	in.sameCatalog = catalog == in.was.Catalog
	calledEmpty, err := in.watchEmptyHeaps(ctx)
	if err != nil {
		return found, err
	}
	for _, state := range states {
		if err := state.probe(ctx, in.session, calledEmpty); err != nil {
			return found, err
		}
		damage, err := in.damage(ctx, state)
		if err != nil {
			return found, err
		}
		found.Damage = cmp.Or(found.Damage, damage)
	}
	found.Description = in.describe(catalog, states).String()
	return found, nil
}

// watchEmptyHeaps has attempts count the filling of the heaps that the stored description calls empty, and
// returns their names.
func (in *inspection) watchEmptyHeaps(ctx context.Context) (calledEmpty map[string]bool, err error) {
	var heaps []heapDescription
	var names []string
	for _, t := range in.was.Tables {
		for _, h := range t.Heaps {
			if h.EmptyAt != nil {
				heaps, names = append(heaps, h), append(names, h.Name)
			}
		}
	}
	if len(heaps) == 0 {
		return nil, nil
	}
	in.fills, err = readFillCounts(ctx, in.session, names)
	if err != nil {
		return nil, err
	}
	calledEmpty = map[string]bool{}
	for _, h := range heaps {
		if h.knownEmpty(in.fills) {
			calledEmpty[h.Name] = true
			in.empty.add(in.mirror, h.Name, h.OID)
		}
	}
	return calledEmpty, nil
}

// damage says what a table has lost, or returns "".
func (in *inspection) damage(ctx context.Context, now tableState) (string, error) {
	was := in.was.Tables[now.name.String()]
	if !was.hadRows(in.fills) {
		return "", nil
	}
	if len(now.columns) == 0 && len(now.heaps) == 0 {
		return fmt.Sprintf("the table %s was dropped or renamed", now.name), nil
	}
	byOID, byName := map[int64]*heapState{}, map[string]*heapState{}
	for i, h := range now.heaps {
		byOID[h.OID], byName[h.Name] = &now.heaps[i], &now.heaps[i]
	}
	var rewritten bool
	for _, old := range was.Heaps {
		if old.knownEmpty(in.fills) {
			continue
		}
		heap := byName[old.Name]
		if in.sameCatalog {
			heap = byOID[old.OID]
		}
		switch {
		case heap == nil && byName[old.Name] != nil:
			return fmt.Sprintf("the table %s was dropped and made again", old.Name), nil
		case heap == nil:
			return fmt.Sprintf("the rows of %s were in %s, which is no longer that table or a partition of it", now.name, old.Name), nil
		case !in.sameCatalog && !heap.hasRows:
			return fmt.Sprintf("the table %s was truncated, or restored without its rows", old.Name), nil
		case in.sameCatalog && heap.File != old.File && !heap.hasRows:
			return fmt.Sprintf("the table %s was truncated", old.Name), nil
		case in.sameCatalog && heap.File != old.File:
			kept, err := heap.keptItsRows(ctx, in.session)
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

// columnDamage says which mapped column has lost its values, or returns "". No column can lose them to an
// ALTER TABLE that keeps the column and does not rewrite the rows.
func (t tableState) columnDamage(was tableDescription, rewritten bool) string {
	now := t.describe()
	switch {
	case now.Names != was.Names: // the mapping has changed, so the table is rebuilt anyway
		return ""
	case now.Numbers == was.Numbers && (now.Versions == was.Versions || !rewritten):
		return ""
	}
	for _, name := range t.columnNames() {
		at := slices.IndexFunc(t.columns, func(c columnState) bool { return c.name == name })
		if at < 0 {
			return fmt.Sprintf("the column %s of %s was dropped or renamed", quote(name), t.name)
		}
		if t.columns[at].number > was.LastColumn {
			return fmt.Sprintf("the column %s of %s was replaced by a new one", quote(name), t.name)
		}
	}
	latest := slices.MinFunc(t.columns, func(a, b columnState) int { return cmp.Compare(a.age, b.age) })
	return fmt.Sprintf("the column %s of %s was altered", quote(latest.name), t.name)
}

// describe returns the stored description for as long as that is true, and otherwise a new one.
func (in *inspection) describe(catalog string, states []tableState) description {
	// same is the stored description if only rows have come and gone since.
	same := description{Format: descriptionFormat, Catalog: catalog, Tables: map[string]tableDescription{}, EmptiedAt: in.was.EmptiedAt}
	fresh := same
	fresh.Tables = map[string]tableDescription{}
	var emptied, filledByOthers bool
	for _, state := range states {
		name, kept, made := state.name.String(), state.describe(), state.describe()
		for i, h := range state.heaps {
			if stored := in.was.Tables[name].Heaps; i < len(stored) {
				kept.Heaps[i].EmptyAt = stored[i].EmptyAt
			}
			calledEmpty := kept.Heaps[i].knownEmpty(fillCounts{h.Name: h.fills})
			emptied = emptied || (!h.hasRows && !calledEmpty)
			filledByOthers = filledByOthers || (h.hasRows && calledEmpty)
			if !h.hasRows {
				made.Heaps[i].EmptyAt = &h.fills
			}
		}
		same.Tables[name], fresh.Tables[name] = kept, made
	}
	if same.String() == in.was.String() && !filledByOthers {
		if !emptied || time.Since(time.Unix(in.was.EmptiedAt, 0)) < emptiedEvery {
			return in.was
		}
		fresh.EmptiedAt = time.Now().Unix()
	}
	for _, t := range fresh.Tables {
		for _, h := range t.Heaps {
			if h.EmptyAt != nil {
				in.empty.add(in.mirror, h.Name, h.OID)
			}
		}
	}
	return fresh
}
