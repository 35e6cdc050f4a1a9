package ledger

import (
	"context"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Result is what a comparison has found that was made in one transaction, as that of a view is.
type Result struct {
	Checked int64
	names   map[Verdict][]string
	totals  map[Verdict]int64
}

// Add counts n rows with a verdict, and names some of them. No name may occur twice.
func (r *Result) Add(v Verdict, n int64, names ...string) {
	if r.names == nil {
		r.names, r.totals = map[Verdict][]string{}, map[Verdict]int64{}
	}
	r.names[v], r.totals[v] = append(r.names[v], names...), r.totals[v]+n
}

// IsClean reports whether no row has a verdict.
func (r *Result) IsClean() bool { return len(r.totals) == 0 }

// RecordResult stores a whole walk, for Findings to return. unrepaired says that the walk is a repair that has not been made.
func (tx *Tx) RecordResult(ctx context.Context, walk pipeline.Walk, r *Result, unrepaired bool) error {
	if err := tx.BeginWalk(ctx, walk, false); err != nil {
		return err
	}
	w, err := tx.OpenWalk(ctx, walk)
	if err != nil {
		return err
	}
	keys, verdicts := wire.NewByteaArray(), wire.NewTextArray()
	w.state, w.found = ended, map[Verdict]int64{}
	for v, total := range r.totals {
		names := r.names[v][:min(len(r.names[v]), MaxNamed)]
		if unrepaired {
			v = v.Unrepaired()
		}
		for _, name := range names {
			keys.AddText(name)
			verdicts.AddText(string(v))
		}
		// Findings counts the names, and what is beyond MaxNamed. Here one name may stand for many equal rows.
		w.found[v] = MaxNamed + total - int64(len(names))
	}
	if err := w.exec(ctx, nameFound, keys.Param(), verdicts.Param()); err != nil {
		return err
	}
	if err := w.CountChecked(ctx, int(r.Checked)); err != nil {
		return err
	}
	return w.Save(ctx)
}
