package plan

import "github.com/tidemark-cdc/tidemark/checkpoint"

// AwaitsSwap reports whether the walk has filled its new tables, so that only their swap remains.
func (w *Walk) AwaitsSwap() bool { return w.Staged && w.Read }

// RecordSwap records the outcome of trying to swap a target's tables. Without an obstacle, that ends its walk.
func (p *Plan) RecordSwap(target, obstacle string) {
	if obstacle == "" {
		p.End(target)
		p.Logs.countSwap(target)
		return
	}
	p.WalkOf(target).Obstacle = obstacle
	p.sortWalks()
}

// forgetUnfilled forgets the targets that were removed before their first swap. If one returns, it gets a first copy
// again. A rebuild would take any table with the same name for its own, and replace it.
func (p *Plan) forgetUnfilled(targets Targets) {
	for _, w := range p.Walks {
		if w.Staged && !w.Refills() && targets.Find(w.Target) == nil {
			delete(p.Targets, w.Target)
		}
	}
}

// Clone returns a copy that shares nothing with the plan.
func (p *Plan) Clone() *Plan { return Of(checkpoint.Ledger{{Plan: p.Encode()}}) }
