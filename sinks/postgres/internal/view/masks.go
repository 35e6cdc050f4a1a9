package view

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file keeps the clear values of a newly masked field out of views. A kept view is filled again once its inputs have been
// rebuilt, because it may be behind, and it is emptied if that fails. A stopped one keeps its rows, so its record says under
// which masks they were computed.

// mirrorsUnder returns the mirrors among the targets that a view reads, and those that the views among them read.
func (set *Set) mirrorsUnder(st *store, reads []string) (mirrors []*table.Mirror) {
	targets := slices.Clone(reads)
	for i := 0; i < len(targets); i++ {
		if m := set.Tables.ByTarget(targets[i]); m != nil {
			mirrors = append(mirrors, m)
		} else if other := st.find(func(r *record) bool { return r.Target == targets[i] && st.isVisible(r) }); other != nil {
			targets = append(targets, slices.DeleteFunc(slices.Clone(other.Reads), func(t string) bool { return slices.Contains(targets, t) })...)
		}
	}
	return mirrors
}

// declaredMasks lists the masked paths of the mirrors under a view, each with its mirror's target.
func (set *Set) declaredMasks(st *store, r *record) (masks []string) {
	for _, m := range set.mirrorsUnder(st, r.Reads) {
		for _, path := range m.Mapping.MaskedPaths() {
			masks = append(masks, fmt.Sprintf("%q %q", m.Target, path))
		}
	}
	slices.Sort(masks)
	return masks
}

// hasNewMask reports whether one of the mirrors under a view has gained a mask since the view got its rows. r may be nil.
func (set *Set) hasNewMask(st *store, r *record) bool {
	return r != nil && slices.ContainsFunc(set.declaredMasks(st, r), func(mask string) bool { return !slices.Contains(r.KnownMasks, mask) })
}

// removeClearValues empties the view's tables, and makes it stale.
func (f *fill) removeClearValues(ctx context.Context) error {
	r, key := f.stored, wire.Text(f.stored.key())
	statements := []wire.Statement{wire.SQL(lockView, key), wire.SQL(skipView, key), wire.SQL(addMark, key, wire.Text("it was emptied because of a new mask"))}
	if r.Staged != "" {
		statements = append(statements, f.stagingOf(r).Discard())
	}
	for _, name := range slices.Sorted(maps.Keys(r.Layouts)) {
		statements = append(statements, wire.SQL(wire.DoBlock(fmt.Sprintf("if to_regclass(%s) is not null then delete from %s; end if;\n", wire.Literal(name), name))))
	}
	r.Staged, r.KnownMasks = "", f.Set.declaredMasks(f.resolution.store, r)
	return f.Session.Exec(ctx, append(statements, r.update())...)
}

// appliedMasks returns what record.Masks is for a view that equals its query now.
func (set *Set) appliedMasks(ctx context.Context, s *wire.Session, st *store, r *record) (map[string][]string, error) {
	masks := map[string][]string{}
	for _, m := range set.mirrorsUnder(st, r.Reads) {
		masks[m.Target] = nil
		if len(m.Mapping.MaskedPaths()) == 0 {
			continue
		}
		unmasked, err := m.HasUnmaskedRows(ctx, s)
		if err != nil {
			return nil, err
		}
		if !unmasked {
			masks[m.Target] = m.Mapping.MaskedPaths()
		}
	}
	return masks, nil
}

// noteMasksAtStop adds the masks that the view has followed since it was filled. It has not if it, or a view that it may
// read, is behind.
func (set *Set) noteMasksAtStop(ctx context.Context, s *wire.Session, st *store, r *record) error {
	behind := func(other *record) bool {
		return other.mark != "" && other.group == r.group && (other == r || other.rank < r.rank)
	}
	if slices.ContainsFunc(st.records, behind) {
		return nil
	}
	masks, err := set.appliedMasks(ctx, s, st, r)
	if r.Masks == nil {
		r.Masks = map[string][]string{}
	}
	maps.Copy(r.Masks, masks)
	return err
}

// checkClearValues returns a fault if a view that is neither kept nor declared may hold values that are masked by now.
func (set *Set) checkClearValues(ctx context.Context, s *wire.Session, st *store) error {
	for _, r := range st.records {
		if r.kept || slices.ContainsFunc(set.Views, func(v *View) bool { return st.of(v) == r }) {
			continue
		}
		for target, applied := range r.Masks {
			m := set.Tables.ByTarget(target)
			if m == nil || !st.isVisible(r) || !slices.ContainsFunc(m.Mapping.MaskedPaths(), func(path string) bool { return !slices.Contains(applied, path) }) {
				continue
			}
			layout, err := readLayout(ctx, s, r.Table)
			if err != nil {
				return err
			}
			if r.fits(r.Shape, layout) {
				return &recovery.Fault{
					Cause:  recovery.MappingChanged,
					Err:    fmt.Errorf("the mapping of %s has a new mask, and clear values may be left in %s, which was a view of it", m.Name(), r.Table.Sanitize()),
					Remedy: "Declare the view again, and it follows the mask. Or rename its table to keep the values, or drop it. Run: drop table " + r.Table.Sanitize() + ";",
				}
			}
		}
	}
	return nil
}
