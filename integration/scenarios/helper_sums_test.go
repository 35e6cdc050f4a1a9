package scenarios

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

const sumStream = "sums"

// sums is a projector that keeps the number of orders and the sum of their n. The totals are wrong if a copy delivers a
// document twice or never, or if a change is applied although the copy already includes it.
func sums(options ...postgres.ProjectorOption) postgres.Projector {
	reset := postgres.OnReset(func(ctx context.Context, tx postgres.Tx) error {
		_, err := tx.Exec(ctx, `delete from sums`)
		return err
	})
	return postgres.ProjectBatch("orders", func(ctx context.Context, tx postgres.Tx, changes []pipeline.Change[bson.Raw]) error {
		var documents, n int64
		for _, c := range changes {
			for sign, doc := range map[int64]*bson.Raw{1: c.Document, -1: c.Before} {
				if doc != nil {
					documents, n = documents+sign, n+sign*doc.Lookup("n").AsInt64()
				}
			}
		}
		_, err := tx.Exec(ctx, `insert into sums values ($1, $2)`, documents, n)
		return err
	}, append(options, postgres.NeedsImages(), postgres.Named("sums"), reset)...)
}

func (e *env) createSums() {
	e.t.Helper()
	e.sql(`create table if not exists sums (documents bigint not null, n bigint not null)`)
}

func (e *env) sumOnce() {
	e.t.Helper()
	p := e.launchProgram(programSettings{Sums: true, Once: true})
	e.awaitExit(p, 0)
}

func (e *env) wantSums() {
	e.t.Helper()
	cursor, err := e.orders.Aggregate(e.t.Context(), []bson.M{{"$group": bson.M{"_id": nil, "documents": bson.M{"$sum": 1}, "n": bson.M{"$sum": "$n"}}}})
	e.must(err)
	var totals []struct{ Documents, N int64 }
	e.must(cursor.All(e.t.Context(), &totals))
	wantValue(e, `select format('%s documents, n = %s', sum(documents), sum(n)) from sums`, fmt.Sprintf("%d documents, n = %d", totals[0].Documents, totals[0].N))
}
