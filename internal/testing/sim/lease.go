package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var errLedgerMoved = errors.New("the stream has moved since its ledger was read")

type lease struct {
	p      *Process
	epoch  dedup.Epoch
	length time.Duration
	parks  bool
	// failures is guarded by the World's mutex.
	failures []failure
}

func (l *lease) Epoch() dedup.Epoch { return l.epoch }

func (l *lease) ours() bool { return l.p.w.db.epoch == l.epoch && l.p.w.db.owner == l.p.name }

func (l *lease) Fence(ctx context.Context) error {
	db := &l.p.w.db
	return l.p.call(ctx, Call{Op: Fence}, func(Behavior) (err error) {
		if !l.ours() {
			return dedup.ErrDeposed
		}
		stamps := slices.Clone(db.stamps)
		for lane, stamp := range stamps {
			if tx := db.locks[lane]; tx != nil && stamp < l.epoch {
				if tx.process == nil {
					err = &dedup.BusyError{Holder: tx.holder}
					continue
				}
				db.end(tx)
			}
			stamps[lane] = l.epoch
		}
		if !slices.Equal(stamps, db.stamps) {
			db.save()
			db.stamps = stamps
		}
		if err == nil {
			db.fenced, l.p.justFenced = l.epoch, true
		}
		return err
	})
}

func (l *lease) Renew(ctx context.Context, report json.RawMessage) error {
	l.checkReport(report)
	return l.update(ctx, Renew, l.p.name, l.length, report)
}

func (l *lease) Release(ctx context.Context, report json.RawMessage) error {
	return l.update(ctx, Release, "", 0, report)
}

func (l *lease) update(ctx context.Context, op Op, owner string, length time.Duration, report json.RawMessage) error {
	db := &l.p.w.db
	return l.p.call(ctx, Call{Op: op}, func(Behavior) error {
		if !l.ours() {
			return dedup.ErrDeposed
		}
		db.save()
		db.owner, db.expires, db.report = owner, time.Now().Add(length), report
		return nil
	})
}

// Rewrite makes the comparisons that the Lease interface asks of every sink.
func (l *lease) Rewrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error {
	w := l.p.w
	return l.p.call(ctx, Call{Op: Rewrite}, func(behavior Behavior) error {
		for lane := range max(1, len(w.db.stamps)) {
			if err := l.lockable(lane); err != nil {
				return err
			}
			if err := l.admit(lane); err != nil {
				return err
			}
		}
		if !w.db.ledger.Same(from) {
			return errLedgerMoved
		}
		tx := l.transaction()
		for lane := range w.db.stamps {
			w.db.locks[lane] = tx
		}
		return w.finish(tx, behavior.Late, func() { w.storeLedger(l, to, gap) })
	})
}

func (l *lease) Begin(ctx context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	db, a := &l.p.w.db, &attempt{lease: l, lane: lane, tx: l.transaction()}
	var row dedup.Row
	err := l.p.call(ctx, Call{Op: Begin, Lane: lane}, func(Behavior) error {
		if err := l.lockable(lane); err != nil {
			return err
		}
		db.locks[lane], row.Epoch = a.tx, db.stamps[lane]
		if lane < len(db.ledger) {
			row.Lane = db.ledger[lane]
		}
		return nil
	})
	if err != nil {
		return nil, dedup.Row{}, err
	}
	switch w := l.p.w; {
	case l.p.file != nil:
		return &fileAttempt{attempt: a}, row, nil
	case w.copies && w.pieces:
		return partialTargetAttempt{&targetAttempt{attempt: a}}, row, nil
	case w.copies:
		return &targetAttempt{attempt: a}, row, nil
	case w.pieces:
		return partialAttempt{a}, row, nil
	}
	return a, row, nil
}

func (l *lease) transaction() *transaction {
	return &transaction{holder: fmt.Sprintf("%s in epoch %d", l.p.name, l.epoch), process: l.p}
}

// lockable returns why a lane's row cannot be locked. It looks at the stamp only of a row that is held.
func (l *lease) lockable(lane int) error {
	db := &l.p.w.db
	if lane >= len(db.stamps) {
		return dedup.ErrRewound
	}
	tx := db.locks[lane]
	if tx == nil {
		return nil
	}
	if err := l.admit(lane); err != nil {
		return err
	}
	return &dedup.BusyError{Holder: tx.holder}
}

func (l *lease) admit(lane int) error { return l.epoch.Admit(l.p.w.db.stamps[lane]) }
