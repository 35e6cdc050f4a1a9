package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

func target(refill Refill) *Target {
	return &Target{Name: "t", Refill: refill, Selects: func(collection string) bool { return collection != "unselected" }}
}

// describe lists each walk's mode and the flags that are set.
func describe(p *Plan) string {
	var words []string
	for _, w := range p.Walks {
		words = append(words, string(w.Mode))
		for i, set := range []bool{w.Rebuild, w.Stale, w.Begun, w.Paused} {
			if set {
				words = append(words, []string{"rebuild", "stale", "begun", "paused"}[i])
			}
		}
	}
	return strings.Join(words, " ")
}

func TestEachVerdictStartsItsWalk(t *testing.T) {
	copyNew, rebuild := reconcile.Verdict{Action: reconcile.Copy}, reconcile.Verdict{Action: reconcile.Rebuild}
	occupied := reconcile.Verdict{Action: reconcile.Copy, Occupied: true}
	for name, c := range map[string]struct {
		verdict             reconcile.Verdict
		refill              Refill
		replayed, inherited bool
		want                string
	}{
		"nothing to do":                {verdict: reconcile.Verdict{Action: reconcile.GoOn}, want: ""},
		"an empty target":              {verdict: copyNew, want: "copy stale"},
		"an occupied target":           {verdict: occupied, want: "repeat stale"},
		"an occupied, replayed target": {verdict: occupied, replayed: true, want: "copy stale"},
		"an inherited table":           {verdict: occupied, refill: RefillCompare, inherited: true, want: "repair rebuild stale"},
		"a rebuild by reset":           {verdict: rebuild, refill: RefillReset, want: "copy rebuild stale"},
		"a rebuild by repeating":       {verdict: rebuild, refill: RefillRepeat, want: "repeat rebuild stale"},
		"a rebuild of a topic":         {verdict: rebuild, refill: RefillPublish, want: "repair rebuild stale"},
		"a rebuild from a log":         {verdict: rebuild, refill: RefillCompare, replayed: true, want: "copy rebuild stale"},
	} {
		p, tg := &Plan{}, target(c.refill)
		tg.Replayed = c.replayed
		p.Apply(c.verdict, tg, c.inherited)
		if got := describe(p); got != c.want {
			t.Errorf("%s: the walk is %q, want %q", name, got, c.want)
		}
	}
}

func TestRebuildJoinsOnlyAWalkThatDoesAllItsWork(t *testing.T) {
	for name, c := range map[string]struct {
		running Walk
		refill  Refill
		pauses  func(*Target) bool
		want    string
	}{
		"a copy":                      {running: Walk{Mode: Copy}, refill: RefillCompare, want: "copy begun"},
		"a copy that missed changes":  {running: Walk{Mode: Copy, Missed: true}, refill: RefillCompare, want: "repair rebuild"},
		"a copy of some collections":  {running: Walk{Mode: Copy, Except: []reconcile.Source{{}}}, refill: RefillCompare, want: "repair rebuild"},
		"a copy that sends no delete": {running: Walk{Mode: Copy, Stale: true}, refill: RefillPublish, want: "repair rebuild stale"},
		"a verify":                    {running: Walk{Mode: Verify}, refill: RefillCompare, want: "repair rebuild"},
		"all partitions":              {running: Walk{Mode: Copy}, refill: RefillReset, pauses: func(*Target) bool { return true }, want: "copy rebuild stale paused"},
	} {
		c.running.Target, c.running.Begun, c.running.Requests = "t", true, []string{"earlier"}
		p, targets := &Plan{Walks: []Walk{c.running}}, Targets{target(c.refill)}
		r := NewRequest(KindRebuild, targets)
		r.Pauses = c.pauses
		p.Take(r, targets)
		if got := describe(p); got != c.want || !p.Serving(r.ID) || !p.Serving("earlier") {
			t.Errorf("%s: the walk is %q for %v, want %q for both requests", name, got, p.Walks[0].Requests, c.want)
		}
	}
}

func TestRequestWaitsForAWalkInItsWay(t *testing.T) {
	copying, retrying := Walk{Target: "t", Mode: Copy}, Walk{Mode: Retry}
	for _, c := range []struct {
		kind        Kind
		running     Walk
		local, want bool
	}{
		{KindVerify, copying, true, false},
		{KindVerify, Walk{Target: "other", Mode: Copy}, true, true},
		{KindRebuild, copying, false, true},
		{KindRetry, retrying, true, false},
		{KindDrop, retrying, false, false},
		{KindDrop, retrying, true, true},
	} {
		p, r := &Plan{Walks: []Walk{c.running}}, NewRequest(c.kind, Targets{target("")})
		r.Local = c.local
		if got := p.CanTake(r); got != c.want {
			t.Errorf("%+v: CanTake = %t", c, got)
		}
	}
}

