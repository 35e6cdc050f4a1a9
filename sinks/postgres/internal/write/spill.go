package write

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A large transaction of the source comes in several calls. A change that waits for a later call must not keep the source's
// reply alive, so its rows are encoded and saved: in memory up to a limit, and beyond that in a temporary table.

const (
	maxSavedBytes = 8 << 20

	createSpill = `create temporary table tidemark_waiting (number bigint primary key, data bytea not null) on commit drop`
	addToSpill  = `insert into pg_temp.tidemark_waiting select unnest($1), unnest($2)`
	readSpill   = `select data from pg_temp.tidemark_waiting where number = $1`
)

// SaveWaiting saves the waiting changes at the end of a partial call. If more than limit are waiting, it first resolves them.
func (c *Call) SaveWaiting(ctx context.Context, limit int) error {
	o := c.ordered(c.Queue)
	if c.Queue.Len() > limit {
		if err := o.shrinkQueue(ctx, limit); err != nil {
			return err
		}
	}
	q, savedBytes := c.Queue, 0
	q.recent = q.takeRecent()
	var unsaved []*Change
	for _, latest := range q.waiting {
		for change := latest; change != nil; change = change.earlier {
			if change.saved == nil {
				unsaved = append(unsaved, change)
			} else {
				savedBytes += len(change.saved.data)
			}
		}
	}
	rejections := map[string]error{} // most changes can share one error, and each error holds its row's values
	spill := &spillWriter{session: o.session, queue: q, numbers: wire.NewBigintArray(), parts: wire.NewByteaArray()}
	for _, change := range unsaved {
		if err := change.save(ctx, c, spill, maxSavedBytes-savedBytes); err != nil {
			return err
		}
		savedBytes += len(change.saved.data)
		if same := rejections[change.rejection.Error()]; same != nil {
			change.rejection = same
		}
		rejections[change.rejection.Error()] = change.rejection
	}
	return spill.flush(ctx)
}

// spillWriter adds parts to the temporary table, many in a statement. It numbers them consecutively.
type spillWriter struct {
	session        *wire.Session
	queue          *Queue
	numbers, parts *wire.Array
}

func (w *spillWriter) add(ctx context.Context, part []byte) error {
	if w.queue.spilled == 0 {
		w.session.RunWithNext(createSpill)
	}
	w.queue.spilled++
	w.numbers.AddBigint(w.queue.spilled)
	w.parts.AddBytes(part)
	if w.parts.Full() {
		return w.flush(ctx)
	}
	return nil
}

func (w *spillWriter) flush(ctx context.Context) error {
	if w.numbers.Len() == 0 {
		return nil
	}
	add := wire.SQL(addToSpill, w.numbers.Param(), w.parts.Param())
	w.numbers, w.parts = wire.NewBigintArray(), wire.NewByteaArray()
	return spillFault(w.session.Exec(ctx, add))
}

// shrinkQueue empties a queue that has grown too long before its transaction has ended.
func (o *orderedWriter) shrinkQueue(ctx context.Context, limit int) error {
	bad, err := o.resolve(ctx, o.queue.all())
	switch {
	case err != nil:
		return err
	case len(bad) <= limit/2: // with more, the next call would try them all again
		return o.unparkStored(ctx)
	case o.call.Park || o.queue.MayWait || slices.ContainsFunc(bad, func(c *Change) bool { return !dependsOnOthers(c.rejection) }):
		if err := o.checkRefusals(ctx, bad); err != nil {
			return err
		}
		return o.parkOrFail(ctx, bad)
	}
	fault := firstFault(bad)
	fault.Remedy = fmt.Sprintf("%d changes of one transaction are waiting for later ones, which is too many to hold. "+
		"Make the constraint deferrable and initially deferred, with no action on delete, and run again", len(bad))
	return fault
}

// savedRows holds a change's rows, masked and encoded.
type savedRows struct {
	// rejection is set if the document cannot be encoded. id is nil if its _id does not fit the id column.
	rejection error
	id        []byte
	// counts and sizes describe each table's rows, and size is the sum of sizes.
	counts, sizes []int
	size          int
	// data has the rows of all the tables. It is nil if they are in the temporary table, in the parts from the number spill on.
	data  []byte
	spill int64
	// waiting is set instead of spill if they are in the ledger, and is the change's number there.
	waiting int64
}

