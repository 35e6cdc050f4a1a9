package history

import (
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A frozen server shows first as lag, and then as several causes in turn.
func TestOneOutageIsOneEpisodeFromItsStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h History
		show := func(seconds int, cause recovery.Cause, lag time.Duration) {
			for range seconds {
				h.Record(pipeline.Status{Lanes: 1, Cause: cause, Lag: lag})
				time.Sleep(time.Second)
			}
		}
		show(2, recovery.SinkFailed, 0)
		show(60, "", 0)
		show(20, "", 10*time.Second)
		for range 3 {
			show(5, recovery.SourceFailed, time.Minute)
			show(5, recovery.SourceUnreachable, time.Minute)
			show(5, recovery.Stuck, time.Minute)
		}
		show(2, "", 0)
		show(1, recovery.SinkFailed, 0)
		if len(h.Episodes) != 3 {
			t.Fatalf("the episodes are %+v", h.Episodes)
		}
		if e := h.Episodes[1]; len(e.Causes) != 3 || e.Ended.Sub(e.Began) != 66*time.Second {
			t.Errorf("the outage of 65 seconds is %+v", e)
		}
	})
}

func TestTimeLeftFollowsTheRecentSpeedAndTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h History
		walks := []pipeline.Progress{{Target: "a", Total: 10_000}, {Target: "b", Total: 500}, {Target: "uncounted"}}
		copyFor := func(seconds int, speed int64) map[string]float64 {
			for range seconds {
				time.Sleep(time.Second)
				walks[0].Done += speed
				h.Record(pipeline.Status{Lanes: 1, Walks: walks})
			}
			return h.SecondsLeft(walks)
		}
		if left := copyFor(1, 0); left != nil {
			t.Errorf("with no speed it is %v", left)
		}
		copyFor(60, 100)
		if left := copyFor(60, 10); !maps.Equal(left, map[string]float64{"a": 340, "b": 390}) {
			t.Errorf("at 10 documents a second it is %v", left)
		}
		if left := copyFor(60, 0); left != nil {
			t.Errorf("at a standstill it is %v", left)
		}
	})
}
