package write

import (
	"context"
	"encoding/binary"
	"encoding/hex"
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
	readSpill   = `select encode(data, 'hex') from pg_temp.tidemark_waiting where number = $1`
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
	numbers, spilled := wire.NewBigintArray(), wire.NewByteaArray()
	for i, change := range unsaved {
		change.save()
		if same := rejections[change.rejection.Error()]; same != nil {
			change.rejection = same
		}
		rejections[change.rejection.Error()] = change.rejection
		if change.saved.size == 0 || savedBytes+change.saved.size <= maxSavedBytes {
			savedBytes += change.saved.size
		} else {
			if q.spilled == 0 {
				o.session.RunWithNext(createSpill)
			}
			q.spilled++
			numbers.AddBigint(q.spilled)
			spilled.AddBytes(change.saved.data)
			change.saved.data, change.saved.spill = nil, q.spilled
		}
		if numbers.Len() > 0 && (spilled.Full() || i == len(unsaved)-1) {
			if err := o.session.Exec(ctx, wire.SQL(addToSpill, numbers.Param(), spilled.Param())); err != nil {
				return spillFault(err)
			}
			numbers, spilled = wire.NewBigintArray(), wire.NewByteaArray()
		}
	}
	return nil
}

// shrinkQueue empties a queue that has grown too long before its transaction has ended.
func (o *orderedWriter) shrinkQueue(ctx context.Context, limit int) error {
	bad, err := o.resolve(ctx, o.queue.all())
	switch {
	case err != nil:
		return err
	case len(bad) <= limit/2: // with more, the next call would try them all again
		return o.unparkStored(ctx)
	case o.call.Park || slices.ContainsFunc(bad, func(c *Change) bool { return !dependsOnOthers(c.rejection) }):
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
	// data has, for each table, the number of rows, their length and the rows. It is nil once it is in the
	// temporary table, under the number spill.
	data  []byte
	size  int
	spill int64
}

func spillFault(err error) error {
	const doing = "keep rows that wait for the rest of their transaction in a temporary table"
	if wire.Code(err) == wire.CodeNoPrivilege {
		return wire.Refused(wire.Wrap(doing, err), "Grant the user TEMPORARY on the database")
	}
	return wire.InternalFault(doing, err)
}

func (c *Change) save() {
	buf := NewBuffer(c.mirror)
	defer buf.Free()
	hasID, rejection := buf.Add(c.event)
	c.saved, c.replaced = &savedRows{}, buf.replaced
	if rejection != nil {
		c.saved.rejection = pipeline.Permanent(errors.New(parking.Reason(rejection)))
		c.rejection = c.saved.rejection
	}
	if hasID {
		c.saved.id = slices.Clone(buf.ID)
	}
	if hasID && !c.gone {
		data := make([]byte, 0, buf.size()+2*wire.LengthBytes*len(buf.Rows))
		for _, rows := range buf.Rows {
			data = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(data, uint32(rows.Count)), uint32(len(rows.Data)))
			data = append(data, rows.Data...)
		}
		c.saved.data, c.saved.size = data, len(data)
	}
	e := *c.event
	e.Document, e.Before, e.Survivor, e.Raw, e.Delta = nil, nil, nil, nil, nil
	e.Key, e.ID.Value = strings.Clone(e.Key), slices.Clone(e.ID.Value)
	c.event = &e
}

// encodeChange is Buffer.Add for a change, whose rows may have been saved.
func (o *orderedWriter) encodeChange(ctx context.Context, buf *Buffer, c *Change) (hasID bool, err error) {
	saved := c.saved
	if saved == nil {
		before := buf.replaced
		hasID, err = buf.Add(c.event)
		c.replaced = buf.replaced - before
		return hasID, err
	}
	if saved.id == nil {
		return false, saved.rejection
	}
	copy(buf.from, buf.Rows)
	buf.ID = append(buf.ID[:0], saved.id...)
	if c.gone {
		buf.gone.AddField(buf.ID)
		return true, nil
	}
	data := saved.data
	if saved.spill != 0 {
		rows, err := o.session.Query(ctx, readSpill, wire.Bigint(saved.spill))
		if err == nil {
			data, err = hex.AppendDecode(nil, rows[0][0])
		}
		if err != nil {
			return false, spillFault(err)
		}
	}
	for i, rows := range buf.Rows {
		count := int(binary.BigEndian.Uint32(data))
		var field []byte
		field, data = wire.CutField(data[wire.LengthBytes:])
		buf.Rows[i] = mapper.Rows{Data: append(rows.Data, field[wire.LengthBytes:]...), Count: rows.Count + count}
	}
	return true, nil
}
