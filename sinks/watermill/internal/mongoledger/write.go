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

// swap makes an update if the lease is ours, under that fence, and the field has that value. It
// reports whether it did.
func swap[V string | []string, U bson.M | bson.A](ctx context.Context, l *lease, fence, field string, value V, update U) (bool, error) {
	filter := l.ours()
	filter["fence"], filter[field] = fence, value
	result, err := l.streams.UpdateOne(ctx, filter, update)
	if err != nil || result.MatchedCount == 0 {
		l.doubt()
		return false, fault(err)
	}
	return true, nil
}

// snapshot returns the fence, and the lanes as they are stored and as they stand.
func (l *lease) snapshot() (fence string, texts []string, ledger checkpoint.Ledger) {
	l.mu.Lock()
	defer l.mu.Unlock()
	texts = make([]string, len(l.lanes))
	for i, lane := range l.lanes {
		texts[i], ledger = lane.stored, append(ledger, lane.now)
	}
	return l.fence, texts, ledger
}

func (l *lease) anyLane(is func(laneState) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.lanes, is)
}

// saveProgress writes the unsaved lanes with the fields, and reports whether it has. The caller holds writing.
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
	if saved, err := swap(ctx, l, fence, "lanes", before, bson.A{bson.M{"$set": fields}}); !saved {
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
		return l.whyRefused(ctx)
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
	if done, err := swap(ctx, l, fence, "lanes", before, update); err != nil {
		return err
	} else if !done {
		return l.whyRefused(ctx)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lanes, l.active = laneStates(to, after), time.Now()
	return nil
}
