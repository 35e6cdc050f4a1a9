package pipeline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// This file has the copy of a target with Need.FirstCopy, such as an outbox. An ordinary copy runs beside the stream,
// which would not do for events: a new one could overtake an old one of its key, and one that is left to the copy
// could be deleted before the copy reads it. So the stream waits at one checkpoint until this copy has ended.

// throttledPause is how long a first copy waits when its rate allows no chunk.
const throttledPause = 20 * time.Millisecond

// FirstCopier is a Copier that can copy a collection while the stream waits at one checkpoint, however long that takes.
type FirstCopier interface {
	// FirstChunk is Copier.Chunk, or LogCopier.LogChunk if log is not nil. But it reads the documents as they are now,
	// and omits those that were inserted after the checkpoint.
	FirstChunk(ctx context.Context, at checkpoint.Checkpoint, collection string, log *EventLog, cursor []byte, limit int) (Chunk, error)
}

// firstCopierFor returns the source's FirstCopier if the stream waits for the walk, and otherwise nil. A replay needs
// no waiting, because it delivers every change in order.
func (s *stream) firstCopierFor(walk *plan.Walk) FirstCopier {
	if t := s.targets.Find(walk.Target); t == nil || !t.FirstCopy || walk.Mode != plan.Copy {
		return nil
	}
	copier, _ := s.feed.(FirstCopier)
	return copier
}

// firstCopy returns a walk that the stream waits for, or nil.
func (s *stream) firstCopy(p *plan.Plan) *plan.Walk {
	for i := range p.Walks {
		if s.firstCopierFor(&p.Walks[i]) != nil {
			return &p.Walks[i]
		}
	}
	return nil
}

// advanceFirstCopy takes the next step of a first copy, and reports whether there was one to take. There is none
// until the lanes are level and the stream is at a closed time. The changes before that are left to the copy.
func (w *walker) advanceFirstCopy(ctx context.Context) (stepped bool, err error) {
	current := w.stream.firstCopy(w.queue.plan)
	if current == nil || !w.active {
		return false, nil
	}
	revision := w.queue.revision.Number
	_, err = w.nextStep(ctx, current, false)
	switch {
	case errors.Is(err, ErrNoSnapshot):
		return false, nil
	case err != nil:
		w.health.KeepFaultUntil(checkpoint.Position{}, revision+1)
		return false, err
	case w.queue.revision.Number == revision:
		return true, sleep.For(ctx, throttledPause)
	}
	return true, nil
}

// notRebuiltNotices tells an operator which of the targets a rebuild has left as they were. Targets that take no copy
// at all are mentioned only if the operator has named targets.
func notRebuiltNotices(chosen plan.Targets, named bool) (notices []string) {
	for _, t := range chosen {
		if t.FirstCopy || (t.NoCopy && named) {
			notices = append(notices, fmt.Sprintf("%s was left as it is, because it takes each change once and a rebuild would repeat some.", t.Name))
		}
	}
	return notices
}
