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
	seed    = flag.Uint64("where.seed", 1, "of the generated documents and filters")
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
		j := newJudge(t, db.Collection("pairs"), docs)
		for _, v := range operands {
			for _, operator := range []string{"$eq", "$gt", "$gte", "$lt", "$lte"} {
				j.check(one("a", one(operator, v)))
			}
			j.check(one("a", one("$in", bson.A{v, 2})))
			j.check(one("a", one("$gt", one("a", v))))
		}
	})
	t.Run("generated", func(t *testing.T) {
		g := generator{rand.New(rand.NewPCG(*seed, 0))}
		docs := make([]bson.D, 300)
		for i := range docs {
			docs[i] = g.document(4)
		}
		j := newJudge(t, db.Collection("generated"), docs)
		for range *filters {
			j.check(g.filter(2))
		}
		if j.telling < *filters/3 {
			t.Errorf("only %d of %d filters told documents apart", j.telling, *filters)
		}
	})
}

type judge struct {
	t          *testing.T
	collection *mongo.Collection
	docs       []bson.Raw
	telling    int // filters that found some documents but not all
	wrong      int
}

func newJudge(t *testing.T, collection *mongo.Collection, docs []bson.D) *judge {
	j := &judge{t: t, collection: collection}
	for i, doc := range docs {
		j.docs = append(j.docs, must(bson.Marshal(append(one("_id", i), doc...))))
	}
	if _, err := collection.InsertMany(t.Context(), j.docs); err != nil {
		t.Fatal(err)
	}
	return j
}

func (j *judge) check(filter bson.D) {
	raw := bson.Raw(must(bson.Marshal(filter)))
	compiled, err := where.Compile(raw)
	if err != nil {
		j.t.Fatalf("%s: %v", raw, err)
	}
	cursor, err := j.collection.Find(j.t.Context(), raw, options.Find().SetProjection(one("_id", 1)).SetBatchSize(1000))
	if err != nil {
		j.t.Fatalf("%s: %v", raw, err)
	}
	found := map[int32]bool{}
	for cursor.Next(j.t.Context()) {
		found[cursor.Current.Lookup("_id").Int32()] = true
	}
	if err := cursor.Err(); err != nil {
		j.t.Fatal(err)
	}
	if len(found) > 0 && len(found) < len(j.docs) {
		j.telling++
	}
	for i, doc := range j.docs {
		if want := found[int32(i)]; compiled.Match(doc) != want {
			j.t.Errorf("MongoDB says %t to %s for %s", want, raw, doc)
			j.wrong++
			if j.wrong == 20 {
				j.t.FailNow()
			}
			return
		}
	}
}
