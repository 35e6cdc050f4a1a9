package atleastonce_test

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
)

// insertRange inserts documents in one command, and returns their keys, which sort in that order.
func (f *fixture) insertRange(from, to int) (keys []string) {
	f.t.Helper()
	var documents []bson.M
	for i := from; i < to; i++ {
		key := fmt.Sprintf("k%05d", i)
		keys, documents = append(keys, key), append(documents, bson.M{"_id": key})
	}
	_, err := f.db.Collection("orders").InsertMany(f.t.Context(), documents)
	must(f.t, err)
	return keys
}

// wantFewRepeats checks that the store has had these keys in order, and that under a tenth of its calls were repeats.
func (f *fixture) wantFewRepeats(keys []string, calls int64) {
	f.t.Helper()
	var got []string
	seen := map[string]bool{}
	for _, c := range f.store.all() {
		if !seen[c.ID] {
			seen[c.ID], got = true, append(got, c.Key)
		}
	}
	if !slices.Equal(got, keys) {
		f.t.Errorf("the store has had %d changes, want %d in order", len(got), len(keys))
	}
	repeats := calls - int64(len(keys))
	f.t.Logf("%d of %d calls were repeats", repeats, calls)
	if repeats*10 >= calls {
		f.t.Errorf("%d of %d calls were repeats", repeats, calls)
	}
}

// Every hundredth call fails, so a full batch never passes. That happens in the copy, and then to a new process in the stream.
func flakyStoreGetsFewRepeats(f *fixture) {
	var calls atomic.Int64
	f.store.beforeEach(func(string) error {
		if calls.Add(1)%100 == 0 {
			return errors.New("the store is overloaded")
		}
		return nil
	})
	var keys []string
	for round := range 2 {
		keys = append(keys, f.insertRange(round*2000, (round+1)*2000)...)
		must(f.t, f.once(f.sink(atleastonce.Config{})))
		f.wantFewRepeats(keys, calls.Load())
	}
}

// The changes before the bad one are committed, so the run after the skip does not repeat them.
func badEventIsFoundCheaply(f *fixture) {
	must(f.t, f.once(f.sink(atleastonce.Config{})))
	keys := f.insertRange(0, 1000)
	var calls atomic.Int64
	reject := rejectPermanently(keys[850])
	f.store.beforeEach(func(key string) error {
		calls.Add(1)
		return reject(key)
	})
	sink := f.sink(atleastonce.Config{})
	wantFault(f.t, f.once(sink), recovery.BadEvent, keys[850])
	f.awaitStatus("the changes before the bad one", func(s pipeline.Status) bool { return s.Applied == 850 })
	f.skip(sink)
	must(f.t, f.once(sink))
	f.wantFewRepeats(slices.Delete(keys, 850, 851), calls.Load())
	f.awaitStatus("the other changes, counted once", func(s pipeline.Status) bool { return s.Applied == 999 })
}