func spillFault(err error) error {
	const doing = "keep rows that wait for the rest of their transaction in a temporary table"
	if wire.Code(err) == wire.CodeNoPrivilege {
		return wire.Refused(wire.Wrap(doing, err), "Grant the user TEMPORARY on the database")
	}
	return wire.InternalFault(doing, err)
}

// save encodes the change's rows. It keeps them in memory if they fit in room.
func (c *Change) save(ctx context.Context, call *Call, spill *spillWriter, room int) error {
	buf := call.NewBuffer(c.mirror)
	defer buf.Free()
	hasID, rejection := buf.Add(c.event)
	c.saved, c.substituted = &savedRows{}, buf.substituted
	if rejection != nil {
		c.saved.rejection = pipeline.Permanent(errors.New(parking.Reason(rejection)))
		c.rejection = c.saved.rejection
	}
	if hasID {
		c.saved.id = slices.Clone(buf.ID)
	}
	e := *c.event
	e.Document, e.Before, e.Survivor, e.Raw, e.Delta = nil, nil, nil, nil, nil
	e.Key, e.ID.Value = strings.Clone(e.Key), slices.Clone(e.ID.Value)
	c.event = &e
	if !hasID || c.gone {
		return nil
	}
	saved, tables := c.saved, make([][]byte, len(buf.Rows))
	for i, rows := range buf.Rows {
		saved.counts, saved.sizes, tables[i] = append(saved.counts, rows.Count), append(saved.sizes, len(rows.Data)), rows.Data
	}
	saved.size = buf.size()
	if saved.size <= room {
		saved.data = slices.Concat(tables...)
		return nil
	}
	saved.spill = spill.queue.spilled + 1
	if saved.size <= wire.MaxParamBytes { // one part is read back in one round trip
		return spill.add(ctx, slices.Concat(tables...))
	}
	for _, data := range tables {
		for part := range slices.Chunk(data, wire.MaxParamBytes) {
			if err := spill.add(ctx, part); err != nil {
				return err
			}
		}
	}
	return nil
}

// encodeChange is Buffer.Add for a change, whose rows may have been saved.
func (o *orderedWriter) encodeChange(ctx context.Context, buf *Buffer, c *Change) (hasID bool, err error) {
	hasID, err = o.encodeUnmarked(ctx, buf, c)
	if hasID && c.marked {
		buf.markLastAdded(c.markedAt)
	}
	return hasID, err
}

func (o *orderedWriter) encodeUnmarked(ctx context.Context, buf *Buffer, c *Change) (hasID bool, err error) {
	saved := c.saved
	if saved == nil {
		hasID, err = buf.Add(c.event)
		c.substituted = buf.lastSubstituted
		return hasID, err
	}
	if saved.id == nil {
		return false, saved.rejection
	}
	copy(buf.from, buf.Rows)
	buf.ID = append(buf.ID[:0], saved.id...)
	if c.gone {
		buf.remove(c.event)
		return true, nil
	}
	if saved.size > wire.MaxParamBytes {
		mapper.Grow(buf.Rows, saved.sizes, buf.reserve)
	}
	data, next := saved.data, int64(0)
	for i := range buf.Rows {
		rows := &buf.Rows[i]
		rows.Count += saved.counts[i]
		for missing := saved.sizes[i]; missing > 0; {
			if len(data) == 0 {
				data, err = o.readPart(ctx, saved, next)
				if err != nil {
					return false, err
				}
				next++
			}
			n := min(missing, len(data))
			rows.Data, data, missing = append(rows.Data, data[:n]...), data[n:], missing-n
		}
	}
	return true, nil
}

// readPart returns one part of saved rows that are not in memory. The parts are counted from 0.
func (o *orderedWriter) readPart(ctx context.Context, saved *savedRows, part int64) ([]byte, error) {
	if saved.waiting != 0 {
		return o.call.Tx.ReadWaiting(ctx, saved.waiting, part)
	}
	var rows wire.Result
	if err := o.session.Exec(ctx, wire.SQL(readSpill, wire.Bigint(saved.spill+part)).InBinary().Into(&rows)); err != nil {
		return nil, spillFault(err)
	}
	return rows[0][0], nil
}
