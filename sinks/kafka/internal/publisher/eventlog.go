package publisher

import (
	"context"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// LoadNumbers is that of pipeline.LogKeeper.
func (a *Attempt) LoadNumbers(ctx context.Context, group string, keys []pipeline.LogKey) (map[pipeline.LogKey]int64, error) {
	numbers, err := a.p.numbers.Load(ctx, &a.p.state, group, keys)
	return numbers, a.p.classify(ctx, err)
}

// StoreNumbers is that of pipeline.LogKeeper.
func (a *Attempt) StoreNumbers(ctx context.Context, group string, numbers map[pipeline.LogKey]int64) error {
	return a.Do(ctx, func(context.Context) error {
		a.p.numbers.Store(&a.p.state, group, numbers)
		return nil
	})
}

// ResetLog is that of pipeline.LogKeeper.
func (a *Attempt) ResetLog(ctx context.Context, target string) error {
	return a.Do(ctx, func(context.Context) error {
		a.p.numbers.Empty(target)
		a.p.parked.RemoveTarget(target)
		return nil
	})
}

// Close frees the temporary file of the logs' numbers. If an attempt is still open, the garbage collector does.
func (p *Publisher) Close() {
	if p.writing.TryLock() {
		defer p.writing.Unlock()
		p.numbers.Forget()
	}
}
