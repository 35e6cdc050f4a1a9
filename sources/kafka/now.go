package kafka

import (
	"context"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// Now implements pipeline.NowReader. The reader acts as if the partition began there, so a drop deletes no earlier document.
func (f *feed) Now(ctx context.Context) (checkpoint.Checkpoint, error) {
	at, err := f.identify(ctx)
	if err == nil {
		at.Next, err = f.client.End(ctx, f.partition)
		at.Floor, at.Time = at.Next, timeOf(time.Now())
	}
	return at.checkpoint(checkpoint.Position{}), classify(err)
}
