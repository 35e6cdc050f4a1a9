package monitor

import (
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestAViewsStateIsServedWithoutItsFailure(t *testing.T) {
	m, own := New(), running(time.Now())
	read := own // only the sink knows the views
	read.Views = []pipeline.ViewStatus{{Name: "shares", Freshness: pipeline.ViewFailed, Failure: `invalid input syntax: "a private value"`}}
	fake(t, m, hooks.Probe[pipeline.Status]{Stream: "s", Read: stored(read)}).Holding(own)
	m.streams["s"].polls.Wait()
	for route, want := range map[string]string{
		"/metrics": `tidemark_view_state{state="failed",stream="s",view="shares"} 1`, "/status": `"failed"`, "/history": `"failed"`,
	} {
		if _, body := get(m, route); !strings.Contains(body, want) || strings.Contains(body, "private") {
			t.Errorf("%s serves:\n%s", route, body)
		}
	}
}
