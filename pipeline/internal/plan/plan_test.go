package plan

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

// Sinks store these forms, and every later release must read them. Add new literals, but never change these.
const (
	storedPlan = `{"format":1,"targets":{"orders":{"mapping":"m2","version":3,"former":["m1"],"incarnation":"16384","retired":true}},` +
		`"walks":[{"id":"W","target":"orders","mode":"repair","for":["R"],"rebuild":true,"stale":true,"begun":true,"collection":"m",` +
		`"cursor":"AQI=","passed":"c","renamed":["a"],"read":true,"done":5,"total":9,"skipped":[{"target":"orders","collection":"m","key":"7"}],` +
		`"entry":4,"entries":{"numbers":[6],"through":8}}],"taken":["R"],"copied":12}`
	storedRequest = `{"format":1,"id":"R","kind":"drop","beat":2,"targets":{"orders":{"mapping":"m2","version":3}},` +
		`"entries":{"numbers":[6],"through":8},"effect":"Lost."}`
	storedPausedPlan = `{"format":2,"database":"shop","walks":[{"id":"W","target":"orders","mode":"copy","missed":true,` +
		`"except":[{"names":["shop.a"]}],"gated":true,"survey":"gap","skipped":[{"target":"orders","collection":"m","key":"7","record":"0:01:0"}]}]}`
	storedRebuild = `{"format":1,"id":"R","kind":"rebuild","beat":1,"in_person":true}`
)

func withPlan(data string) checkpoint.Ledger { return checkpoint.Ledger{{Plan: json.RawMessage(data)}} }

// sameJSON ignores the order of fields, as Postgres does when it stores them.
func sameJSON(a, b string) bool {
	var first, second any
	return json.Unmarshal([]byte(a), &first) == nil && json.Unmarshal([]byte(b), &second) == nil && reflect.DeepEqual(first, second)
}

func TestStoredPlanAndRequestNeverChange(t *testing.T) {
	for _, stored := range []string{storedPlan, storedPausedPlan} {
		p, err := Decode(withPlan(stored))
		if again := string(p.Encode()); err != nil || !sameJSON(again, stored) {
			t.Errorf("the plan is stored again as %s, %v", again, err)
		}
	}
	for _, stored := range []string{storedRequest, storedRebuild} {
		if again := string(DecodeRequest(json.RawMessage(stored)).Encode()); again != stored {
			t.Errorf("the request is stored again as %s", again)
		}
	}
	modes := []Mode{Copy, Repeat, Verify, Repair, Retry, Drop}
	kinds := []Kind{KindRebuild, KindVerify, KindRepair, KindRetry, KindDrop}
	if !slices.Equal(modes, []Mode{"copy", "repeat", "verify", "repair", "retry", "drop"}) ||
		!slices.Equal(kinds, []Kind{"rebuild", "verify", "repair", "retry", "drop"}) {
		t.Errorf("the stored names are %v and %v", modes, kinds)
	}
}

func TestUnreadablePlanIsRefused(t *testing.T) {
	for _, data := range []string{`{"format":99}`, `{"format":2,"walks":{}}`, `{"format":1,"walks":{}}`, `{`} {
		if _, err := Decode(withPlan(data)); !errors.Is(err, checkpoint.ErrFormat) {
			t.Errorf("%s gave %v", data, err)
		}
	}
}

func TestLongRequestIsRememberedPastManyShortOnes(t *testing.T) {
	p, ts := &Plan{}, Targets{{Name: "orders", Refill: RefillReset}}
	long, first := NewRequest(KindRebuild, ts), NewRequest(KindRetry, nil)
	p.Take(long, ts)
	p.Take(first, ts)
	first.Track(p)
	for i := range 2 * maxTaken {
		p.End("")
		p.Take(&Request{ID: strconv.Itoa(i), Kind: KindRetry}, ts)
	}
	first.Track(p)
	if !first.Taken {
		t.Error("a request that later ones have pushed out counts as lost")
	}
	p.End("orders")
	if !p.Served(long.ID) || len(p.Taken) != maxTaken {
		t.Errorf("Taken = %v, and the rebuild is %s", p.Taken, long.ID)
	}
}

func FuzzPlan(f *testing.F) {
	for _, data := range []string{storedPlan, ``, `null`, `{"format":2}`} {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data string) {
		p, err := Decode(withPlan(data))
		if err != nil {
			if !errors.Is(err, checkpoint.ErrFormat) {
				t.Errorf("%v does not wrap ErrFormat", err)
			}
			return
		}
		if again, err := Decode(withPlan(string(p.Encode()))); err != nil || !bytes.Equal(again.Encode(), p.Encode()) {
			t.Errorf("%s is stored again as %s, %v", p.Encode(), again.Encode(), err)
		}
	})
}
