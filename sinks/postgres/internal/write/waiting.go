package write

import (
	"context"
	"errors"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// While the tables are not all at one position of the stream, a change that other rows are in the way of proves nothing
// about its document. It then outlives its attempt: its rows are stored in the ledger, masked and encoded, until Settle
// can write them or a later change to the document replaces them. For the same reason no delete cascades meanwhile.

// errWaited is the rejection of a change that has been read from the ledger, until it is tried again.
var errWaited = errors.New("it waits for other rows")

// MayWait reports whether a change to the mirror that has been rejected in this way is stored, and is not yet a bad event.
func (c *Call) MayWait(m *table.Mirror, rejection error) bool {
	l := c.Layouts.Taken(m)
	return c.Queue.MayWait && l != nil && l.Linked && dependsOnOthers(rejection)
}

// storeWaiting stores those of the rejected changes that may wait. It returns them, and the bad ones.
func (o *orderedWriter) storeWaiting(ctx context.Context, rejected []*Change) (waiting, bad []*Change, err error) {
	bad = slices.DeleteFunc(slices.Clone(rejected), isMarked)
	if !o.queue.MayWait {
		return nil, bad, nil
	}
	waiting = filtered(rejected, func(c *Change) bool { return o.call.MayWait(c.mirror, c.rejection) })
	return waiting, without(bad, waiting), o.addWaiting(ctx, waiting)
}

// addWaiting stores the changes, and removes the parked entries of their documents, which are older. So if a document has
// both a waiting change and a parked entry, the entry is the newer one.
func (o *orderedWriter) addWaiting(ctx context.Context, changes []*Change) (err error) {
	for _, m := range o.call.Layouts.Set.Mirrors {
		own := filtered(changes, func(c *Change) bool { return c.mirror == m })
		ofDocuments := filtered(own, func(c *Change) bool { return !c.extra })
		if err := o.call.Tx.ParkRejected(ctx, m.Target, eventsOf(ofDocuments), nil); err != nil {
			return err
		}
		for len(own) > 0 {
			own, err = o.addWaitingBuffer(ctx, m, own)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// addWaitingBuffer stores as many of a mirror's changes as fill a buffer, and returns the others.
func (o *orderedWriter) addWaitingBuffer(ctx context.Context, m *table.Mirror, changes []*Change) ([]*Change, error) {
	buf, codec := o.call.NewBuffer(m), newWaitingCodec(m)
	defer buf.Free()
	var entries []ledger.Waiting
	for ; len(changes) > 0 && !buf.Full(); changes = changes[1:] {
		c := changes[0]
		hasID, err := o.encodeChange(ctx, buf, c)
		if err != nil {
			return nil, err
		}
		if hasID {
			m.CountSubstitutions(o.call.Tx.Log(), c.substituted)
			entries = append(entries, codec.encode(c, buf))
		}
	}
	return changes, o.call.Tx.AddWaiting(ctx, entries)
}

// writeChunk tries to write a walk's chunk as a whole, and reports whether it has dealt with it. If only foreign keys
// reject the chunk, all of it waits, because Settle finds the rows at fault much faster than a search here would.
func (o *orderedWriter) writeChunk(ctx context.Context, changes []*Change) (done bool, err error) {
	if !o.queue.MayWait || len(changes) <= manyChanges || o.queue.Len() > 0 || o.session.MaxRows > 0 {
		return false, nil
	}
	first := changes[0]
	if first.event.Walk == nil || first.event.LogPosition != "" || !o.writerOf(first.mirror).Layout.Linked || sizeOf(changes) > maxTogetherBytes {
		return false, nil
	}
	rejection, err := o.session.Try(isBatchRejection, func() error { return o.sendInBatches(ctx, changes) })
	if isForeignKeyRejection(rejection) {
		// Postgres checks foreign keys when a statement ends, so this one shows whether the rows pass all other checks.
		rejection, err = o.tryTogether(ctx, changes)
	}
	switch {
	case err != nil:
		return false, err
	case rejection == nil:
		o.markWritten(changes)
		return true, o.unparkStored(ctx)
	case !isForeignKeyRejection(rejection):
		return false, nil
	}
	o.postponed = changes
	return true, o.addWaiting(ctx, changes)
}

func isForeignKeyRejection(err error) bool {
	return dependsOnOthers(err) && !wire.IsUniqueViolation(err)
}

// DeleteOrWait deletes the extra rows with these ids, which a repair has found. A row that others refer to waits instead,
// since those may be about to change. It returns the ids that it has left to the caller to delete.
func (w *Writer) DeleteOrWait(ctx context.Context, walk pipeline.Walk, ids []string) (left []string, waiting map[string]bool, err error) {
	if !w.call.Queue.MayWait || !w.Layout.Linked || w.mirror.KeepsPast() {
		return ids, nil, nil
	}
	var changes []*Change
	for _, id := range ids {
		field, ok := w.mirror.ParseID(id)
		if !ok {
			left = append(left, id)
			continue
		}
		event := &pipeline.Event{Op: pipeline.OpDelete, Key: ledger.RowKey(id), Walk: &walk}
		changes = append(changes, &Change{mirror: w.mirror, event: event, gone: true, extra: true, saved: &savedRows{id: field}})
	}
	postponed, bad, err := w.writeAlone(ctx, changes)
	if err == nil && len(bad) > 0 {
		err = RemovalRefused(w.mirror.Name(), bad[0].rejection)
	}
	waiting = map[string]bool{}
	for _, c := range postponed {
		waiting[w.mirror.IDText(c.saved.id)] = true
	}
	return left, waiting, err
}

// BlankWaiting comes before a repair drops the mirror's waiting changes. It empties the masked columns of the rows that those
// changes were to mask, because the repair may park or mark such a row, and so leave its values.
func (c *Call) BlankWaiting(ctx context.Context, m *table.Mirror, walk pipeline.Walk) error {
	if len(m.Mapping.MaskedPaths()) == 0 || (m.MayMask(walk) && !m.KeepsPast()) { // such a walk empties parked rows itself
		return nil
	}
	for filter := (ledger.WaitingFilter{OnlyMasking: true}); ; {
		entries, err := c.Tx.ListWaiting(ctx, filter)
		if err != nil || len(entries) == 0 {
			return err
		}
		filter.After = entries[len(entries)-1].Number
		var ids []string
		for _, entry := range entries {
			if entry.Target != m.Target {
				continue
			}
			if id, ok := m.RowID(entry.Event); ok && table.Covers(walk.Origins, id) {
				ids = append(ids, id)
			}
		}
		if err := m.Blank(ctx, c.Layouts, ids); err != nil {
			return err
		}
	}
}

// RemovalRefused returns the fault for extra rows that a repair cannot delete. No event is to blame for that.
func RemovalRefused(name table.Name, rejection error) error {
	return wire.Refused(wire.Wrap("delete rows of "+name.String()+" that the source does not have", rejection),
		"Remove what refers to them, and the repair goes on by itself")
}
