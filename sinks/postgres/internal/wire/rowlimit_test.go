package wire

import (
	"testing"
	"time"
)

func TestRowLimitFollowsTheSpeedOfStatements(t *testing.T) {
	var l RowLimit
	want := func(after string, rows int) {
		t.Helper()
		if l.Rows() != rows {
			t.Fatalf("after %s the limit is %d, want %d", after, l.Rows(), rows)
		}
	}
	l.Grow(10, time.Hour)
	want("a slow call that succeeded", 0)
	l.Shrink(0, 2000, time.Second)
	want("a timeout", 500)
	l.Shrink(500, 1, time.Second)
	want("a timeout on the rows of one document", 125)
	l.Grow(2000, 10*time.Second)
	want("a call at 5 ms a row", 125)
	l.Grow(2000, 2*time.Second)
	want("a call at 1 ms a row", 500)
	l.Grow(2000, time.Millisecond)
	want("a quick call", 4000)
	l.Grow(2000, time.Millisecond)
	want("another quick call", 0)
	l.Shrink(1, 2000, time.Second)
	want("a timeout at the least size", 1)
}
