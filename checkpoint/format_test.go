package checkpoint_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// Sinks hold these forms, and every later release must read them. Add literals; change none.
const (
	fullLane = `{"format":1,"hash":1,"of":4,"applied":120345,"position":"2:82AB:1","time":"1798189494.3","through":"1798189494.2",` +
		`"token":"82AB","invalidated":true,"source":"rs0","fingerprint":"f00d","notes":{"k":1},"waived":["2:82AC:0"]}`
	leastLane = `{"format":1,"hash":1,"of":1,"applied":0,"position":"0:01:0","time":"0.0","through":"0.0","source":""}`
	planLane  = `{"format":2,"hash":1,"of":1,"applied":0,"position":"0:01:0","time":"0.0","through":"0.0","source":"","revision":7,"plan":{"k":1}}`
	storedGap = `{"cause":"history-lost","by":"operator","from":"10.1","to":"20.2","effect":"Lost.","at":"2026-12-25T09:04:54Z"}`
)

func wantStoredAs[T checkpoint.Lane | checkpoint.Gap](t *testing.T, value T, stored string) {
	t.Helper()
	written := strings.Replace(stored, `{"format":1,`, `{"format":2,`, 1) // a lane is always written in the current format
	if data, err := json.Marshal(value); err != nil || string(data) != written {
		t.Errorf("stored as %s, %v\nwant      %s", data, err, written)
	}
	var read T
	if err := json.Unmarshal([]byte(stored), &read); err != nil || !reflect.DeepEqual(read, value) {
		t.Errorf("read as %+v, %v\nwant    %+v", read, err, value)
	}
}

func TestStoredFormsNeverChange(t *testing.T) {
	wantStoredAs(t, checkpoint.Lane{Of: 4, Applied: 120345, Checkpoint: checkpoint.Checkpoint{
		Position: position(t, "2:82AB:1"), Time: checkpoint.NewTime(1798189494, 3), Through: checkpoint.NewTime(1798189494, 2),
		Token: "82AB", Invalidated: true, Source: "rs0", Fingerprint: "f00d", Notes: json.RawMessage(`{"k":1}`),
		Waived: []checkpoint.Position{position(t, "2:82AC:0")},
	}}, fullLane)
	wantStoredAs(t, checkpoint.Lane{Of: 1, Checkpoint: checkpoint.Checkpoint{Position: position(t, "0:01:0")}}, leastLane)
	wantStoredAs(t, checkpoint.Lane{
		Of: 1, Checkpoint: checkpoint.Checkpoint{Position: position(t, "0:01:0")}, Revision: 7, Plan: json.RawMessage(`{"k":1}`),
	}, planLane)
	wantStoredAs(t, checkpoint.Gap{
		Cause: "history-lost", By: "operator", From: checkpoint.NewTime(10, 1), To: checkpoint.NewTime(20, 2),
		Effect: "Lost.", At: time.Date(2026, 12, 25, 9, 4, 54, 0, time.UTC),
	}, storedGap)
}

func TestUnreadableLaneIsRefused(t *testing.T) {
	for _, c := range []struct{ old, changed, want string }{
		{`"format":1`, `"format":3`, "newer tidemark"},
		{`"hash":1`, `"hash":2`, "newer tidemark"},
		{`"format":1`, `"format":3,"position":{"shape":"new"}`, "newer tidemark"},
		{`"format":1,`, ``, "lacks"},
		{`"hash":1,`, ``, "lacks"},
		{`"of":1`, `"of":0`, "lacks"},
		{`"0:01:0"`, `"0::0"`, "lacks"},
		{leastLane, `null`, "lacks"},
		{`"0:01:0"`, `"0:1"`, "GENERATION:HEX:STEP"},
		{`"time":"0.0"`, `"time":"now"`, "SECONDS.INCREMENT"},
		{`"of":1`, `"of":"1"`, "cannot unmarshal"},
	} {
		stored := strings.Replace(leastLane, c.old, c.changed, 1)
		var ledger checkpoint.Ledger
		if err := json.Unmarshal([]byte("["+stored+"]"), &ledger); !errors.Is(err, checkpoint.ErrFormat) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gave %v, want %q", stored, err, c.want)
		}
	}
}

// The answers are XXH64 of DATABASE.COLLECTION, a NUL and the key, modulo the number of lanes.
func TestLaneOfNeverChanges(t *testing.T) {
	for _, c := range []struct {
		database, collection, key string
		want                      [5]int
	}{
		{"shop", "orders", "1", [5]int{0, 0, 0, 18, 24}},
		{"shop", "orders", "2", [5]int{0, 0, 2, 47, 48}},
		{"shop", "orders1", "", [5]int{0, 1, 2, 6, 59}},
		{"shop", "orders", "65a1f0c2e4b0a1b2c3d4e5f6", [5]int{0, 1, 1, 11, 23}},
		{"bücher", "a.b", "ключ", [5]int{0, 0, 0, 40, 58}},
		{"", "", "", [5]int{0, 0, 2, 32, 56}},
	} {
		for i, n := range []int{1, 2, 3, 61, 64} {
			if got := checkpoint.LaneOf(c.database, c.collection, c.key, n); got != c.want[i] {
				t.Errorf("LaneOf(%q, %q, %q, %d) = %d, want %d", c.database, c.collection, c.key, n, got, c.want[i])
			}
		}
	}
}
