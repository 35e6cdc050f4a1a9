package plan

import (
	"bytes"
	"encoding/json"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

func TestPauseRaisesTheFormatOnlyWhileItLasts(t *testing.T) {
	for _, before := range []int{1, format, viewsFormat} {
		p := &Plan{Format: before}
		unpaused := p.Encode()
		p.Pause = &Pause{At: time.Unix(1, 0).UTC()}
		var stored struct{ Format int }
		if err := json.Unmarshal(p.Encode(), &stored); err != nil || stored.Format != pausedFormat {
			t.Errorf("a paused plan of format %d is stored with format %d (%v), which an older release would run", before, stored.Format, err)
		}
		p = Of(checkpoint.Ledger{{Plan: p.Encode()}})
		p.Pause = nil
		if resumed := p.Encode(); !bytes.Equal(resumed, unpaused) {
			t.Errorf("a resumed plan is %s, want %s", resumed, unpaused)
		}
	}
}
