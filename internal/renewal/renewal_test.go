package renewal

import (
	"testing"
	"time"
)

func TestLeaseIsTrustedOnlyWhileBothClocksAgree(t *testing.T) {
	if new(Last).Within(time.Hour) {
		t.Error("a lease that was never confirmed is trusted")
	}
	for name, c := range map[string]struct {
		monotonic, wall time.Duration // how far each clock has moved since the renewal
		want            bool
	}{
		"a fresh renewal":           {time.Minute, time.Minute, true},
		"a frozen process":          {2 * time.Hour, 2 * time.Hour, false},
		"a suspended machine":       {time.Minute, 2 * time.Hour, false},
		"a clock that was set back": {2 * time.Hour, -time.Hour, false},
	} {
		var last Last
		now := Now()
		last.Confirm(Instant{Monotonic: now.Monotonic.Add(-c.monotonic), Wall: now.Wall.Add(-c.wall)})
		if got := last.Within(time.Hour); got != c.want {
			t.Errorf("after %s, Within is %t", name, got)
		}
	}
}
