package postgres_test

import (
	"context"
	"log/slog"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func TestStreamCopiesParksVerifiesAndRebuilds(t *testing.T) {
	t.Parallel()
	r := &harness{T: t, pool: integration.StartPostgres(t).Pool()}
	shop, ctx := integration.StartReplicaSet(t).Database(), t.Context()
	source, collection := mongodb.Watch(shop), shop.Collection("orders")
	options := []pipeline.Option{
		pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park}), pipeline.WithLogger(slog.New(slog.DiscardHandler)),
	}
	deploy := func(m mapping.Spec, version int) {
		r.sink = postgres.New(r.pool, mirror(m), journal("a", postgres.Version(version), postgres.OnReset(func(ctx context.Context, tx postgres.Tx) error {
			_, err := tx.Exec(ctx, `delete from journal`)
			return err
		})))
	}
	once := func() error { return pipeline.Run(ctx, "s", source, r.sink, append(options, pipeline.Once())...) }
	verify := func(want string) {
		t.Helper()
		found, err := pipeline.Verify(ctx, "s", source, r.sink, options...)
		r.must(err)
		r.wantFindings(found.Findings[0], want)
	}
	const counts = `select count(*) from orders union all select count(*) from journal`

	r.sql(journalTable)
	var documents []bson.Raw
	for _, e := range many(1000, func(i int) pipeline.Event { return insert(i, "n", i-1, "items", bson.A{"a", "b"}) }) {
		documents = append(documents, e.Document)
	}
	_, err := collection.InsertMany(ctx, documents)
	r.must(err)
	deploy(mapping.Spec{}, 1)
	r.must(once())
	r.want(counts, "1000 999")
	r.wantParked("0")

	r.sql(`alter table journal drop constraint positive; delete from orders where id = '5'; insert into orders values ('x', '{}')`)
	r.must(pipeline.RetryParked(ctx, "s", source, r.sink, nil, options...))
	r.wantParked("")
	verify("missing 5; extra x")

	typed := orders
	typed.ID = mapping.IDAny
	deploy(typed, 2)
	r.wantFault(once(), recovery.MappingChanged)
	if advice, err := pipeline.Rebuild(ctx, "s", source, r.sink, nil, options...); err != nil || len(advice) == 0 {
		t.Fatalf("the rebuild advises %q (%v)", advice, err)
	}
	r.want(counts+` union all select count(*) from items`, "1000 1000 2000")
	verify("")

	_, err = collection.UpdateByID(ctx, 7, bson.M{"$set": bson.M{"email": bson.A{}}})
	r.must(err)
	r.must(once())
	verify("unfit 7")
	r.must(pipeline.RetryParked(ctx, "s", source, r.sink, nil, options...))
	r.must(pipeline.DropParked(ctx, "s", source, r.sink, []int64{r.wantParked("7")[0].Number}, options...))
	r.wantParked("")
}
