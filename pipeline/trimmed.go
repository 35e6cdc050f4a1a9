package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// checkReplayable refuses a rebuild whose replay would halt at once because retention has trimmed a partition.
// Nothing has been stored by then, so the readers go on.
func (c *crew) checkReplayable(ctx context.Context, chosen targets) error {
	for _, p := range c.partitions {
		if !p.Trimmed || len(chosen.replaying(p)) == 0 {
			continue
		}
		own := c.family.streamOf(p)
		s, err := newStream(own.Name, own.Source, c.family.sink, c.family.options)
		if err != nil {
			return err
		}
		record, err := s.read(ctx)
		if err != nil {
			return err
		}
		if len(record.Ledger) == 0 {
			continue
		}
		// Any other error is left to the partition's stream, which knows what to do about it.
		_, err = s.documents.Chunk(ctx, record.Ledger.Mark(), p.Collection, nil, 1)
		if fault, ok := errors.AsType[*recovery.Fault](err); ok && fault.Cause == recovery.HistoryLost {
			return fmt.Errorf("%w, so the documents that last changed there cannot be rebuilt. "+
				"To rebuild the others, and remove no row, set start: earliest", fault.Err)
		}
	}
	return nil
}

// checkStillWhole is called once the log has been read for a sweep. If retention has trimmed it since the
// rebuild began, the sweep would remove the rows of documents that exist.
func (c *crew) checkStillWhole(ctx context.Context, t *target) error {
	now, err := c.family.list(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(now, func(p Partition) bool { return p.Trimmed && t.selects(p.Collection) }) {
		return &recovery.Fault{
			Cause: recovery.RebuildInterrupted, Err: fmt.Errorf("retention has trimmed the log during the rebuild of %s, so no row was removed", t.name),
		}
	}
	return nil
}
