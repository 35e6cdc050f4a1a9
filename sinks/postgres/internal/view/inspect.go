package view

import (
	"context"
	"maps"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const findDamage = `
select coalesce(tidemark.view_damage(watched),
                (select format('the index %s was dropped', name) from unnest($2) name where to_regclass(name) is null limit 1))
from tidemark.views where key = $1`

// States implements pipeline.Viewer.ViewStates.
func States(ctx context.Context, s *wire.Session) (map[string]pipeline.ViewState, error) {
	st, err := readStore(ctx, s)
	if err != nil {
		return nil, err
	}
	states := map[string]pipeline.ViewState{}
	for _, r := range st.records {
		if r.kept && st.isVisible(r) {
			states[r.Target] = pipeline.ViewState{
				Mapping: r.Mapping, Version: r.Version, Full: r.Full, Reads: r.Reads, Behind: r.mark != "", Refreshed: r.refreshed,
			}
		}
	}
	return states, nil
}

// Inspect adds the damaged views to found.
func (set *Set) Inspect(ctx context.Context, s *wire.Session, stream string, found map[string]pipeline.Destination) error {
	if len(set.Views) == 0 {
		return nil
	}
	st, err := readStore(ctx, s)
	if err != nil {
		return err
	}
	for _, v := range set.Views {
		damage, err := set.damage(ctx, s, st, v, stream)
		if err != nil {
			return err
		}
		if damage != "" {
			found[v.Name] = pipeline.Destination{Damage: damage}
		}
	}
	return nil
}

// damage says why a kept view must be filled again although its definition is the same, or returns "". stream may be the
// name of a group.
func (set *Set) damage(ctx context.Context, s *wire.Session, st *store, v *View, stream string) (string, error) {
	switch r, c := st.of(v), v.compiled.Load(); {
	case r == nil || !r.kept:
		return "", nil
	case stream != r.group && !strings.HasPrefix(stream, r.group+"/"):
		return "it was last filled by the stream " + r.group, nil
	case r.mark != "" && !r.Full:
		return r.mark, nil
	case c != nil && r.hasDefinition(v) && !maps.Equal(c.inputs, r.Inputs):
		return "a table that it reads has other columns or keys", nil
	case set.hasNewMask(st, r):
		return "a table that it reads has a new mask", nil
	default:
		return r.findDamage(ctx, s)
	}
}

// findDamage compares the catalog with what it was when the view was filled.
func (r *record) findDamage(ctx context.Context, s *wire.Session) (damage string, err error) {
	err = s.Exec(ctx, wire.SQL(findDamage, wire.Text(r.key()), wire.Texts(r.Indexes)).Each(func(row wire.Row) { damage = string(row[0]) }))
	return damage, err
}
