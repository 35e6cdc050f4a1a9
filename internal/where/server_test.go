package where_test

import (
	"flag"
	"math/rand/v2"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/where"
)

var (
	seed    = flag.Uint64("where.seed", 1, "the seed of the generated documents and filters")
	filters = flag.Int("where.filters", 1500, "how many filters to generate")
)

func TestFiltersMatchWhatMongoDBFinds(t *testing.T) {
	db := integration.StartReplicaSet(t, integration.Members(1)).Database()
	var build struct{ VersionArray []int }
	if err := db.RunCommand(t.Context(), one("buildInfo", 1)).Decode(&build); err != nil {
		t.Fatal(err)
	}
	if build.VersionArray[0] < 8 {
		t.Skip("before MongoDB 8.0, null also matches undefined")
	}

	t.Run("every pair of values", func(t *testing.T) {
		docs := []bson.D{{}}
		for _, v := range stored {
			docs = append(docs, one("a", v), one("a", one("a", v)))
		}
		c := newComparer(t, db.Collection("pairs"), docs)
		for _, v := range operands {
			for _, operator := range []string{"$eq", "$gt", "$gte", "$lt", "$lte"} {
				c.check(one("a", one(operator, v)))
			}
			c.check(one("a", one("$in", bson.A{v, 2})))
			c.check(one("a", one("$gt", one("a", v))))
		}
	})
	t.Run("generated", func(t *testing.T) {
		g := generator{rand.New(rand.NewPCG(*seed, 0))}
		docs := make([]bson.D, 300)
		for i := range docs {
			docs[i] = g.document(4)
		}
		c := newComparer(t, db.Collection("generated"), docs)
		for range *filters {
			c.check(g.filter(2))
		}
		if c.selective < *filters/3 {
			t.Errorf("only %d of %d filters told documents apart", c.selective, *filters)
		}
	})
}

// comparer checks that a filter matches the same documents here as in a real MongoDB.
type comparer struct {
	t          *testing.T
	collection *mongo.Collection
	docs       []bson.Raw
	selective  int // filters that found some documents but not all
	wrong      int
}

func newComparer(t *testing.T, collection *mongo.Collection, docs []bson.D) *comparer {
	c := &comparer{t: t, collection: collection}
	for i, doc := range docs {
		c.docs = append(c.docs, must(bson.Marshal(append(one("_id", i), doc...))))
	}
	if _, err := collection.InsertMany(t.Context(), c.docs); err != nil {
		t.Fatal(err)
	}
	return c
}

func (c *comparer) check(filter bson.D) {
	raw := bson.Raw(must(bson.Marshal(filter)))
	compiled, err := where.Compile(raw)
	if err != nil {
		c.t.Fatalf("%s: %v", raw, err)
	}
	cursor, err := c.collection.Find(c.t.Context(), raw, options.Find().SetProjection(one("_id", 1)).SetBatchSize(1000))
	if err != nil {
		c.t.Fatalf("%s: %v", raw, err)
	}
	found := map[int32]bool{}
	for cursor.Next(c.t.Context()) {
		found[cursor.Current.Lookup("_id").Int32()] = true
	}
	if err := cursor.Err(); err != nil {
		c.t.Fatal(err)
	}
	if len(found) > 0 && len(found) < len(c.docs) {
		c.selective++
	}
	for i, doc := range c.docs {
		if want := found[int32(i)]; compiled.Match(doc) != want {
			c.t.Errorf("MongoDB says %t to %s for %s", want, raw, doc)
			c.wrong++
			if c.wrong == 20 {
				c.t.FailNow()
			}
			return
		}
	}
}
