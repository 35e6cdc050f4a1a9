package sim

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"slices"
	"sort"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/timeslice"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// sliceEvents is so small that most transactions lie at a slice's edge.
const sliceEvents = 8

// ReadAhead makes the readers get their entries through package timeslice, with so many cursors, or 0 to let it choose.
func (w *World) ReadAhead(cursors int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.readsAhead, w.cursors = true, cursors
}

// JoinedSlices returns how many cursors that read ahead have taken over.
func (w *World) JoinedSlices() int64 { return w.joinedSlices.Load() }

// cursor is the index of the next entry that it reads.
type cursor struct{ next int }

// reply implements timeslice.Reply.
type reply []*entry

func (r reply) Count() int       { return len(r) }
func (r reply) Bytes() int       { return len(r) }
func (r reply) From(i int) reply { return r[i:] }
func (r reply) Closed() bool     { return false }
func (r reply) Event(i int) (checkpoint.Time, []byte) {
	return r[i].time, binary.BigEndian.AppendUint32(nil, uint32(r[i].index))
}

// read returns the cursor's next entries. The World must be locked.
func (c *cursor) read(log *oplog, size int) (reply, error) {
	entries := log.entries[c.next:min(c.next+size, len(log.entries))]
	if len(entries) > 0 && entries[0].time <= log.lost {
		return nil, &recovery.Fault{Cause: recovery.HistoryLost, Err: errors.New("the oplog has wrapped")}
	}
	c.next += len(entries)
	return entries, nil
}

// startReadingAhead is called with the World locked, when the first cursor has been opened.
func (r *reader) startReadingAhead(ctx context.Context) {
	p, log := r.p, &r.p.w.log
	r.received = slices.Clone(log.entries[:r.next])
	r.cursors = timeslice.New(ctx, timeslice.Config[*cursor, reply]{
		Cursors: p.w.cursors, SliceEvents: sliceEvents, MaxBytes: 16 * sliceEvents, Joined: &p.w.joinedSlices, Log: slog.New(slog.DiscardHandler),
		Open: func(ctx context.Context, at checkpoint.Time) (*cursor, error) {
			c := new(cursor)
			return c, p.call(ctx, Call{Op: Ahead}, func(Behavior) error {
				c.next = sort.Search(len(log.entries), func(i int) bool { return log.entries[i].time >= at })
				return nil
			})
		},
		Read:  r.readCursor,
		Close: func(context.Context, *cursor) {},
		Head: func(ctx context.Context) (head checkpoint.Time, err error) {
			err = p.call(ctx, Call{Op: Ahead}, func(Behavior) error {
				head = log.head
				return nil
			})
			return head, err
		},
	}, &cursor{r.next})
}

func (r *reader) readCursor(ctx context.Context, c *cursor, size int) (entries reply, err error) {
	err = r.p.call(ctx, Call{Op: Ahead}, func(Behavior) (err error) {
		entries, err = c.read(&r.p.w.log, size)
		return err
	})
	return entries, err
}

// receive adds replies to what the reader has received, up to the end of a transaction or of the log.
func (r *reader) receive(ctx context.Context) error {
	for {
		entries, readAhead, err := r.cursors.Take(ctx)
		if !readAhead && err == nil {
			entries, err = r.readCursor(ctx, r.cursors.Cursor(), r.cursors.Limit(sliceEvents/2))
		}
		if err != nil || len(entries) == 0 {
			return err
		}
		r.cursors.Delivered(ctx, entries)
		r.received = append(r.received, entries...)
		if r.p.w.endsTransaction(entries[len(entries)-1]) {
			return nil
		}
	}
}

func (w *World) endsTransaction(e *entry) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return e.index+1 == len(w.log.entries) || w.log.entries[e.index+1].time > e.time
}
