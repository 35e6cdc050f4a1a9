package pipeline

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// Sinks hold these forms, and every later release must read them. Add literals; change none.
const (
	storedPlan = `{"format":1,"targets":{"orders":{"mapping":"m2","version":3,"former":["m1"],"incarnation":"16384","retired":true}},` +
		`"walks":[{"id":"W","target":"orders","mode":"repair","for":["R"],"rebuild":true,"stale":true,"begun":true,"collection":"m",` +
		`"cursor":"AQI=","passed":"c","renamed":["a"],"read":true,"done":5,"total":9,"skipped":[{"target":"orders","collection":"m","key":"7"}],` +
		`"entry":4,"entries":{"numbers":[6],"through":8}}],"taken":["R"],"copied":12}`
	storedRequest = `{"format":1,"id":"R","kind":"drop","beat":2,"targets":{"orders":{"mapping":"m2","version":3}},` +
		`"entries":{"numbers":[6],"through":8},"effect":"Lost."}`
	storedCopyHalt = `{"format":1,"state":"halted","cause":"bad-event","document":{"target":"orders","collection":"m","key":"7"}}`
)

func withPlan(data string) checkpoint.Ledger { return checkpoint.Ledger{{Plan: json.RawMessage(data)}} }

// sameJSON ignores the order of fields, as Postgres does when it stores them.
func sameJSON(a, b string) bool {
	var first, second any
	return json.Unmarshal([]byte(a), &first) == nil && json.Unmarshal([]byte(b), &second) == nil && reflect.DeepEqual(first, second)
}

func TestStoredPlanAndRequestNeverChange(t *testing.T) {
	p, err := decodePlan(withPlan(storedPlan))
	if again := string(p.encode()); err != nil || !sameJSON(again, storedPlan) {
		t.Errorf("the plan is stored again as %s, %v", again, err)
	}
	var r request
	err = json.Unmarshal([]byte(storedRequest), &r)
	if again, _ := json.Marshal(r); err != nil || string(again) != storedRequest {
		t.Errorf("the request is stored again as %s, %v", again, err)
	}
	halt, err := decodeReport(json.RawMessage(storedCopyHalt))
	if again := string(halt.encode()); err != nil || again != storedCopyHalt {
		t.Errorf("the halt is stored again as %s, %v", again, err)
	}
	modes := []WalkMode{WalkCopy, WalkRepeat, WalkVerify, WalkRepair, walkRetry, walkDrop}
	kinds := []requestKind{kindRebuild, kindVerify, kindRepair, kindRetry, kindDrop}
	if !slices.Equal(modes, []WalkMode{"copy", "repeat", "verify", "repair", "retry", "drop"}) ||
		!slices.Equal(kinds, []requestKind{"rebuild", "verify", "repair", "retry", "drop"}) {
		t.Errorf("the stored names are %v and %v", modes, kinds)
	}
}

func TestUnreadablePlanIsRefused(t *testing.T) {
	for _, data := range []string{`{"format":3}`, `{"format":2,"walks":{}}`, `{"format":1,"walks":{}}`, `{`} {
		if _, err := decodePlan(withPlan(data)); !errors.Is(err, checkpoint.ErrFormat) {
			t.Errorf("%s gave %v", data, err)
		}
	}
}

func TestLongRequestIsRememberedPastManyShortOnes(t *testing.T) {
	p, ts := &plan{}, targets{{name: "orders", refill: RefillReset}}
	long, first := newRequest(kindRebuild, ts), newRequest(kindRetry, nil)
	long.take(p, ts)
	first.take(p, ts)
	first.follow(p)
	for i := range 2 * maxTaken {
		p.end("")
		(&request{ID: strconv.Itoa(i), Kind: kindRetry}).take(p, ts)
	}
	first.follow(p)
	if !first.seen {
		t.Error("a request that later ones have pushed out counts as lost")
	}
	p.end("orders")
	if !p.served(long.ID) || len(p.Taken) != maxTaken {
		t.Errorf("Taken = %v, and the rebuild is %s", p.Taken, long.ID)
	}
}

func FuzzPlan(f *testing.F) {
	for _, data := range []string{storedPlan, ``, `null`, `{"format":2}`} {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data string) {
		p, err := decodePlan(withPlan(data))
		if err != nil {
			if !errors.Is(err, checkpoint.ErrFormat) {
				t.Errorf("%v does not wrap ErrFormat", err)
			}
			return
		}
		if again, err := decodePlan(withPlan(string(p.encode()))); err != nil || !bytes.Equal(again.encode(), p.encode()) {
			t.Errorf("%s is stored again as %s, %v", p.encode(), again.encode(), err)
		}
	})
}
