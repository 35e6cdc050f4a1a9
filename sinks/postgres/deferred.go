package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// A deferred constraint that fails at the commit names no change, and nothing can be parked any more. So it is
// checked before. If that fails, the changes are applied again with the constraint immediate: the rows that are
// valid together still get in, through the queue, and what is left is bad.

const checkAll = "set constraints all immediate"

// deferredCheck returns the command that runs the deferred constraints, or "" if they can be left to the commit.
// A stream that halts checks only the mirrors' own keys. Any other constraint, made immediate, could have it
// name a good change.
func (w *work) deferredCheck(ctx context.Context) (string, error) {
	if w.park {
		return checkAll, nil
	}
	var names []string
	for _, m := range w.sink.mirrors {
		if l := m.layout.Load(); l == nil || len(l.deferrable) == 0 {
			continue
		}
		l, err := w.layoutOf(ctx, m) // so that a constraint that has been dropped is noticed
		if err != nil {
			return "", err
		}
		names = append(names, l.deferrable...)
	}
	if len(names) == 0 {
		return "", nil
	}
	return "set constraints " + strings.Join(names, ", ") + " immediate", nil
}

// deliverOrHalt applies all the deliveries, or returns the fault of a bad one.
func (w *work) deliverOrHalt(ctx context.Context, deliveries []delivery) error {
	check, err := w.deferredCheck(ctx)
	if err != nil {
		return err
	}
	if check == "" {
		return w.apply(ctx, deliveries, true)
	}
	applied := false
	refusal, err := w.tryQueued(func(err error) bool { return applied && isBad(err) }, func() error {
		if err := w.apply(ctx, deliveries, true); err != nil {
			return err
		}
		if err := w.exec(ctx); err != nil {
			return err
		}
		applied = true
		return w.exec(ctx, sql(check))
	})
	if refusal == nil {
		return err
	}
	w.due = append(w.due, check)
	return w.apply(ctx, deliveries, true)
}

// deliverPiece applies a piece of a transaction. The earlier pieces are gone when the last is checked, so a
// failure there makes the stream give the whole transaction again.
func (w *work) deliverPiece(ctx context.Context, deliveries []delivery) error {
	check, err := w.deferredCheck(ctx)
	if err != nil {
		return err
	}
	transaction := uint64(w.attempt.queue.transaction)
	failedBefore := w.sink.wary.transaction.Load() == transaction+1
	if failedBefore && check != "" {
		w.due = append(w.due, check)
	}
	if w.park {
		err = w.siftDeliveries(ctx, deliveries, func(part []delivery) error {
			return w.apply(ctx, part, !w.partial && len(part) == len(deliveries))
		})
	} else {
		err = w.apply(ctx, deliveries, !w.partial)
	}
	if err != nil || w.partial {
		return err
	}
	if err := w.inOrder(&w.attempt.queue).finish(ctx); err != nil || check == "" {
		return err
	}
	if err := w.exec(ctx); err != nil {
		return err
	}
	if err = w.exec(ctx, sql(check)); !isBad(err) || failedBefore {
		return err
	}
	w.sink.wary.transaction.Store(transaction + 1)
	return &recovery.Fault{
		Cause: recovery.SinkFailed,
		Err:   fmt.Errorf("a deferred constraint refuses a large transaction, which is applied again to find the bad change: %s", reason(err)),
	}
}
