package monitor

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// sharedLog is a log whose partitions all fall to other processes, after a while.
type sharedLog struct{ pipeline.Source }

func (sharedLog) Partitions(context.Context, pipeline.Request) ([]pipeline.Partition, error) {
	return nil, nil
}

func (sharedLog) Share(ctx context.Context, _ pipeline.Request, hold func(context.Context, []pipeline.Partition)) error {
	time.Sleep(5 * time.Second)
	hold(ctx, nil)
	return nil
}

func TestProcessWithNoPartitionsIsReadyOnceItHasJoined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New()
		sim.New(t).Process("a").RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) error {
			return pipeline.Run(ctx, sim.Stream, sharedLog{source}, sink, sim.Quiet, m.Option())
		})
		await(t, m, roleAcquiring, pipeline.StateRecovering, "starting")
		time.Sleep(10 * time.Second)
		if code, body := get(m, "/readyz"); code != http.StatusOK || len(read(t, m, "/status")) > 0 {
			t.Errorf("/readyz is %d %s, with %+v", code, body, read(t, m, "/status"))
		}
	})
}
