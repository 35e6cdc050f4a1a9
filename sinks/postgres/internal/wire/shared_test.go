package wire

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestSinksTakeTurnsButDoNotWaitForOneThatIsBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := make(chan struct{}, 1)
		var first, second, third sinkTurn
		wantWait := func(what string, turn *sinkTurn, want time.Duration) {
			t.Helper()
			began := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			if err := turn.begin(ctx, turns); err != nil || time.Since(began) != want {
				t.Fatalf("%s waited %s, want %s: %v", what, time.Since(began), want, err)
			}
		}
		wantWait("the first sink", &first, 0)
		wantWait("its second call", &first, 0)
		time.AfterFunc(time.Millisecond, first.end)
		time.AfterFunc(2*time.Millisecond, first.end)
		wantWait("the second sink", &second, 2*time.Millisecond)
		wantWait("a sink behind one that keeps its connection", &third, turnLength)
		second.end()
		if len(turns) != 1 {
			t.Error("a sink gave its turn back twice")
		}
		third.end()
		if len(turns) != 0 {
			t.Error("a turn was not given back")
		}
	})
}

func TestSinksOfOnePoolRenewTheirLeasesOnOnePool(t *testing.T) {
	given := fakePool(t, nil)
	renewals := func(p *Pool) *Pool {
		renewing, done, err := p.Renewals()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(done)
		return renewing
	}
	first := renewals(NewPool(given))
	if renewals(NewPool(given)) != first || renewals(NewPool(fakePool(t, nil))) == first {
		t.Error("the pool for renewals does not follow the user's pool")
	}
}
