package integration

import (
	"errors"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const (
	codeInterrupted    = 11601
	codeNoMatchingHost = 133
	resumableLabel     = "ResumableChangeStreamError"
)

func awaitFired(t *testing.T, fired <-chan struct{}) {
	t.Helper()
	Eventually(t, "the fault to be reported", func() error {
		if !isClosed(fired) {
			return errors.New("the channel is open")
		}
		return nil
	})
}

// streamError reads a stream until it fails.
func streamError(t *testing.T, stream *mongo.ChangeStream) error {
	t.Helper()
	Eventually(t, "the stream to fail", func() error {
		stream.TryNext(t.Context())
		if stream.Err() == nil {
			return errors.New("it is healthy")
		}
		return nil
	})
	return stream.Err()
}

func TestFailNextGetMore(t *testing.T) {
	ownServers(t)
	rs := StartReplicaSet(t)

	t.Run("gives the stream the code and the labels, and spares a query", func(t *testing.T) {
		db := rs.Database()
		insertIDs(t, db.Collection("c"), 1, 2, 3)
		stream, err := db.Watch(t.Context(), mongo.Pipeline{})
		noError(t, err)
		fired, err := rs.failNextGetMore(t.Context(), codeInterrupted, "Mine")
		noError(t, err)

		cursor, err := db.Collection("c").Find(t.Context(), bson.M{}, options.Find().SetBatchSize(1))
		noError(t, err)
		noError(t, cursor.All(t.Context(), new([]bson.M)))
		if isClosed(fired) {
			t.Fatal("the fault fired before the stream was read")
		}

		got, _ := errors.AsType[mongo.CommandError](streamError(t, stream))
		if got.Code != codeInterrupted || !slices.Equal(got.Labels, []string{"Mine"}) {
			t.Fatalf("got code %d with labels %v", got.Code, got.Labels)
		}
		awaitFired(t, fired)
	})
	t.Run("waits for a stream to open", func(t *testing.T) {
		fired, err := rs.failNextGetMore(t.Context(), codeInterrupted)
		noError(t, err)
		stream, err := rs.Client().Watch(t.Context(), mongo.Pipeline{})
		noError(t, err)
		wantCode(t, streamError(t, stream), codeInterrupted)
		awaitFired(t, fired)
	})
	t.Run("fires once for each call, also on a stream that is waiting", func(t *testing.T) {
		coll := rs.Database().Collection("c")
		stream := watchCollection(t, coll)
		delivered := make(chan bool, 1)
		go func() { delivered <- stream.Next(t.Context()) }()
		first, err := rs.failNextGetMore(t.Context(), codeNoMatchingHost, resumableLabel)
		noError(t, err)
		second, err := rs.failNextGetMore(t.Context(), codeNoMatchingHost, resumableLabel)
		noError(t, err)
		awaitFired(t, first)
		awaitFired(t, second)
		insertIDs(t, coll, 1)
		if !<-delivered {
			t.Fatalf("the driver did not resume: %v", stream.Err())
		}
	})
}
