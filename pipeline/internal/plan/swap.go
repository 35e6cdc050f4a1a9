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

// Clone returns a copy that shares nothing with the plan.
func (p *Plan) Clone() *Plan { return Of(checkpoint.Ledger{{Plan: p.Encode()}}) }
