package kafka

import (
	"context"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Check implements pipeline.Checker. It checks the consumer group, and each partition's feed checks the rest.
func (s *Source) Check(ctx context.Context, c *pipeline.Checkup) {
	if !c.Failed(classify(s.newGroup(c.Stream).Probe(ctx))) {
		c.OK("may join the consumer group " + s.groupID(c.Stream))
	}
}

// Check implements pipeline.Checker. It reads the next few records as a run would.
func (f *feed) Check(ctx context.Context, c *pipeline.Checkup) {
	c.Collections[f.request.Partition.Collection] = f.namespace
	mark, err := c.Mark, error(nil)
	if mark.Position.IsZero() {
		mark, err = f.Start(ctx)
	}
	if !c.Failed(err) {
		c.Failed(f.readSample(ctx, mark, c))
	}
}

func (f *feed) readSample(ctx context.Context, mark checkpoint.Checkpoint, c *pipeline.Checkup) error {
	const sampleEvents = 16
	at, err := stateOf(mark)
	if err == nil {
		err = f.checkTopic(ctx, at)
	}
	if err != nil {
		return err
	}
	s := f.newScanner(at, mark.Position, false)
	events, err := s.sample(ctx, sampleEvents)
	for i := range events {
		switch e := &events[i]; {
		case e.Defect == nil || mark.MayPass(e.Position):
		case e.Defect.Cause == recovery.BadEvent && settingRemedy(e.Defect.Err) == "": // the stream may be set to park it
			c.Warn(e.Defect.Err.Error(), "Check format and the topic's producer; a run halts there unless on_bad_event is park")
			return nil
		default:
			return e.Defect
		}
	}
	return err
}

// sample returns the next few events. It waits briefly for the delete that may explain an update without a document.
func (s *scanner) sample(ctx context.Context, limit int) (events []pipeline.Event, err error) {
	deadline := time.Now().Add(deleteGrace + 2*idleWait)
	for wait := time.Duration(0); ; wait = idleWait {
		if err := s.fetch(ctx, wait); err != nil {
			return nil, err
		}
		more, _, err := s.take(ctx, noEnd, limit-len(events))
		events = append(events, more...)
		if err != nil || !s.awaitingDelete || time.Now().After(deadline) {
			return events, err
		}
	}
}
