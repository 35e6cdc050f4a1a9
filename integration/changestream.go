package integration

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// endCollection gets the one write that tells a reader it has seen all of the workload's.
const endCollection = "tidemark_end"

// clusterTime returns a time that is at or after every write that db's client has made, and before
// every write that it will make.
func clusterTime(ctx context.Context, db *mongo.Database) (checkpoint.Time, error) {
	reply, err := db.RunCommand(ctx, bson.M{"ping": 1}).Raw()
	if err != nil {
		return 0, fmt.Errorf("ask MongoDB for its time: %w", err)
	}
	seconds, increment, ok := reply.Lookup("$clusterTime", "clusterTime").TimestampOK()
	if !ok {
		return 0, fmt.Errorf("MongoDB gave no cluster time, so %s is not on a replica set or a cluster", db.Name())
	}
	return checkpoint.NewTime(seconds, increment), nil
}

// readStream returns the collections' changes from after start until now, and the time that it took
// for now. It is the independent check, so it shares no code with the source: it is the driver's own
// change stream, opened once the faults are over, and so also out of reach of FailGetMore.
func readStream(ctx context.Context, db *mongo.Database, collections []string, start checkpoint.Time) ([]change, checkpoint.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, faultLimit)
	defer cancel()
	if _, err := db.Collection(endCollection).InsertOne(ctx, bson.M{}); err != nil {
		return nil, 0, err
	}
	start++
	stream, err := db.Watch(ctx,
		[]bson.M{{"$match": bson.M{
			"ns.coll":       bson.M{"$in": append([]string{endCollection}, collections...)},
			"operationType": bson.M{"$in": []string{"insert", "update", "replace", "delete"}},
		}}},
		options.ChangeStream().SetStartAtOperationTime(&bson.Timestamp{T: start.Seconds(), I: start.Increment()}))
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = stream.Close(ctx) }() // a cursor that is not closed times out

	var changes []change
	for stream.Next(ctx) {
		event := stream.Current
		key, err := bsonjson.AppendKey(nil, event.Lookup("documentKey", "_id"))
		if err != nil {
			return nil, 0, err
		}
		document, _ := event.Lookup("fullDocument").DocumentOK()
		updated, _ := event.Lookup("updateDescription", "updatedFields").DocumentOK()
		c := newChange(event.Lookup("ns", "coll").StringValue(), string(key), pipeline.Op(event.Lookup("operationType").StringValue()),
			checkpoint.NewTime(event.Lookup("clusterTime").Timestamp()), document, updated)
		if c.collection == endCollection {
			return changes, c.at, nil
		}
		changes = append(changes, c)
	}
	if err := stream.Err(); err != nil {
		return nil, 0, err
	}
	return nil, 0, fmt.Errorf("the stream of %s ended early, as it does when the database is dropped", db.Name())
}
