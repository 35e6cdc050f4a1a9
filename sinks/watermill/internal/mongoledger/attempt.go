package mongoledger

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// idleAfter is how long after a stream's last change a commit of mere progress is still written at
	// once. Later ones wait for the lease's next renewal: where the ledger is in the source's deployment,
	// each write is progress itself, and an idle stream would never stop committing.
	idleAfter     = time.Second
	commitTimeout = 30 * time.Second // a write waits for ever for a majority that is gone
)

// attempt gathers one update, and holds nothing on the server.
type attempt struct {
	lease *lease
	lane  int
	fence string
	// mattered says that the attempt is more than progress.
	mattered bool
	// kept holds the attempt's changes to the lot. A nil entry is one that is removed.
	kept     map[int64]*slot
	numbered map[document]int64
	// reserved is what the attempt has added to the lot's bytes.
	reserved int
	ended    bool
}

// Begin needs no read: if anybody else has written the lane since, the commit matches nothing.
func (l *lease) Begin(ctx context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	l.mu.Lock()
	if l.fence == "" || lane < 0 || lane >= len(l.lanes) {
		l.mu.Unlock()
		ctx, cancel := context.WithTimeout(ctx, commitTimeout)
		defer cancel()
		return nil, dedup.Row{}, l.whyRefused(ctx)
	}
	defer l.mu.Unlock()
	if l.lanes[lane].open {
		return nil, dedup.Row{}, errOwnAttempt
	}
	l.lanes[lane].open = true
	a := &attempt{lease: l, lane: lane, fence: l.fence, kept: map[int64]*slot{}, numbered: map[document]int64{}}
	return a, dedup.Row{Epoch: l.epoch, Lane: l.lanes[lane].now}, nil
}

func (a *attempt) Project(context.Context, []pipeline.Event) error {
	a.mattered = true
	return nil
}

func (a *attempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	l := a.lease
	l.writing.RLock()
	defer l.writing.RUnlock()
	before, fenced, postponed := a.postpone(lane)
	if !fenced {
		return l.whyRefused(ctx)
	}
	if postponed {
		a.Rollback(ctx)
		return nil
	}
	after, err := json.Marshal(lane)
	if err != nil {
		return err
	}
	field := "lanes." + strconv.Itoa(a.lane)
	if done, err := swap(ctx, l, a.fence, field, before, a.update(bson.M{field: string(after)})); err != nil {
		return err
	} else if !done {
		return l.whyRefused(ctx)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lanes[a.lane], a.ended = laneState{stored: string(after), now: lane}, true
	l.lot.bytes -= a.reserved
	for number, s := range a.kept {
		l.lot.put(number, s)
	}
	if a.mattered {
		l.active = time.Now()
	}
	return nil
}

// postpone takes the lane as unsaved, if the stream is idle. It returns the lane's stored form, and
// whether the attempt's fence still stands.
func (a *attempt) postpone(lane checkpoint.Lane) (before string, fenced, postponed bool) {
	l := a.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fence != a.fence {
		return "", false, false
	}
	state := &l.lanes[a.lane]
	a.mattered = a.mattered || len(a.kept) > 0 || lane.Revision != state.now.Revision || lane.Applied != state.now.Applied
	postponed = !a.mattered && time.Since(l.active) > idleAfter
	if postponed {
		state.now, state.unsaved = lane, true
	}
	return state.stored, true, postponed
}

func (a *attempt) Rollback(context.Context) {
	l := a.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	if !a.ended && l.fence == a.fence {
		l.lanes[a.lane].open = false
		l.lot.bytes -= a.reserved
	}
	a.ended = true
}
