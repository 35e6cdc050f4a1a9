package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

// These two sinks give the same table. The first reads documents that already have the columns' types, and the second
// converts every value but one.
const (
	plainColumnsSink = `    postgres:
      url: ${POSTGRES_URL}
      tables:
        orders:
          id: objectid
          columns: {number: bigint, customer: uuid, status: text, placed: timestamptz, shipped: timestamptz, due: date, day: date,
            cents: integer, score: smallint, tags: "text[]"}
`
	convertedColumnsSink = `    postgres:
      url: ${POSTGRES_URL}
      tables:
        orders:
          id: objectid
          legacy_uuid: java
          columns:
            number: bigint
            customer: uuid
            status: {type: text, default: new}
            placed: {type: timestamptz, unit: ms}
            shipped: {type: timestamptz, zone: Europe/Paris}
            due: {type: date, format: "%d/%m/%Y"}
            day: {type: date, zone: Europe/Paris}
            cents: {type: integer, round: true}
            score: {type: smallint, on_invalid: "null"}
            tags: {type: "text[]", wrap: true}
`
	summarizeRows = `select count(*), sum(hashtext(o::text)) from ` + mirrorTable + ` o`

	// invalidScoreEvery says how rare a score is that becomes NULL.
	invalidScoreEvery = 100

	// The two rates are close, and backlogs of a second each vary by more than they differ. So this case has a longer
	// backlog and more rounds than the others.
	conversionsScale  = 3
	conversionsRounds = 6
)

var conversionsCase = benchCase{
	name: "conversions", rounds: conversionsRounds, measure: measureConversions,
	about: func(events int) string {
		return fmt.Sprintf("%d inserts into ten columns of which nine convert their values, beside the same rows from plain values", conversionsScale*events)
	},
}

var conversionsGoal = atLeast(0.9)

// rowSummary tells whether two tables have the same rows.
type rowSummary struct{ count, hashes int64 }

func measureConversions(ctx context.Context, r *round) ([]figure, error) {
	paris, err := time.LoadLocation("Europe/Paris")
	if err != nil {
		return nil, err
	}
	r.events *= conversionsScale
	var converted, plain usage
	var convertedRows, plainRows rowSummary
	err = r.inTurn(r.part(ctx, "converted", func(part *round) (err error) {
		converted, convertedRows, err = part.drainShipments(ctx, convertedColumnsSink, func(n int) bson.D { return newShipment(n, paris).toConvert() })
		return err
	}), r.part(ctx, "plain", func(part *round) (err error) {
		plain, plainRows, err = part.drainShipments(ctx, plainColumnsSink, func(n int) bson.D { return newShipment(n, paris).plain() })
		return err
	}))
	if err != nil {
		return nil, err
	}
	if convertedRows != plainRows || plainRows.count != int64(r.events) {
		return nil, fmt.Errorf("the converted rows are %+v, and the plain rows %+v; both should be the same %d", convertedRows, plainRows, r.events)
	}
	return speedFigures(r.events, converted, "plain columns", plain.Wall, conversionsGoal), nil
}

// drainShipments measures a new stream's backlog of r.events inserts.
func (r *round) drainShipments(ctx context.Context, sink string, document func(n int) bson.D) (used usage, rows rowSummary, err error) {
	if err := r.beginStreamInto(ctx, sink); err != nil {
		return used, rows, err
	}
	for first := 0; first < r.events; first += writeDocuments {
		documents := make([]bson.D, min(writeDocuments, r.events-first))
		for i := range documents {
			documents[i] = document(first + i)
		}
		if _, err := r.orders.InsertMany(ctx, documents); err != nil {
			return used, rows, fmt.Errorf("insert orders: %w", err)
		}
	}
	used, err = r.apply(ctx, r.events)
	if err == nil {
		err = r.Postgres.QueryRow(ctx, summarizeRows).Scan(&rows.count, &rows.hashes)
	}
	return used, rows, err
}

// shipment holds the values of one row, which a document can spell in two ways.
type shipment struct {
	n        int
	customer []byte
	// at is in the afternoon, which no zone skips or has twice. day is the start of its date in UTC.
	at, day time.Time
}

func newShipment(n int, zone *time.Location) shipment {
	day := time.Date(2024, time.January, 1+n%730, 0, 0, 0, 0, time.UTC)
	at := time.Date(day.Year(), day.Month(), day.Day(), 14, 0, n%3600, 0, zone)
	return shipment{n: n, customer: binary.BigEndian.AppendUint64([]byte("customer"), uint64(n)), at: at, day: day}
}

func (s shipment) score(invalid bson.E) bson.E {
	if s.n%invalidScoreEvery == 0 {
		return invalid
	}
	return bson.E{Key: "score", Value: s.n % 10}
}

func (s shipment) plain() bson.D {
	return bson.D{
		{Key: "_id", Value: rig.OrderID(s.n)}, {Key: "number", Value: s.n},
		{Key: "customer", Value: bson.Binary{Subtype: bson.TypeBinaryUUID, Data: s.customer}},
		{Key: "status", Value: "new"}, {Key: "placed", Value: s.at}, {Key: "shipped", Value: s.at},
		{Key: "due", Value: s.day}, {Key: "day", Value: s.day}, {Key: "cents", Value: s.n},
		s.score(bson.E{Key: "score"}), {Key: "tags", Value: bson.A{"gift"}},
	}
}

func (s shipment) toConvert() bson.D {
	javaOrder := slices.Clone(s.customer)
	slices.Reverse(javaOrder[:8])
	slices.Reverse(javaOrder[8:])
	return bson.D{
		{Key: "_id", Value: rig.OrderID(s.n)}, {Key: "number", Value: s.n},
		{Key: "customer", Value: bson.Binary{Subtype: bson.TypeBinaryUUIDOld, Data: javaOrder}},
		{Key: "status"}, {Key: "placed", Value: s.at.UnixMilli()}, {Key: "shipped", Value: s.at.Format(time.DateTime)},
		{Key: "due", Value: s.day.Format("02/01/2006")}, {Key: "day", Value: s.at}, {Key: "cents", Value: float64(s.n) + 0.25},
		s.score(bson.E{Key: "score", Value: "n/a"}), {Key: "tags", Value: "gift"},
	}
}
