package leasetrust

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
)

var errAsked = errors.New("the ledger was asked")

func askLedger(context.Context) error { return errAsked }

func TestLeaseIsTrustedOnlyWhileBothClocksAgree(t *testing.T) {
	for name, c := range map[string]struct {
		monotonic, wall time.Duration // how far each clock has moved since the renewal
		want            error
	}{
		"a fresh renewal":           {time.Minute, time.Minute, nil},
		"a frozen process":          {2 * time.Hour, 2 * time.Hour, errAsked},
		"a suspended machine":       {time.Minute, 2 * time.Hour, errAsked},
		"a clock that was set back": {2 * time.Hour, -time.Hour, errAsked},
	} {
		tracker, now := New(time.Hour), Now()
		tracker.Record(Instant{Monotonic: now.Monotonic.Add(-c.monotonic), Wall: now.Wall.Add(-c.wall)}, nil)
		if err := tracker.Check(t.Context(), askLedger); !errors.Is(err, c.want) {
			t.Errorf("after %s, Check returned %v, want %v", name, err, c.want)
		}
	}
}

func TestFailedRenewalIsNotTrusted(t *testing.T) {
	tracker := New(time.Hour)
	tracker.Record(Now(), errors.New("the connection was reset"))
	if err := tracker.Check(t.Context(), askLedger); !errors.Is(err, errAsked) {
		t.Errorf("Check returned %v for a lease that was never confirmed", err)
	}
}

func TestLostLeaseIsNeverTrustedAgain(t *testing.T) {
	tracker := New(time.Hour)
	tracker.Record(Now(), fmt.Errorf("renew: %w", dedup.ErrDeposed))
	tracker.Record(Now(), nil) // the late reply to an earlier renewal
	if err := tracker.Check(t.Context(), askLedger); !errors.Is(err, dedup.ErrDeposed) {
		t.Errorf("Check returned %v, want ErrDeposed", err)
	}
}

func TestCheckGivesUpOnASilentLedger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := New(time.Hour).Check(t.Context(), func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Check returned %v, want a timeout", err)
		}
	})
}
