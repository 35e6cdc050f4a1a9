package mongoledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// lease needs no stamps on its lanes: they are in the document whose epoch it has raised.
type lease struct {
	*Ledger
	bid   pipeline.Bid
	epoch dedup.Epoch
	token string

	// writing is shared by commits, each of which writes its own lane, and held alone to write all lanes.
	writing sync.RWMutex

	mu sync.Mutex
	// fence is set anew by each Fence, and lanes are written only under it. So a commit that was given up
	// cannot land after the next Fence. It is empty while what follows is not known to be what is stored.
	fence string
	lanes []laneState
	lot   lot
	// active is when more than progress was last written.
	active time.Time
}

type laneState struct {
	stored string
	// now is ahead of stored while unsaved.
	now     checkpoint.Lane
	unsaved bool
	open    bool // an attempt has it
}

// literal keeps an update's pipeline from reading text that starts with $ as a path.
func literal[T any](value T) bson.M { return bson.M{"$literal": value} }

func expiry(lease time.Duration) bson.M { return bson.M{"$add": bson.A{"$$NOW", lease.Milliseconds()}} }

// Acquire implements pipeline.Sink.
func (l *Ledger) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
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
		options.FindOneAndUpdate().SetReturnDocument(options.After).SetProjection(bson.M{"format": 1, "epoch": 1})))
	if errors.Is(err, mongo.ErrNoDocuments) {
		doc, err = find(ctx, l.latest, bid.Stream, bson.M{"owner": 1})
		if err == nil {
			err = &dedup.HeldError{Owner: cmp.Or(doc.Owner, "another process")}
		}
	}
	if err != nil {
		return nil, err
	}
	return &lease{Ledger: l, bid: bid, epoch: dedup.Epoch(doc.Epoch), token: token}, nil
}

func (l *lease) Epoch() dedup.Epoch { return l.epoch }

// ours matches the stream's document while this is its lease.
func (l *lease) ours() bson.M {
	return bson.M{"_id": l.bid.Stream, "format": format, "epoch": int64(l.epoch), "token": l.token}
}

func (l *lease) Renew(ctx context.Context, report json.RawMessage) error {
	return l.store(ctx, bson.M{"expires_at": expiry(l.bid.Lease), "report": literal(string(report))})
}

func (l *lease) Release(ctx context.Context, report json.RawMessage) error {
	return l.store(ctx, bson.M{"expires_at": time.Unix(0, 0), "owner": "", "token": "", "report": literal(string(report))})
}

// store sets fields of the lease, and with them any unsaved progress, unless that would have to wait.
func (l *lease) store(ctx context.Context, fields bson.M) error {
	if l.writing.TryLock() {
		saved, err := l.saveProgress(ctx, maps.Clone(fields))
		l.writing.Unlock()
		if saved || err != nil {
			return err
		}
	}
	result, err := l.streams.UpdateOne(ctx, l.ours(), bson.A{bson.M{"$set": fields}})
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
	l.doubt()
	fence := rand.Text()
	doc, err := decode(l.streams.FindOneAndUpdate(ctx, l.ours(), bson.M{"$set": bson.M{"fence": fence}}))
	if errors.Is(err, mongo.ErrNoDocuments) {
		return dedup.ErrDeposed
	}
	if err != nil {
		return err
	}
	ledger, err := decodeAll[checkpoint.Lane]("a lane", doc.Lanes)
	if err != nil {
		return err
	}
	parked, err := newLot(doc)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fence, l.lanes, l.lot, l.active = fence, laneStates(ledger, doc.Lanes), parked, time.Now()
	return nil
}

func laneStates(ledger checkpoint.Ledger, texts []string) []laneState {
	lanes := make([]laneState, len(ledger))
	for i := range lanes {
		lanes[i] = laneState{stored: texts[i], now: ledger[i]}
	}
	return lanes
}

// doubt stops the writing of lanes until the next Fence has read them.
func (l *lease) doubt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fence = ""
}

// whyRefused returns the reason that a write of lanes is not taken.
func (l *lease) whyRefused(ctx context.Context) error {
	doc, err := find(ctx, l.latest, l.bid.Stream, bson.M{"token": 1})
	switch {
	case err != nil:
		return err
	case doc.Token != l.token:
		return dedup.ErrDeposed
	}
	return dedup.ErrRewound
}
