package write

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
)

// fewWaiting is the number of waiting changes up to which trying each of them is cheaper than staging them.
const fewWaiting = 256

// settler writes the changes that wait in the ledger. It takes turns at two ways, until neither gets further. Deletes
// and new documents are staged, and each kind is written together. All other changes are read in pages, and written like a
// queue.
type settler struct {
	call *Call
	// final is the number up to which the stream's own changes can wait no longer.
	final  int64
	counts []ledger.WaitingCount
	// codecs has an entry for each mirror with waiting changes, by its target.
	codecs map[string]*waitingCodec
	// firstAtFault is that of the last staging, which is of new documents.
	firstAtFault int64
}

// Settle implements pipeline.Settler.Settle. It calls prepare before it writes anything. That must make the mirrors'
// deferrable keys immediate, and lift any limit on a statement's time, since rows that refer to each other cannot be divided.
func (c *Call) Settle(ctx context.Context, final int64, prepare func() error) (waiting pipeline.Waiting, err error) {
	s := &settler{call: c, final: final, codecs: map[string]*waitingCodec{}}
	if err := s.count(ctx); err != nil || len(s.counts) == 0 {
		return waiting, err
	}
	if err := s.takeLayouts(ctx); err != nil {
		return waiting, err
	}
	if err := prepare(); err != nil {
		return waiting, err
	}
	if err := s.writeAll(ctx); err != nil {
		return waiting, err
	}
	if s.anyFinal() {
		waiting.Bad, err = s.reject(ctx)
	}
	for _, n := range s.counts {
		switch {
		case !n.Own:
			continue
		case n.Kind.Writes():
			waiting.Writes = append(waiting.Writes, n.Target)
		default:
			waiting.Deletes = append(waiting.Deletes, n.Target)
		}
		waiting.Last = max(waiting.Last, n.Last)
	}
	return waiting, err
}

func (s *settler) count(ctx context.Context) (err error) {
	s.counts, err = s.call.Tx.CountWaiting(ctx)
	return err
}

func (s *settler) total() (n int64) {
	for _, count := range s.counts {
		n += count.Count
	}
	return n
}

func (s *settler) anyFinal() bool {
	return s.final > 0 && slices.ContainsFunc(s.counts, func(n ledger.WaitingCount) bool { return n.Own })
}

// takeLayouts takes the layouts of the mirrors that have waiting changes. It drops the changes of a target that the
// stream no longer has, which is copied again if it returns.
func (s *settler) takeLayouts(ctx context.Context) (err error) {
	for _, n := range s.counts {
		if m := s.call.Layouts.Set.ByTarget(n.Target); m != nil {
			s.codecs[n.Target] = newWaitingCodec(m)
			_, err = s.call.Layouts.Of(ctx, m)
		} else if n.Own {
			err = s.call.Tx.DropWaitingOf(ctx, n.Target)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeAll writes all that can be written. Deletes cascade only if nothing else helps, and only the final ones.
func (s *settler) writeAll(ctx context.Context) error {
	for len(s.counts) > 0 {
		written, err := s.writeRound(ctx)
		if err == nil && written == 0 && s.anyFinal() {
			written, err = s.writePages(ctx, ledger.WaitingFilter{OwnThrough: s.final})
		}
		if err == nil {
			err = s.count(ctx)
		}
		if err != nil || written == 0 {
			return err
		}
	}
	return nil
}

func (s *settler) writeRound(ctx context.Context) (written int, err error) {
	var filter ledger.WaitingFilter
	for _, kind := range [...]stagedKind{stagedDeletes{}, stagedInserts{}} {
		if s.total() <= fewWaiting && !s.anyFinal() {
			break
		}
		staged, err := s.writeStaged(ctx, kind)
		if err != nil {
			return 0, err
		}
		if staged.blocked != "" && !s.anyFinal() { // those changes are not worth a try of their own yet
			filter.Except = append(filter.Except, staged.blocked)
		}
		written, s.firstAtFault = written+staged.written, staged.firstAtFault
	}
	others, err := s.writePages(ctx, filter)
	return written + others, err
}

// eachPage calls visit with each page of the changes that the filter selects, until visit returns false.
func (s *settler) eachPage(ctx context.Context, filter ledger.WaitingFilter, visit func([]*Change) (bool, error)) error {
	for {
		entries, err := s.call.Tx.ListWaiting(ctx, filter)
		if err != nil || len(entries) == 0 {
			return err
		}
		filter.After = entries[len(entries)-1].Number
		var page []*Change
		for _, entry := range entries {
			// Another partition's process may have other targets, and may have added changes since they were counted.
			codec := s.codecs[entry.Target]
			if codec == nil {
				continue
			}
			c, err := codec.decode(ctx, s.call.Tx, entry)
			if err != nil {
				return err
			}
			page = append(page, c)
		}
		if more, err := visit(page); !more || err != nil {
			return err
		}
	}
}

func (s *settler) writePages(ctx context.Context, filter ledger.WaitingFilter) (written int, err error) {
	err = s.eachPage(ctx, filter, func(page []*Change) (bool, error) {
		left, err := s.writePage(ctx, page, filter.OwnThrough > 0)
		written += len(page) - len(left)
		return true, err
	})
	return written, err
}

// writePage writes those of the changes that Postgres accepts, removes them from the ledger, and returns the others.
// It leaves their documents' parked entries, which are newer.
func (s *settler) writePage(ctx context.Context, page []*Change, final bool) (left []*Change, err error) {
	q := &Queue{MayWait: !final, waiting: map[document]*Change{}}
	for _, c := range page {
		q.waiting[c.document()] = c
	}
	o := s.call.ordered(q)
	// Rows that only refer to each other can go together, whatever the key's action is.
	for _, gone := range [...]bool{false, true} {
		alike := filtered(page, func(c *Change) bool { return c.gone == gone && dependsOnOthers(c.rejection) })
		if len(alike) < 2 {
			continue
		}
		rejection, err := o.tryTogether(ctx, alike)
		if err != nil {
			return nil, err
		}
		if rejection == nil {
			o.markWritten(alike)
		}
	}
	left, err = o.drain(ctx)
	if err != nil {
		return nil, err
	}
	return left, s.remove(ctx, without(page, left))
}

func (s *settler) remove(ctx context.Context, changes []*Change) error {
	numbers := make([]int64, len(changes))
	for i, c := range changes {
		numbers[i] = int64(c.number)
	}
	return s.call.Tx.DropWaitingNumbers(ctx, numbers)
}
