package foldstate

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

type event struct{ N int }

// foldWithCuts folds five events, and stores the state after each one whose bit is set in cuts. It returns the last
// state's JSON, or the number of the event that failed.
func foldWithCuts(t *testing.T, fn Function, cuts int) string {
	s, err := fn.Resume(nil)
	var stored []byte
	for n := 0; n < 5 && err == nil; n++ {
		document, _ := bson.Marshal(event{n})
		if s.Apply(document) != nil {
			return fmt.Sprint("event ", n, " is bad")
		}
		if cuts&(1<<n) == 0 && n < 4 {
			continue
		}
		stored, err = s.JSON()
		if err == nil {
			s, err = fn.Resume(stored)
		}
	}
	if err != nil {
		t.Fatalf("a state that Apply accepted cannot be stored: %v", err)
	}
	return string(stored)
}

func wantWithAnyCuts[S any](t *testing.T, name, want string, f func(S, int) S) {
	t.Run(name, func(t *testing.T) {
		fn, err := New(func(s S, e event) (S, error) { return f(s, e.N), nil })
		if err != nil {
			t.Fatal(err)
		}
		for cuts := range 16 {
			if got := foldWithCuts(t, fn, cuts); got != want {
				t.Fatalf("with the cuts %04b, got %s, want %s", cuts, got, want)
			}
		}
	})
}

func TestResultDoesNotDependOnWhereSpansAreCut(t *testing.T) {
	type hidden struct {
		Sum     int
		Ignored int `json:"-"`
		private int
	}
	wantWithAnyCuts(t, "fields that JSON omits", `{"Sum":20}`, func(s hidden, n int) hidden {
		s.private, s.Ignored = s.private+n, s.Ignored+n
		s.Sum += s.private + s.Ignored
		return s
	})
	wantWithAnyCuts(t, "numbers in an interface", `{"last":4,"types":"float64"}`, func(s map[string]any, n int) map[string]any {
		return map[string]any{"last": n, "types": fmt.Sprintf("%T", s["last"])}
	})
	type twoMaps struct{ Before, Now map[string]int }
	wantWithAnyCuts(t, "two fields that share a map", `{"Before":{"n":0},"Now":{"n":10}}`, func(s twoMaps, n int) twoMaps {
		if n == 0 {
			s.Now = map[string]int{}
			s.Before = s.Now
		}
		s.Now["n"] += n
		return s
	})
	type omitted struct {
		Tags map[int]bool `json:",omitempty"`
	}
	wantWithAnyCuts(t, "an empty map that is omitted", "event 1 is bad", func(s omitted, n int) omitted {
		if n == 0 {
			return omitted{Tags: map[int]bool{}}
		}
		s.Tags[n] = true
		return s
	})
	wantWithAnyCuts(t, "a NaN that a later event replaces", "event 2 is bad", func(_ []float64, n int) []float64 {
		return []float64{0, math.Sqrt(math.Abs(float64(n-2)) - 1)}
	})
	wantWithAnyCuts(t, "a NUL that a later event removes", "event 3 is bad", func(_ map[string]int, n int) map[string]int {
		return map[string]int{`\u0000` + string(rune(n^3)): n}
	})
	wantWithAnyCuts(t, "invalid UTF-8", `"3\ufffd"`, func(s string, _ int) string { return fmt.Sprint(len(s)/4*3, "\xff") })
	type zoned struct {
		At   time.Time
		Zone string
	}
	wantWithAnyCuts(t, "a time's zone", `{"At":"1970-01-01T00:17:00+00:17","Zone":""}`, func(s zoned, _ int) zoned {
		return zoned{At: time.Unix(0, 0).In(time.FixedZone("odd", 17*60)), Zone: s.At.Location().String()}
	})
	type tree struct{ Children []tree }
	wantWithAnyCuts(t, "a recursive type", `{"Children":[{"Children":null}]}`, func(tree, int) tree { return tree{Children: []tree{{}}} })
}

func TestOrdinaryStatesNeedNoRoundTrip(t *testing.T) {
	type line struct {
		SKU   string
		Price float64
	}
	value := struct {
		Owner   bson.ObjectID
		Opened  time.Time
		Closed  *time.Time
		ByMonth map[string]int64 `json:"by_month,omitempty"`
		Lines   []line
	}{Opened: time.Unix(5, 0).UTC(), ByMonth: map[string]int64{"2026-01": 1}, Lines: []line{{"é", 1.5}}}
	if !exactnessOf(reflect.TypeOf(value), nil)(reflect.ValueOf(value), new(elementTypes)) {
		t.Error("the state would be encoded and decoded after every event")
	}
}

func TestErrorsAndPanicsAreReturned(t *testing.T) {
	errClosed := errors.New("the account is closed")
	fn, err := New(func(s map[string]int, e event) (map[string]int, error) {
		if e.N == 1 {
			return s, errClosed
		}
		s["n"]++
		return s, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for n, want := range map[any]string{1: errClosed.Error(), 2: "foldstate_test.go:", "three": "cannot be decoded as foldstate.event"} {
		s, _ := fn.Resume(nil)
		document, _ := bson.Marshal(bson.M{"n": n})
		if err := s.Apply(document); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("for %v, got %v, want %q", n, err, want)
		}
	}
	if _, err := New(func(s chan int, _ event) (chan int, error) { return s, nil }); err == nil {
		t.Error("a state that JSON cannot hold was accepted")
	}
}
