package ledger

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A plan describes every target, so with hundreds of tables it is far larger than the rest of a lane. Such a plan is stored
// in tidemark.plans, and only when it changes. The lanes then have a reference in its place, which is its digest as a JSON string.

const (
	// plansVersion is the first version of the schema with tidemark.plans.
	plansVersion = 6
	// maxInlinePlan is the size of the largest plan that is stored in the lanes.
	maxInlinePlan = 16 << 10

	readPlan   = `select plan::text from tidemark.plans where stream = $1`
	storePlan  = `insert into tidemark.plans values ($1, $2) on conflict (stream) do update set plan = excluded.plan`
	deletePlan = `delete from tidemark.plans where stream = $1`
)

// largePlan is a plan that is stored in tidemark.plans.
type largePlan struct{ plan, reference json.RawMessage }

func newLargePlan(plan json.RawMessage) *largePlan {
	return &largePlan{plan, fmt.Appendf(nil, `"sha256:%x"`, sha256.Sum256(plan))}
}

func isReference(plan json.RawMessage) bool { return len(plan) > 0 && plan[0] == '"' }

// resolve puts the plan in place of a lane's reference to it.
func (p *largePlan) resolve(lane *checkpoint.Lane) error {
	if !bytes.Equal(lane.Plan, p.reference) {
		return fmt.Errorf("%w: tidemark.plans does not have the plan that the stream's lanes refer to", checkpoint.ErrFormat)
	}
	lane.Plan = p.plan
	return nil
}

// resolvePlans resolves the lanes' references. stored is the stream's plan in tidemark.plans, or nil.
func resolvePlans(lanes checkpoint.Ledger, stored []byte) error {
	large := newLargePlan(stored)
	for i := range lanes {
		if !isReference(lanes[i].Plan) {
			continue
		}
		if err := large.resolve(&lanes[i]); err != nil {
			return err
		}
	}
	return nil
}

// encodeLane returns the stored form of a lane, and the reference to its plan if it has one.
func (l *Lease) encodeLane(lane checkpoint.Lane) (state, reference json.RawMessage, err error) {
	if len(lane.Plan) > maxInlinePlan {
		large := l.lastPlan.Load()
		if large == nil || !bytes.Equal(large.plan, lane.Plan) {
			large = newLargePlan(lane.Plan)
			l.lastPlan.Store(large)
		}
		lane.Plan, reference = large.reference, large.reference
	}
	state, err = lane.MarshalJSON()
	return state, reference, err
}

// decodeRow is the reverse of encodeLane, for a lane that the connection's transaction has locked.
func (l *Lease) decodeRow(ctx context.Context, conn *pgx.Conn, epoch, state []byte) (row dedup.Row, reference json.RawMessage, err error) {
	row.Epoch = dedup.Epoch(wire.Int(epoch))
	if state != nil {
		err = json.Unmarshal(state, &row.Lane)
	}
	if err != nil || !isReference(row.Lane.Plan) {
		return row, nil, err
	}
	large := l.lastPlan.Load()
	if large == nil || !bytes.Equal(large.reference, row.Lane.Plan) {
		var stored []byte
		err := conn.QueryRow(ctx, readPlan, wire.Unprepared, l.bid.Stream).Scan(&stored)
		if err != nil && !errors.Is(err, pgx.ErrNoRows) {
			return row, nil, wire.WithRemedy(err)
		}
		large = newLargePlan(stored)
		l.lastPlan.Store(large)
	}
	err = large.resolve(&row.Lane)
	return row, large.reference, err
}

// replacePlan returns the statement that makes tidemark.plans right for a lane with this plan and this reference.
func (l *Lease) replacePlan(plan, reference json.RawMessage) wire.Statement {
	if reference == nil {
		return wire.SQL(deletePlan, wire.Text(l.bid.Stream))
	}
	return wire.SQL(storePlan, wire.Text(l.bid.Stream), wire.Untyped(plan))
}
