package atleastonce_test

import (
	"context"
	"log"
	"sync"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// This keeps a cache equal to a collection. A real one would be outside the process, since a restart resumes from the
// checkpoint and does not copy again. See examples/webhook for a whole program.
func Example() {
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost/"))
	if err != nil {
		log.Fatal(err)
	}
	shop := client.Database("shop")

	type Product struct{ Name string }
	var cache sync.Map
	write := func(_ context.Context, changes []atleastonce.Change[Product]) error {
		for _, c := range changes {
			switch c.Action {
			case atleastonce.Upsert:
				cache.Store(c.Key, c.Document.Name)
			case atleastonce.Delete:
				cache.Delete(c.Key)
			}
		}
		return nil
	}

	sink := atleastonce.New(write, atleastonce.MongoLedger(shop), atleastonce.Config{Collections: []string{"products"}})
	if err := pipeline.Run(context.Background(), "cache", mongodb.Watch(shop), sink); err != nil {
		log.Fatal(err)
	}
}
