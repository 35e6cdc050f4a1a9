package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
)

// endpoint rejects negative amounts. It answers the first delivery of any other change with an error.
type endpoint struct {
	mu    sync.Mutex
	seen  map[string]bool
	cents map[string]int64
}

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var order Order
	switch id := r.Header.Get("Idempotency-Key"); {
	case r.Method == http.MethodPut && (json.NewDecoder(r.Body).Decode(&order) != nil || order.Cents < 0):
		w.WriteHeader(http.StatusUnprocessableEntity)
	case !e.seen[id]:
		e.seen[id] = true
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.Method == http.MethodPut:
		e.cents[r.URL.Path] = order.Cents
	default:
		delete(e.cents, r.URL.Path)
	}
}

func TestEndpointFollowsTheOrdersInSpiteOfErrors(t *testing.T) {
	shop := integration.StartReplicaSet(t).Database()
	orders, e := shop.Collection("orders"), &endpoint{seen: map[string]bool{}, cents: map[string]int64{}}
	server := httptest.NewServer(e)
	defer server.Close()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	await := func(want map[string]int64) {
		t.Helper()
		integration.Eventually(t, "the endpoint's orders, and one parked event", func() error {
			status, err := pipeline.ReadStatus(t.Context(), "webhook", atleastonce.MongoLedger(shop))
			e.mu.Lock()
			defer e.mu.Unlock()
			if err == nil && (!maps.Equal(e.cents, want) || status.Parked != 1) {
				err = fmt.Errorf("it has %v, and %d events are parked", e.cents, status.Parked)
			}
			return err
		})
	}

	_, err := orders.InsertMany(t.Context(), []bson.M{{"_id": "a", "cents": 5}, {"_id": "bad", "cents": -1}, {"_id": "c", "cents": 7}})
	must(err)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- forward(ctx, shop, Webhook{URL: server.URL + "/orders"}) }()
	await(map[string]int64{"/orders/a": 5, "/orders/c": 7})

	_, err = orders.UpdateByID(ctx, "a", bson.M{"$inc": bson.M{"cents": 1}})
	must(err)
	_, err = orders.DeleteOne(ctx, bson.M{"_id": "c"})
	must(err)
	await(map[string]int64{"/orders/a": 6})
	stop()
	must(<-done)
}
