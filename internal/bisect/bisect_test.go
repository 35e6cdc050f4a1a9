package bisect

import (
	"errors"
	"fmt"
	"slices"
	"testing"
)

// destination rejects every trial that contains one of its bad items.
type destination struct {
	bad               []int
	trials            [][]int
	written, rejected []int
}

func (d *destination) isBad(item int) bool { return slices.Contains(d.bad, item) }

func (d *destination) try(items []int) (rejection, err error) {
	d.trials = append(d.trials, slices.Clone(items))
	if at := slices.IndexFunc(items, d.isBad); at >= 0 {
		return fmt.Errorf("%d is bad", items[at]), nil
	}
	d.written = append(d.written, items...)
	return nil, nil
}

func (d *destination) search() Search[int] {
	return Search[int]{Try: d.try, Reject: func(item int, _ error) error {
		d.rejected = append(d.rejected, item)
		return nil
	}}
}

func numbers(n int) []int {
	items := make([]int, n)
	for i := range items {
		items[i] = i
	}
	return items
}

func mustRun(t *testing.T, s Search[int], n int) {
	t.Helper()
	if err := s.Run(numbers(n)); err != nil {
		t.Fatal(err)
	}
}

var searches = map[string]func(Search[int], []int) error{"Run": Search[int].Run, "OneByOne": Search[int].OneByOne}

func TestSearchWritesGoodItemsOnceAndInOrder(t *testing.T) {
	for name, search := range searches {
		for _, c := range []struct {
			n   int
			bad []int
		}{{0, nil}, {1, nil}, {1, []int{0}}, {9, []int{0, 8}}, {9, numbers(9)}, {3000, nil}, {3000, []int{255, 256, 2999}}} {
			d := &destination{bad: c.bad}
			err := search(d.search(), numbers(c.n))
			if err != nil || !slices.Equal(d.rejected, c.bad) || !slices.Equal(d.written, slices.DeleteFunc(numbers(c.n), d.isBad)) {
				t.Errorf("%s of %d items with %v bad: wrote %d, rejected %v, error %v", name, c.n, c.bad, len(d.written), d.rejected, err)
			}
			if c.bad == nil && len(d.trials) > 1 {
				t.Errorf("%s of %d good items took %d trials", name, c.n, len(d.trials))
			}
		}
	}
}

func TestErrorEndsSearch(t *testing.T) {
	broken := errors.New("the connection broke")
	fail := func([]int) (rejection, err error) { return nil, broken }
	if _, _, err := First(numbers(9), fail); !errors.Is(err, broken) {
		t.Errorf("First returned %v", err)
	}
	for name, search := range searches {
		if err := search(Search[int]{Try: fail}, numbers(9)); !errors.Is(err, broken) {
			t.Errorf("%s returned %v after Try failed", name, err)
		}
		d := &destination{bad: []int{4}}
		err := search(Search[int]{Try: d.try, Reject: func(int, error) error { return broken }}, numbers(9))
		if !errors.Is(err, broken) || !slices.Equal(d.written, numbers(4)) {
			t.Errorf("%s wrote %v and returned %v after Reject failed", name, d.written, err)
		}
	}
}

func TestFirstFindsShortestRejectedPrefix(t *testing.T) {
	for want := range 64 {
		d := &destination{bad: []int{want, 63}}
		at, rejection, err := First(numbers(64), d.try)
		if at != want || fmt.Sprint(rejection) != fmt.Sprintf("%d is bad", want) || err != nil || len(d.trials) > 8 {
			t.Errorf("got %d, %v, %v in %d trials, want %d", at, rejection, err, len(d.trials), want)
		}
	}
	for _, n := range []int{0, 5} {
		if at, rejection, err := First(numbers(n), new(destination).try); at != -1 || rejection != nil || err != nil {
			t.Errorf("got %d, %v, %v for %d good items", at, rejection, err, n)
		}
	}
}

func TestFirstBlamesNoGoodItemIfTheDestinationChanges(t *testing.T) {
	const items, trials = 16, 7
	for n := range items * items * trials {
		before, after, changeAt := n%items, n/items%items, n/items/items
		// The only bad item is at first before, and then after. The last number is in no batch.
		d := &destination{bad: []int{before}}
		at, rejection, err := First(numbers(items-1), func(part []int) (rejection, err error) {
			if len(d.trials) == changeAt {
				d.bad = []int{after}
			}
			return d.try(part)
		})
		if err != nil || (at < 0) != (rejection == nil) || (at >= 0 && at != before && at != after) {
			t.Fatalf("got %d, %v, %v when the bad item changed from %d to %d after %d trials", at, rejection, err, before, after, changeAt)
		}
	}
}

func TestOneByOneTriesNoItemMoreThanTwice(t *testing.T) {
	for n, want := range map[int]string{1: "[[0]]", 3: "[[0 1 2] [0] [1] [2]]"} {
		d := &destination{bad: []int{n - 1}}
		if err := d.search().OneByOne(numbers(n)); err != nil || fmt.Sprint(d.trials) != want {
			t.Errorf("tried %v with the error %v, want %s", d.trials, err, want)
		}
	}
}

func TestGuessSavesBisection(t *testing.T) {
	d := &destination{bad: []int{70}}
	s := d.search()
	s.Guess = func(items []int, _ error) int { return slices.IndexFunc(items, d.isBad) }
	mustRun(t, s, 100)
	if len(d.trials) != 2 || !slices.Equal(d.rejected, d.bad) {
		t.Errorf("rejected %v in %d trials", d.rejected, len(d.trials))
	}
}

func TestSplitChoosesWhereToDivide(t *testing.T) {
	d := &destination{bad: []int{3}}
	s := d.search()
	s.Split = func(items []int) int { return len(items) - 1 }
	mustRun(t, s, 4)
	if got := fmt.Sprint(d.trials); got != "[[0 1 2 3] [0 1 2] [3]]" {
		t.Errorf("tried %s", got)
	}
}

func TestRunStartsWithBlocksOnlyAfterRecentRejection(t *testing.T) {
	var recent RecentRejections
	recent.Record()
	for _, want := range []int{MinBlock + 1, recentItems} {
		d := &destination{}
		s := d.search()
		s.Recent, s.BlockEnd = &recent, func(_ []int, size int) int { return size + 1 }
		mustRun(t, s, recentItems)
		if got := len(d.trials[0]); got != want {
			t.Errorf("the first trial had %d items, want %d", got, want)
		}
	}
}
