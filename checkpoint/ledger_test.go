package checkpoint_test

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

func at(place byte) checkpoint.Checkpoint {
	return checkpoint.Checkpoint{Position: checkpoint.Position{}.At([]byte{place}), Time: checkpoint.Time(place)}
}

// ledgerAt returns a ledger with a lane at each place, each of which has applied ten changes.
func ledgerAt(places ...byte) checkpoint.Ledger {
	var ledger checkpoint.Ledger
	for _, place := range places {
		ledger = append(ledger, checkpoint.Lane{Checkpoint: at(place), Of: len(places), Applied: 10})
	}
	return ledger
}

func TestEmptyLedgerHasNoMarkAndCanBeMoved(t *testing.T) {
	var empty checkpoint.Ledger
	if !empty.Mark().Position.IsZero() || !empty.Furthest().IsZero() || empty.Validate() != nil || empty.Same(ledgerAt(1)) {
		t.Errorf("mark %+v, furthest %s", empty.Mark(), empty.Furthest())
	}
	if moved := empty.Move(at(5)); len(moved) != 1 || moved.Mark().Position.String() != "1:05:0" {
		t.Errorf("moved to %+v", moved)
	}
}

func TestLedgerThatLostALaneIsInvalid(t *testing.T) {
	if err := ledgerAt(1, 5, 9)[1:].Validate(); !errors.Is(err, checkpoint.ErrFormat) {
		t.Errorf("Validate = %v", err)
	}
}

func TestWaiverCountsOnlyIfEveryLaneBehindItHasIt(t *testing.T) {
	p := at(7).Position
	ledger := ledgerAt(1, 5, 9).Waive(p)
	if got := ledger.Waived(); !slices.Equal(got, []checkpoint.Position{p}) {
		t.Errorf("Waived = %v", got)
	}
	ledger[1].Checkpoint.Waived = nil
	if got := ledger.Waived(); len(got) > 0 || len(ledger.Mark().Waived) != 1 {
		t.Errorf("Waived = %v, of %+v", got, ledger)
	}
}

func TestLedgerProperties(t *testing.T) {
	for seed := range uint64(2000) {
		dice := rand.New(rand.NewPCG(seed, 0))
		place := func() byte { return byte(1 + dice.IntN(6)) }
		places := make([]byte, 1+dice.IntN(4))
		for i := range places {
			places[i] = place()
		}
		ledger, to, n := ledgerAt(places...).Waive(at(9).Position), place(), 1+dice.IntN(4)
		stored, _ := json.Marshal(ledger)
		require := func(holds bool, what string) {
			t.Helper()
			if !holds {
				t.Fatalf("seed %d, lanes at %v, to %d: it is not so that %s", seed, places, to, what)
			}
		}

		least, most := slices.Min(places), slices.Max(places)
		require(ledger.Mark().Position == at(least).Position, "the mark is the last lane's")
		require(ledger.Furthest() == at(most).Position, "Furthest is the first lane's")

		reshaped, ok := ledger.Reshape(n)
		require(ok == (least == most), "only level lanes can be reshaped")
		require(!ok || (len(reshaped) == n && reshaped.Furthest() == at(least).Position), "reshaped lanes stand at the mark")
		require(ok || reshaped.Same(ledger), "a refused Reshape changes nothing")
		require(len(reshaped.Waived()) == 1, "Reshape keeps waivers")

		advanced, waived := ledger.Advance(at(to)), ledger.Waive(at(to).Position).Waive(at(to).Position)
		for i, place := range places {
			require(advanced[i].Checkpoint.Position == at(max(place, to)).Position, "Advance moves just the lanes behind")
			want := []checkpoint.Position{at(9).Position}
			if place < to {
				want = append(want, at(to).Position)
			}
			require(slices.Equal(waived[i].Checkpoint.Waived, want), "just the lanes behind an event get its waiver, once")
		}
		require(advanced.Same(ledger) == (to <= least) && waived.Same(ledger), "Same compares positions")

		moved := ledger.Move(at(to))
		require(moved.Mark().Position.After(ledger.Furthest()), "a move back is a move on")
		require(moved.Furthest() == moved.Mark().Position && moved.Mark().Time == at(to).Time, "a move takes every lane")
		require(moved.Move(at(1)).Mark().Position.After(moved.Furthest()), "each move is a new generation")

		for _, next := range []checkpoint.Ledger{reshaped, advanced, waived, moved} {
			require(next.Validate() == nil && next.Applied() == int64(10*len(places)), "the result is valid and keeps the count")
		}
		now, _ := json.Marshal(ledger)
		require(slices.Equal(now, stored), "no method changes its receiver")
	}
}
