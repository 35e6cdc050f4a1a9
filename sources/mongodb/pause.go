package mongodb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// minHeadroom is how far a full oplog should reach back beyond the mark of a paused stream.
const minHeadroom = time.Hour

var _ pipeline.PauseWarner = (*feed)(nil)

// PauseWarning implements pipeline.PauseWarner. An oplog that is less than half full gets no warning, since its window still grows.
func (f *feed) PauseWarning(ctx context.Context, mark checkpoint.Checkpoint) (string, error) {
	oldest, err := f.Oldest(ctx)
	if err != nil {
		return "", err
	}
	if oldest == 0 {
		return "", errors.New("the oplog cannot be read")
	}
	if oldest > mark.Time {
		return "The oplog no longer reaches back to the position of this paused stream, so changes are lost. " +
			"Once it is resumed, it halts and says how to rebuild, unless its policy is to do that by itself.", nil
	}
	// When the headroom equals the lag, half of the oplog's window has passed.
	headroom, lag := mark.Time.Wall().Sub(oldest.Wall()), time.Since(mark.Time.Wall())
	if headroom >= max(minHeadroom, lag) || f.oplogHasRoom(ctx) {
		return "", nil
	}
	return fmt.Sprintf("The oplog reaches back only %s beyond the position of this paused stream. If that window runs out, "+
		"the stream must be rebuilt. Resume it before then, or enlarge the oplog.", headroom.Round(time.Second)), nil
}
