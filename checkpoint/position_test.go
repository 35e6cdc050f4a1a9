package checkpoint_test

import (
	"cmp"
	"math"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

func position(t *testing.T, text string) checkpoint.Position {
	t.Helper()
	var p checkpoint.Position
	if err := p.UnmarshalText([]byte(text)); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestPositionsSortByGenerationThenOrderThenStep(t *testing.T) {
	ascending := []string{"0::0", "0::1", "0:00:0", "0:01:0", "0:01:2", "0:01:10", "0:0100:0", "0:7F:0", "0:80:0", "0:FF:9", "1::0", "2:00:0", "10::0"}
	for i, left := range ascending {
		p := position(t, left)
		if p.String() != left || p.IsZero() != (i == 0) {
			t.Errorf("%s reads back as %s, zero: %t", left, p, p.IsZero())
		}
		for j, right := range ascending {
			if q := position(t, right); p.Compare(q) != cmp.Compare(i, j) || p.After(q) != (i > j) || (p == q) != (i == j) {
				t.Errorf("%s compares to %s as %d", p, q, p.Compare(q))
			}
		}
	}
}

func TestAtKeepsTheGenerationAndNextThePlace(t *testing.T) {
	order := []byte{0xAB}
	p := position(t, "3:01:7").At(order)
	order[0] = 0 // a source reuses its buffer
	if p.String() != "3:AB:0" || p.Next().String() != "3:AB:1" {
		t.Errorf("At gave %s, and Next %s", p, p.Next())
	}
}

func TestMalformedPositionIsRefused(t *testing.T) {
	for _, text := range []string{"", "0:00", "0:00:0:0", ":00:0", "0:00:", "-1:00:0", "0:0:0", "0:GG:0", "0:00:+1", "18446744073709551616:00:0"} {
		p := position(t, "1:01:1")
		if err := p.UnmarshalText([]byte(text)); err == nil || p.String() != "1:01:1" {
			t.Errorf("%q gave %s, %v", text, p, err)
		}
	}
}

func TestTimeHasItsParts(t *testing.T) {
	at := checkpoint.NewTime(1798189494, 3)
	if at.String() != "1798189494.3" || !at.Wall().Equal(time.Date(2026, 12, 25, 9, 4, 54, 0, time.UTC)) {
		t.Errorf("got %s, which is %s", at, at.Wall())
	}
	if next := checkpoint.NewTime(7, math.MaxUint32) + 1; next != checkpoint.NewTime(8, 0) {
		t.Errorf("the time after a second's last is %s", next)
	}
}

func TestMalformedTimeIsRefused(t *testing.T) {
	for _, text := range []string{"", "1", "1.", ".1", "1.2.3", "-1.0", "4294967296.0", "0.4294967296", " 1.2"} {
		var at checkpoint.Time
		if err := at.UnmarshalText([]byte(text)); err == nil {
			t.Errorf("%q gave %s", text, at)
		}
	}
}
