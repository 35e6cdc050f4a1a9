package postgres

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// maxSavedBytes of waiting rows stay in memory between the pieces of a transaction. The rest go into a
	// temporary table.
	maxSavedBytes = 8 << 20

	createSpill = `create temporary table tidemark_waiting (number bigint primary key, data bytea not null) on commit drop`
	addToSpill  = `insert into pg_temp.tidemark_waiting select unnest($1), unnest($2)`
	readSpill   = `select encode(data, 'hex') from pg_temp.tidemark_waiting where number = $1`
)

// maxWaiting bounds the changes that wait, each of which keeps about 700 bytes besides its rows. A test lowers it.
var maxWaiting = 100_000

var _ pipeline.PartialProjector = (*attempt)(nil)

// ProjectPartial implements pipeline.PartialProjector. A row that depends on a later piece is written by the call
// that brings that piece, or by the closing Project.
func (a *attempt) ProjectPartial(ctx context.Context, events []pipeline.Event) error {
	if len(events) == 0 {
		return nil
	}
	return a.do(ctx, func(w *work) error {
		w.partial = true
		a.queue.inPieces, a.queue.transaction = true, events[len(events)-1].ClusterTime
		if err := w.project(ctx, events); err != nil {
			return err
		}
		o := w.inOrder(&a.queue)
		if len(a.queue.waiting) > maxWaiting {
			if err := o.shed(ctx); err != nil {
				return err
			}
		}
		return o.saveWaiting(ctx)
	})
}

// shed empties a queue that has grown too long before its transaction has ended.
func (o *orderedWriter) shed(ctx context.Context) error {
	bad, err := o.resolve(ctx, o.queue.all())
	switch {
	case err != nil:
		return err
	case len(bad) <= maxWaiting/2: // with more, the next piece would have them all tried again
		return o.unparkStored(ctx)
	case o.park || slices.ContainsFunc(bad, func(c *change) bool { return !dependsOnOthers(c.refusal) }):
		return o.giveUp(ctx, bad)
	}
	fault := firstFault(bad)
	fault.Remedy = fmt.Sprintf("%d changes of one transaction are waiting for later ones, which is too many to hold. "+
		"Make the constraint deferrable and initially deferred, with no action on delete, and run again", len(bad))
	return fault
}

// savedRows are a change's rows, masked and encoded, without the source's reply that held its document.
type savedRows struct {
	// unfit is set if the document can have no rows. id is nil if it can have none and wants none.
	unfit error
	id    []byte
	// data has, for each table, the number of rows, their length and the rows. It is nil once it is in the
	// temporary table, under the number spill.
	data  []byte
	size  int
	spill int64
}

// saveWaiting detaches the changes that wait from the piece that has brought them.
func (o *orderedWriter) saveWaiting(ctx context.Context) error {
	q := o.queue
	q.recent, q.savedBytes = q.takeRecent(), 0
	var unsaved []*change
	for _, latest := range q.waiting {
		for c := latest; c != nil; c = c.earlier {
			if c.saved == nil {
				unsaved = append(unsaved, c)
			} else {
				q.savedBytes += len(c.saved.data)
			}
		}
	}
	refusals := map[string]error{} // most have the same, and each holds its row's values
	numbers, spilled := newBigints(), newByteas()
	for i, c := range unsaved {
		c.save()
		if same := refusals[c.refusal.Error()]; same != nil {
			c.refusal = same
		}
		refusals[c.refusal.Error()] = c.refusal
		if c.saved.size == 0 || q.savedBytes+c.saved.size <= maxSavedBytes {
			q.savedBytes += c.saved.size
		} else {
			if q.spilled == 0 {
				o.due = append(o.due, createSpill)
			}
			q.spilled++
			numbers.addBigint(q.spilled)
			spilled.addBytes(c.saved.data)
			c.saved.data, c.saved.spill = nil, q.spilled
		}
		if numbers.length > 0 && (len(spilled.data) >= pieceBytes || i == len(unsaved)-1) {
			if err := o.exec(ctx, sql(addToSpill, numbers.param(), spilled.param())); err != nil {
				return spillFault(err)
			}
			numbers, spilled = newBigints(), newByteas()
		}
	}
	return nil
}

func spillFault(err error) error {
	const doing = "keep rows that wait for the rest of their transaction in a temporary table"
	if code, _ := sqlState(err); code == codeNoPrivilege {
		return &recovery.Fault{Cause: recovery.SinkRefused, Err: fmt.Errorf("%s: %w", doing, err), Remedy: "Grant the user TEMPORARY on the database"}
	}
	return ownFault(doing, err)
}

func (c *change) save() {
	p := c.mirror().newPiece()
	defer p.free()
	hasID, refusal := p.add(c.event)
	c.saved, c.replaced = &savedRows{}, p.replaced
	if refusal != nil {
		c.saved.unfit = pipeline.Permanent(errors.New(reason(refusal)))
		c.refusal = c.saved.unfit
	}
	if hasID {
		c.saved.id = slices.Clone(p.id)
	}
	if hasID && !c.gone {
		data := make([]byte, 0, p.size()+2*lengthBytes*len(p.rows))
		for _, rows := range p.rows {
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

// encodeChange is piece.add for a change, whose rows may have been saved.
func (o *orderedWriter) encodeChange(ctx context.Context, p *piece, c *change) (hasID bool, err error) {
	saved := c.saved
	if saved == nil {
		before := p.replaced
		hasID, err = p.add(c.event)
		c.replaced = p.replaced - before
		return hasID, err
	}
	if saved.id == nil {
		return false, saved.unfit
	}
	copy(p.from, p.rows)
	p.id = append(p.id[:0], saved.id...)
	if c.gone {
		p.gone.addField(p.id)
		return true, nil
	}
	data := saved.data
	if saved.spill != 0 {
		rows, err := o.query(ctx, readSpill, bigint(saved.spill))
		if err == nil {
			data, err = hex.AppendDecode(nil, rows[0][0])
		}
		if err != nil {
			return false, spillFault(err)
		}
	}
	for i, rows := range p.rows {
		count := int(binary.BigEndian.Uint32(data))
		var field []byte
		field, data = cutField(data[lengthBytes:])
		p.rows[i] = mapper.Rows{Data: append(rows.Data, field[lengthBytes:]...), Count: rows.Count + count}
	}
	return true, nil
}
