package mongoledger

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/limits"
)

var errOwnAttempt = &dedup.BusyError{Holder: "an attempt of this process that has not ended"}

// compareAndSet applies the update if the lease and the fence are still current and the field has the given value. It
// reports whether it did.
func compareAndSet[V string | []string, U bson.M | bson.A](ctx context.Context, l *lease, fence, field string, value V, update U) (bool, error) {
	filter := l.filter()
	filter["fence"], filter[field] = fence, value
	result, err := l.ledger.streams.UpdateOne(ctx, filter, update)
	if err != nil || result.MatchedCount == 0 {
		l.invalidate()
		return false, fault(err)
	}
	return true, nil
}

// mustSet is compareAndSet for an update that fails unless it is applied.
func mustSet[V string | []string](ctx context.Context, l *lease, fence, field string, value V, update bson.M) error {
	done, err := compareAndSet(ctx, l, fence, field, value, update)
	if err == nil && !done {
		return l.explainConflict(ctx)
	}
	return err
}

// snapshot returns the fence, the lanes as they are stored, and the lanes with their unsaved positions.
func (l *lease) snapshot() (fence string, texts []string, ledger checkpoint.Ledger) {
	l.mu.Lock()
	defer l.mu.Unlock()
	texts = make([]string, len(l.lanes))
	for i, lane := range l.lanes {
		texts[i], ledger = lane.stored, append(ledger, lane.current)
	}
	return l.fence, texts, ledger
}

func (l *lease) anyLane(is func(laneState) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.lanes, is)
}

// saveProgress writes the fields together with any unsaved lanes. If there are none it writes nothing and reports
// false. The caller must have locked l.writing.
func (l *lease) saveProgress(ctx context.Context, fields bson.M) (bool, error) {
	fence, before, ledger := l.snapshot()
	if fence == "" || !l.anyLane(func(lane laneState) bool { return lane.unsaved }) {
		return false, nil
	}
	after, err := encodeAll(ledger)
	if err != nil {
		return false, err
	}
	fields["lanes"] = literal(after)
	saved, err := compareAndSet(ctx, l, fence, "lanes", before, bson.A{bson.M{"$set": fields}})
	if !saved {
		return false, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range l.lanes {
		l.lanes[i].stored, l.lanes[i].unsaved = after[i], false
	}
	return true, nil
}

func (l *lease) Rewrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	fence, before, ledger := l.snapshot()
	switch {
	case fence == "":
		return l.explainConflict(ctx)
	case l.anyLane(func(lane laneState) bool { return lane.open }):
		return errOwnAttempt
	case !ledger.Same(from):
		return errors.New("the stream has moved since its ledger was read")
	}
	after, err := encodeAll(to)
	if err != nil {
		return err
	}
	update := bson.M{"$set": bson.M{"lanes": after}}
	if gap != nil {
		gaps, err := encodeAll([]checkpoint.Gap{*gap})
		if err != nil {
			return err
		}
		update["$push"] = bson.M{"gaps": bson.M{"$each": gaps, "$slice": -limits.MaxGaps}}
	}
	if err := mustSet(ctx, l, fence, "lanes", before, update); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lanes, l.lastChange = laneStates(to, after), time.Now()
	return nil
}
