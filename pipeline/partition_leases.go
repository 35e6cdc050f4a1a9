package pipeline

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// leaseOrder makes the streams of a rebuild take their leases in an order that every rebuild follows. A stream keeps
// its lease until the other streams of its targets have theirs, so two rebuilds that each held some of those leases
// would wait for each other for ever.
//
// Whoever holds the first partition of a collection may take its other partitions, all at once. Where a target has
// several collections, their first partitions are taken one after the other.
type leaseOrder map[*stream]*leaseTurn

type leaseTurn struct {
	after []*leaseTurn
	taken chan struct{} // closed once the stream has had its lease, or has ended
	take  func()
}

// newLeaseOrder takes the streams in the order of their partitions, and the targets that are rebuilt.
func newLeaseOrder(streams []*stream, targets plan.Targets) leaseOrder {
	order, firsts := leaseOrder{}, map[string]*leaseTurn{}
	var lastShared *leaseTurn
	for _, s := range streams {
		turn, collection := &leaseTurn{taken: make(chan struct{})}, s.partition.Collection
		turn.take = sync.OnceFunc(func() { close(turn.taken) })
		order[s] = turn
		if first := firsts[collection]; first != nil {
			turn.after = []*leaseTurn{first}
			continue
		}
		firsts[collection] = turn
		if s != streams[0] { // A rebuild that is refused there disturbs no other partition.
			turn.after = []*leaseTurn{order[streams[0]]}
		}
		if sharesTarget(collection, streams, targets) {
			if lastShared != nil {
				turn.after = append(turn.after, lastShared)
			}
			lastShared = turn
		}
	}
	return order
}

// sharesTarget reports whether another collection also fills one of the collection's targets that a rebuild clears.
func sharesTarget(collection string, streams []*stream, targets plan.Targets) bool {
	return slices.ContainsFunc(targets.Selecting(collection), func(t *plan.Target) bool {
		return !t.Publishes() && slices.ContainsFunc(streams, func(s *stream) bool {
			return s.partition.Collection != collection && t.Selects(s.partition.Collection)
		})
	})
}

// await returns when the stream may ask for its lease, or ctx has ended.
func (o leaseOrder) await(ctx context.Context, s *stream) {
	for _, earlier := range o[s].after {
		select {
		case <-earlier.taken:
		case <-ctx.Done():
		}
	}
}

// admitNext is called when a stream has its lease, or has ended.
func (o leaseOrder) admitNext(s *stream) { o[s].take() }

// checkNotReplaced is for a stream that finds its lease held by another process. If that lease was once its own, and
// has expired and gone to a later rebuild, this rebuild must end, because the later one waits for its other leases.
func (o leaseOrder) checkNotReplaced(s *stream, p *plan.Plan) error {
	select {
	case <-o[s].taken:
	default:
		return nil
	}
	pausedByAnother := func(w plan.Walk) bool { return w.Paused && slices.Index(w.Requests, s.request.ID) < len(w.Requests)-1 }
	if !slices.ContainsFunc(p.Walks, pausedByAnother) {
		return nil
	}
	return finalError(&recovery.Fault{
		Cause: recovery.RebuildInterrupted, Err: errors.New("this rebuild lost a lease before it had finished, and another rebuild has taken it"),
		Remedy: "Let the other one finish, and then run " + s.rebuildCommand(nil) + " again",
	})
}
