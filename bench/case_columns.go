package main

import (
	"context"
	"fmt"
)

const (
	childTable  = "order_items"
	rebuiltView = "rebuilt"
)

const columnsSink = `    postgres:
      url: ${POSTGRES_URL}
      tables:
        orders:
          id: objectid
          columns:
            number: bigint
            status: text
            placed_at: {path: placedAt, type: timestamptz}
            email: text
            street: {path: address.street, type: text}
            city: {path: address.city, type: text}
            postcode: {path: address.postcode, type: text}
            total_cents: {path: totalCents, type: bigint}
            weight_kg: {path: weightKg, type: double}
            gift: boolean
          children:
            order_items: {path: items, columns: {sku: text, quantity: integer, cents: bigint}}
`

// createReassembled puts the documents together again, to be compared as a mirror is. Only the version has no column.
const createReassembled = `create view ` + rebuiltView + ` as
select coalesce(id, parent_id)::text as id, jsonb_build_object(
    '_id', id, 'number', number, 'status', status, 'version', 1, 'email', email,
    'placedAt', to_char(placed_at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'),
    'address', jsonb_build_object('street', street, 'city', city, 'postcode', postcode),
    'items', items, 'totalCents', total_cents, 'weightKg', weight_kg, 'gift', gift) as doc
from ` + mirrorTable + ` full join (
    select parent_id, jsonb_agg(jsonb_build_object('sku', sku, 'quantity', quantity, 'cents', cents) order by position) as items
    from ` + childTable + ` group by parent_id) children on parent_id = id`

var columnsCase = benchCase{
	name: "columns", rounds: speedRounds, measure: measureColumns,
	about: func(events int) string {
		return fmt.Sprintf("%d inserts into ten typed columns and a child table of 3.5 rows for each, beside the jsonb mirror", events)
	},
}

var columnsGoal = atLeast(0.5)

func measureColumns(ctx context.Context, r *round) ([]figure, error) {
	var typed, mirror usage
	if err := r.inTurn(r.part(ctx, "typed", func(part *round) (err error) {
		typed, err = part.drainIntoColumns(ctx)
		return err
	}), r.part(ctx, "mirror", func(part *round) (err error) {
		mirror, err = part.drainInserts(ctx, r.events, 0)
		return err
	})); err != nil {
		return nil, err
	}
	return speedFigures(r.events, typed, "jsonb mirror", mirror.Wall, columnsGoal), nil
}

func (r *round) drainIntoColumns(ctx context.Context) (usage, error) {
	if err := r.beginStreamInto(ctx, columnsSink); err != nil {
		return usage{}, err
	}
	if err := r.insertOrders(ctx, r.events, 0); err != nil {
		return usage{}, err
	}
	used, err := r.apply(ctx, r.events)
	if err != nil {
		return usage{}, err
	}
	if err := r.exec(ctx, createReassembled); err != nil {
		return usage{}, err
	}
	return used, r.check(ctx, rebuiltView)
}