func TestWalksRunInOrderOfPriority(t *testing.T) {
	p := &Plan{}
	for _, w := range []Walk{{Target: "a", Mode: Verify}, {Target: "b", Mode: Copy, Stale: true}, {Mode: Retry}, {Target: "c", Mode: Repair, Paused: true}} {
		p.start(w)
	}
	if got, want := describe(p), "repair paused retry copy stale verify"; got != want {
		t.Errorf("the order is %q, want %q", got, want)
	}
}

// Each case starts with a walk that has finished b and is in the middle of m.
func TestWalkReadsEveryCollectionAcrossARename(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"b", "a", "m x"}, // its documents were read before the rename
		{"x", "z", "m z"},
		{"x", "a", "m a"},
		{"x", "f", "m f"},
		{"x", "m", "m"},
		{"m", "a", "m a x"},
		{"x", "unselected", "m"},
	} {
		p, tg := &Plan{Walks: []Walk{{Target: "t", Passed: "b", Collection: "m"}}}, target("")
		collections := map[string]int64{"b": 0, "m": 0, "x": 0, c.to: 0}
		delete(collections, c.from)
		p.FollowRename(c.from, c.to, Targets{tg})
		var read []string
		for w := &p.Walks[0]; p.NextCollection(w, tg, collections) != ""; {
			read = append(read, p.NextCollection(w, tg, collections))
			w.Advance(read[len(read)-1], nil, 0, true)
		}
		if got := strings.Join(read, " "); got != c.want {
			t.Errorf("after renaming %s to %s the walk reads %q, want %q", c.from, c.to, got, c.want)
		}
	}
}

func TestWalkOmitsCollectionsThatAreComplete(t *testing.T) {
	p, tg := &Plan{Database: "shop"}, target("")
	w := &Walk{Except: []reconcile.Source{{Names: []string{"shop.a"}}}}
	collections := map[string]int64{"a": 1, "b": 10, "c": 100, "unselected": 1000}
	if next, total := p.NextCollection(w, tg, collections), p.Estimate(w, tg, collections); next != "b" || total != 110 {
		t.Errorf("the walk starts with %q and expects %d documents", next, total)
	}
}

func TestRevisionMatchesOnlyTheSamePlan(t *testing.T) {
	p := &Plan{Format: format, Copied: 3}
	revision := p.NewRevision(1, p.Encode())
	for stored, want := range map[string]bool{`{"format":2,"copied":3}`: true, `{"copied": 3, "format": 2}`: true, `{"format":2,"copied":4}`: false} {
		if got := revision.Matches(checkpoint.Lane{Plan: []byte(stored)}); got != want {
			t.Errorf("%s: Matches = %t", stored, got)
		}
	}
}

func TestChunkSizeFollowsTheSinksSpeed(t *testing.T) {
	for _, c := range []struct {
		size int
		took time.Duration
		want int64
	}{{256, 2 * chunkTime, 128}, {256, 0, 8 * 256}, {4096, time.Millisecond, MaxChunk}, {256, time.Hour, minChunk}} {
		if got := NextChunkSize(c.size, c.took); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestThrottleSpacesChunks(t *testing.T) {
	start := time.Unix(1000, 0)
	for _, c := range []struct {
		rate   int
		behind bool
		after  time.Duration // a chunk of 50 documents
		want   int
	}{
		{0, false, 0, 256},
		{100, false, 499 * time.Millisecond, 0},
		{100, false, 500 * time.Millisecond, 50},
		{0, true, behindPause - 1, 0},
		{0, true, behindPause, 256},
	} {
		throttle := Throttle{Rate: c.rate}
		throttle.Record(start, 50)
		if got := throttle.Allow(start.Add(c.after), 256, c.behind); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestStreamStaysBehindUntilItHasNearlyCaughtUp(t *testing.T) {
	var got []string
	behind := false
	for _, seconds := range []int{10, 16, 10, 3, 10} {
		behind = Behind(behind, time.Duration(seconds)*time.Second)
		got = append(got, fmt.Sprint(behind))
	}
	if want := []string{"false", "true", "true", "false", "false"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
