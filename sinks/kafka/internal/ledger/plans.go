package ledger

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// This file keeps the size of the plan, which grows with the number of targets, out of the cost of a commit and of a read.
//
// A ledger record is whole while its plan is small or keeps changing. When a large plan is committed for the second
// time, a plan record follows the whole ledger record, and later ledger records only point to it. So compaction can
// remove a plan record only after a whole ledger record has replaced all that point to it, even without transactions.

// largePlanBytes is the size from which a plan gets a record of its own. About a hundred targets reach it.
const largePlanBytes = 32 << 10

// errPlanGone says that the plan record which a ledger record points to is no longer in the topic.
var errPlanGone = errors.New("the plan's record has been removed")

type planRecord struct {
	header
	// ID distinguishes the record from any other that has had its offset, in a topic that was deleted.
	ID   string          `json:"id"`
	Plan json.RawMessage `json:"plan"`
}

type planPointer struct {
	ID     string `json:"id"`
	Offset int64  `json:"offset"`
}

// writtenPlan is a large plan that has been committed. The other fields are those of its plan record, if it has one.
type writtenPlan struct {
	plan    json.RawMessage
	id      string
	receipt *kafkawire.Receipt
}

func (s *State) hasLargePlan() bool { return s.Lane != nil && len(s.Lane.Plan) >= largePlanBytes }

// withPlan returns a copy of a state that has a lane, with another plan in that lane.
func (s State) withPlan(plan json.RawMessage) State {
	s.Lane = new(*s.Lane)
	s.Lane.Plan = plan
	return s
}

// putLedger buffers the state's ledger record, and a plan record if one is due. It notes in the state what it has written.
func (w *Writer) putLedger(state *State) error {
	key, last := kindLedger.key(state.Epoch), state.written
	if !state.hasLargePlan() {
		state.written = writtenPlan{}
		return put(w, key, *state)
	}
	plan := state.Lane.Plan
	if !bytes.Equal(plan, last.plan) {
		state.written = writtenPlan{plan: plan}
		return put(w, key, *state)
	}
	if offset, stored := last.receipt.Offset(); stored {
		planless := state.withPlan(nil)
		planless.Format, planless.PlanAt = planlessFormat, &planPointer{ID: last.id, Offset: offset}
		return put(w, key, planless)
	}
	if err := put(w, key, *state); err != nil {
		return err
	}
	id := rand.Text()
	value, err := json.Marshal(planRecord{header: w.header, ID: id, Plan: plan})
	if err != nil {
		return err
	}
	receipt, err := w.buffer.AddWithReceipt(w.topic, 0, kafkawire.Record{Key: []byte(kindPlan.key(state.Epoch)), Value: value})
	state.written = writtenPlan{plan: plan, id: id, receipt: receipt}
	return w.ledger.explainSize(err)
}

// decodedState is a whole ledger record with a large plan, and the same in two parts that are quick to decode.
type decodedState struct {
	value, withoutPlan, plan []byte
}

// readState returns the state in a ledger record, with its plan. It shares no memory with any other result.
func (t *Topic) readState(ctx context.Context, r kafkawire.Stored) (State, error) {
	if last := t.lastState.Load(); last != nil && bytes.Equal(last.value, r.Value) {
		r.Value = last.withoutPlan
		state, err := decode[State](r, planlessFormat)
		if err != nil {
			return State{}, err
		}
		return state.withPlan(bytes.Clone(last.plan)), nil
	}
	state, err := decode[State](r, planlessFormat)
	switch {
	case err != nil:
		return State{}, err
	case state.PlanAt != nil && state.Lane != nil:
		plan, err := t.readPlan(ctx, *state.PlanAt)
		state.PlanAt = nil
		return state.withPlan(bytes.Clone(plan)), err
	case state.hasLargePlan():
		withoutPlan, err := json.Marshal(state.withPlan(nil))
		if err != nil {
			return State{}, err
		}
		t.lastState.Store(&decodedState{value: bytes.Clone(r.Value), withoutPlan: withoutPlan, plan: bytes.Clone(state.Lane.Plan)})
	}
	return state, nil
}

// readPlan returns the plan in a plan record, which it fetches only once.
func (t *Topic) readPlan(ctx context.Context, at planPointer) (json.RawMessage, error) {
	if last := t.lastPlan.Load(); last != nil && last.ID == at.ID {
		return last.Plan, nil
	}
	stored, found, err := t.client.At(ctx, t.partition, at.Offset)
	if err != nil {
		return nil, err
	}
	if !found || stored.Value == nil {
		return nil, errPlanGone
	}
	record, err := decode[planRecord](stored, recordFormat)
	if err != nil {
		return nil, err
	}
	if record.ID != at.ID {
		return nil, errPlanGone
	}
	t.lastPlan.Store(&record)
	return record.Plan, nil
}
