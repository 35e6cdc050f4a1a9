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
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchledger"
)

const (
	// idleAfter is how long a stream must go without changes before it is idle. An idle stream saves its position only
	// when it renews its lease. If the ledger is in the source's deployment, each write advances the position again,
	// so the stream would otherwise never stop committing.
	idleAfter = time.Second
	// callTimeout bounds a read and a commit, which would wait for ever on a silent connection or for a majority that is
	// gone. The pipeline bounds the other calls.
	callTimeout = 15 * time.Second
)

// attempt builds one update in memory, and holds nothing on the server.
type attempt struct {
	lease *lease
	lane  int
	fence string
	// hasChanges says that the attempt does more than advance the position.
	hasChanges bool
	// edits holds the parked entries that the attempt sets, or nil for those that it removes.
	edits   map[int64]*parkedEntry
	numbers map[document]int64
	// logNumbers and generations are the attempt's changes to the numbers of event logs.
	logNumbers  map[pipeline.LogKey]logNumber
	generations map[string]int64
	// reserved is what the attempt has added to parkedIndex.bytes.
	reserved int
	ended    bool
}

func (l *lease) Begin(ctx context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	return l.BeginAsLedger(ctx, lane)
}

// BeginAsLedger does not read the lane. If another process has written it, the commit will match no document.
func (l *lease) BeginAsLedger(ctx context.Context, lane int) (batchledger.Attempt, dedup.Row, error) {
	l.mu.Lock()
	if l.fence == "" || lane < 0 || lane >= len(l.lanes) {
		l.mu.Unlock()
		return nil, dedup.Row{}, l.explainConflict(ctx)
	}
	defer l.mu.Unlock()
	if l.lanes[lane].open {
		return nil, dedup.Row{}, errOwnAttempt
	}
	l.lanes[lane].open = true
	a := &attempt{lease: l, lane: lane, fence: l.fence, edits: map[int64]*parkedEntry{}, numbers: map[document]int64{}}
	a.logNumbers, a.generations = map[pipeline.LogKey]logNumber{}, map[string]int64{}
	return a, dedup.Row{Epoch: l.epoch, Lane: l.lanes[lane].current}, nil
}

func (a *attempt) Project(context.Context, []pipeline.Event) error {
	a.hasChanges = true
	return nil
}

func (a *attempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	l := a.lease
	l.writing.RLock()
	defer l.writing.RUnlock()
	before, fenced, postponed := a.postpone(lane)
	if !fenced {
		return l.explainConflict(ctx)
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
	set := bson.M{field: string(after)}
	numbers := a.addNumbers(set)
	if err := mustSet(ctx, l, a.fence, field, before, a.update(set)); err != nil {
		return err
	}
	if err := l.ledger.copyNumbers(ctx, numbers); err != nil {
		l.invalidate()
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.logs.noteCommit(a, numbers)
	l.lanes[a.lane], a.ended = laneState{stored: string(after), current: lane}, true
	l.parked.bytes -= a.reserved
	for number, p := range a.edits {
		l.parked.put(number, p)
	}
	if a.hasChanges {
		l.lastChange = time.Now()
	}
	return nil
}

// postpone keeps the lane in memory as unsaved if the stream is idle. It also returns the lane's stored form, and
// whether the attempt's fence is still current.
func (a *attempt) postpone(lane checkpoint.Lane) (before string, fenced, postponed bool) {
	l := a.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fence != a.fence {
		return "", false, false
	}
	state := &l.lanes[a.lane]
	a.hasChanges = a.hasChanges || len(a.edits) > 0 || lane.Revision != state.current.Revision || lane.Applied != state.current.Applied
	postponed = !a.hasChanges && time.Since(l.lastChange) > idleAfter
	if postponed {
		state.current, state.unsaved = lane, true
	}
	return state.stored, true, postponed
}

func (a *attempt) Rollback(context.Context) {
	l := a.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	if !a.ended && l.fence == a.fence {
		l.lanes[a.lane].open = false
		l.parked.bytes -= a.reserved
	}
	a.ended = true
}
