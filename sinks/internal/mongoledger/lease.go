package mongoledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchledger"
)

// lease does not store an epoch in each lane, because the lanes are in the same document as the lease's epoch.
type lease struct {
	ledger *Ledger
	bid    pipeline.Bid
	epoch  dedup.Epoch
	token  string

	// writing is locked for reading by a commit, which writes only its own lane, and for writing to write all lanes.
	writing sync.RWMutex

	mu sync.Mutex
	// fence is a random value that each Fence stores, and that every write of lanes compares. So a commit that timed
	// out cannot take effect after the next Fence. It is empty while lanes and parked may differ from what is stored.
	fence  string
	lanes  []laneState
	parked parkedIndex
	logs   logState
	// lastChange is when the last write was made that did more than advance a position.
	lastChange time.Time
}

type laneState struct {
	stored string
	// current is ahead of stored while unsaved is set.
	current checkpoint.Lane
	unsaved bool
	open    bool // whether an attempt is open on the lane
}

// literal keeps an update's pipeline from reading text that starts with $ as a path.
func literal[T any](value T) bson.M { return bson.M{"$literal": value} }

func expiry(lease time.Duration) bson.M { return bson.M{"$add": bson.A{"$$NOW", lease.Milliseconds()}} }

// Acquire implements pipeline.Sink.
func (l *Ledger) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	return l.AcquireAsLedger(ctx, bid)
}

// AcquireAsLedger implements batchledger.Ledger.
func (l *Ledger) AcquireAsLedger(ctx context.Context, bid pipeline.Bid) (batchledger.Lease, error) {
	doc, err := find(ctx, l.streams, bid.Stream, bson.M{"owner": 1, "held": isHeld})
	if err != nil {
		return nil, err
	}
	if doc.Held {
		return nil, &dedup.HeldError{Owner: doc.Owner}
	}
	if doc.Format == 0 {
		first := bson.M{"_id": bid.Stream, "format": format, "epoch": int64(0), "expires_at": time.Unix(0, 0), "lanes": bson.A{}}
		if _, err := l.streams.InsertOne(ctx, first); err != nil && !mongo.IsDuplicateKeyError(err) {
			return nil, fault(err)
		}
	}
	token := rand.Text()
	doc, err = decode(l.streams.FindOneAndUpdate(ctx,
		bson.M{"_id": bid.Stream, "format": format, "$expr": bson.M{"$not": bson.A{isHeld}}},
		bson.A{bson.M{"$set": bson.M{
			"epoch": bson.M{"$add": bson.A{"$epoch", 1}}, "owner": literal(bid.Owner), "token": literal(token),
			"expires_at": expiry(bid.Lease), "report": literal(string(bid.Report)),
		}}},
		options.FindOneAndUpdate().SetReturnDocument(options.Before).SetProjection(bson.M{"format": 1, "epoch": 1, "report": 1})))
	if errors.Is(err, mongo.ErrNoDocuments) {
		doc, err = find(ctx, l.linearizable, bid.Stream, bson.M{"owner": 1})
		if err == nil {
			err = &dedup.HeldError{Owner: cmp.Or(doc.Owner, "another process")}
		}
	}
	if err != nil {
		return nil, err
	}
	if bid.Replaced != nil {
		bid.Replaced(rawJSON(doc.Report))
	}
	return &lease{ledger: l, bid: bid, epoch: dedup.Epoch(doc.Epoch + 1), token: token}, nil
}

func (l *lease) Epoch() dedup.Epoch { return l.epoch }

// filter matches the stream's document for as long as this lease is the current one.
func (l *lease) filter() bson.M {
	return bson.M{"_id": l.bid.Stream, "format": format, "epoch": int64(l.epoch), "token": l.token}
}

func (l *lease) Renew(ctx context.Context, report json.RawMessage) error {
	return l.store(ctx, bson.M{"expires_at": expiry(l.bid.Lease), "report": literal(string(report))})
}

func (l *lease) Release(ctx context.Context, report json.RawMessage) error {
	return l.store(ctx, bson.M{"expires_at": time.Unix(0, 0), "owner": "", "token": "", "report": literal(string(report))})
}

// store sets fields of the lease. It also saves any unsaved positions, unless it would have to wait for a commit.
func (l *lease) store(ctx context.Context, fields bson.M) error {
	if l.writing.TryLock() {
		saved, err := l.saveProgress(ctx, maps.Clone(fields))
		l.writing.Unlock()
		if saved || err != nil {
			return err
		}
	}
	result, err := l.ledger.streams.UpdateOne(ctx, l.filter(), bson.A{bson.M{"$set": fields}})
	if err == nil && result.MatchedCount == 0 {
		return dedup.ErrDeposed
	}
	return fault(err)
}

func (l *lease) Fence(ctx context.Context) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if _, err := l.saveProgress(ctx, bson.M{}); err != nil {
		return err
	}
	l.invalidate()
	fence := rand.Text()
	update := bson.A{bson.M{"$set": bson.M{"fence": literal(fence), "logs.began": bson.M{"$ifNull": bson.A{"$logs.began", time.Now().UnixNano()}}}}}
	doc, err := decode(l.ledger.streams.FindOneAndUpdate(ctx, l.filter(), update, options.FindOneAndUpdate().SetReturnDocument(options.After)))
	if errors.Is(err, mongo.ErrNoDocuments) {
		return dedup.ErrDeposed
	}
	if err != nil {
		return err
	}
	lanes, err := decodeAll[checkpoint.Lane]("a lane", doc.Lanes)
	if err != nil {
		return err
	}
	parked, err := newParkedIndex(doc)
	if err != nil {
		return err
	}
	if err := l.ledger.copyNumbers(ctx, slices.Concat(slices.Collect(maps.Values(doc.Logs.Committed))...)); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.logs = doc.Logs
	l.fence, l.lanes, l.parked, l.lastChange = fence, laneStates(lanes, doc.Lanes), parked, time.Now()
	return nil
}

func laneStates(lanes checkpoint.Ledger, texts []string) []laneState {
	states := make([]laneState, len(lanes))
	for i := range states {
		states[i] = laneState{stored: texts[i], current: lanes[i]}
	}
	return states
}

// invalidate blocks all writes of lanes until the next Fence has read them again.
func (l *lease) invalidate() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fence = ""
}

// explainConflict returns the error for a write of lanes that was blocked, or that matched no document.
func (l *lease) explainConflict(ctx context.Context) error {
	doc, err := find(ctx, l.ledger.linearizable, l.bid.Stream, bson.M{"token": 1})
	switch {
	case err != nil:
		return err
	case doc.Token != l.token:
		return dedup.ErrDeposed
	}
	return dedup.ErrRewound
}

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
