package pipeline

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

const pollRequestsEvery = 500 * time.Millisecond

var errYielded = errors.New("a rebuild has asked for the lease")

// inbox has the operators' requests that a holder could take: its own, and the last one in the sink's mailbox.
type inbox struct {
	stream *stream
	posted atomic.Pointer[plan.Request]
}

// pollRequests reads the mailbox until ctx ends. It calls yield for a rebuild that only its sender can carry out,
// because that has other mappings or needs the lease.
func (in *inbox) pollRequests(ctx context.Context, yield context.CancelCauseFunc) {
	s := in.stream
	if _, ok := s.sink.(Mailbox); !ok || s.copier == nil {
		return
	}
	var last *plan.Request
	for sleep.For(ctx, pollRequestsEvery) == nil {
		r, err := in.read(ctx)
		if err != nil {
			continue // renewLoop reports a failing sink
		}
		switch {
		case !r.KnownFormat(), s.request != nil && s.request.ID == r.ID:
		case r.Withdrawn:
			if posted := in.posted.Load(); posted != nil && posted.ID == r.ID {
				in.posted.Store(nil)
			}
		case last == nil, r.ID == last.ID && r.Heartbeat == last.Heartbeat:
			// A request counts only once it has been posted again, because its sender may have given up long ago.
		case !r.KnownKind():
		case r.Fits(s.targets) && !r.NeedsLease:
			r.Received = time.Now()
			in.posted.Store(r)
		case r.Kind == plan.KindRebuild && s.request == nil && r.ID == last.ID:
			s.log.Warn("releasing the lease for a rebuild")
			yield(errYielded)
			return
		}
		last = r
	}
}

// read returns the request in the mailbox. Only a sink that has a mailbox gets here.
func (in *inbox) read(ctx context.Context) (*plan.Request, error) {
	mailbox, _ := in.stream.sink.(Mailbox)
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	data, err := mailbox.Posted(ctx, in.stream.name)
	return plan.DecodeRequest(data), err
}

// due returns the request that the holder should take now, or nil.
func (in *inbox) due(p *plan.Plan) *plan.Request {
	for _, r := range []*plan.Request{in.stream.request, in.posted.Load()} {
		if r != nil && p.CanTake(r) && !r.Expired(time.Now()) {
			return r
		}
	}
	return nil
}

// stillWanted reads the mailbox once more just before a posted request is taken, in case it has been withdrawn.
func (in *inbox) stillWanted(ctx context.Context, r *plan.Request) (bool, error) {
	if r.Local {
		return true, nil
	}
	latest, err := in.read(ctx)
	if err == nil && latest.ID == r.ID && latest.Withdrawn {
		in.posted.CompareAndSwap(r, nil)
		return false, nil
	}
	return err == nil, err
}
