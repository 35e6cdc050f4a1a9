package ledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/leasetrust"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	watchInterval = 100 * time.Millisecond
	// bidTime is the part of its deadline that Acquire keeps for the bid itself.
	bidTime = 2 * time.Second
	// recentHeartbeat is how long a heartbeat stands in for a new one, unless a quarter of the lease is shorter.
	recentHeartbeat = time.Second
)

// Lease keeps processes from competing for a stream. Its records are written outside transactions. It does not stop
// a deposed holder from writing; the producer's epoch does.
type Lease struct {
	Topic *Topic
	// Trust follows the heartbeats. No process bids until one lease after the last one was sent.
	Trust *leasetrust.Tracker

	settings *kafkawire.Topic
	template leaseRecord // has the fields that are the same in all of the lease's records
	report   atomic.Pointer[json.RawMessage]
	// readFailed says that the last read of the topic failed.
	readFailed atomic.Bool
	// confirmed is the tail that has confirmed the last lease record.
	confirmed atomic.Pointer[Tail]
}

// Acquire bids for the stream's lease, and first creates the topic if it is missing. It returns a *dedup.HeldError if
// another process has the lease.
func (t *Topic) Acquire(ctx context.Context, bid pipeline.Bid) (*Lease, error) {
	if err := t.Reservations.LoadClusterID(ctx); err != nil {
		return nil, err
	}
	settings, err := t.Ensure(ctx)
	if err != nil {
		return nil, err
	}
	tail, err := t.awaitFree(ctx)
	if err != nil {
		return nil, err
	}
	l := &Lease{Topic: t, Trust: leasetrust.New(bid.Lease), settings: settings, template: leaseRecord{
		header: header{Format: recordFormat, Stream: t.stream, Epoch: max(tail.holder.record.Epoch, tail.ledger.Epoch) + 1},
		Owner:  bid.Owner, Token: rand.Text(), LeaseMillis: bid.Lease.Milliseconds(),
	}}
	l.SetReport(bid.Report)
	if bid.Replaced != nil { // the bid wins only if it directly follows this record
		bid.Replaced(tail.holder.record.Report)
	}
	if err := t.Reservations.addLease(l, bid.Partition); err != nil {
		return nil, err
	}
	t.inventory.invalidate()
	t.UsageUpdates.Store(nil)
	tail, err = l.writeAndConfirm(ctx, kindBid, tail)
	if err == nil {
		tail, err = l.writeAndConfirm(ctx, kindHeartbeat, tail)
	}
	if err != nil {
		t.Reservations.removeLease(l)
	}
	if errors.Is(err, dedup.ErrDeposed) {
		return nil, &dedup.HeldError{Owner: cmp.Or(tail.holder.record.Owner, "another process")}
	}
	return l, err
}

// awaitFree returns a tail after which this process may bid. If the timestamps say that the holder is dead, it waits
// until its own clock agrees. So a caller that Status has told that there is no holder does get the lease.
func (t *Topic) awaitFree(ctx context.Context) (*Tail, error) {
	for first := int64(noOffset); ; {
		tail, silent, err := t.watch(ctx, t.client.End)
		if err != nil || !tail.held() || silent {
			return tail, err
		}
		if first == noOffset {
			first = tail.holder.offset
		}
		deadline, limited := ctx.Deadline()
		if tail.holder.offset != first || !tail.holder.expired() || (limited && time.Until(deadline) < bidTime) {
			return nil, &dedup.HeldError{Owner: tail.holder.record.Owner}
		}
		if err := sleep.For(ctx, watchInterval); err != nil {
			return nil, err
		}
	}
}

// Status returns what the topic says about the stream. A missing topic gives an empty record.
func (t *Topic) Status(ctx context.Context) (pipeline.Record, error) {
	tail, silent, err := t.watch(ctx, t.endIfExists)
	if errors.Is(err, errNoTopic) {
		return pipeline.Record{}, nil
	}
	if err != nil {
		return pipeline.Record{}, err
	}
	state := &tail.State
	record := pipeline.Record{Ledger: state.Ledger(), Gaps: state.Gaps, Report: tail.holder.record.Report, Parked: state.Parked.Count}
	if tail.held() && !silent && !tail.holder.expired() {
		record.Owner = tail.holder.record.Owner
	}
	return record, nil
}

// silenceTimer measures for how long this process has seen the same lease record as the current one.
type silenceTimer struct {
	mu       sync.Mutex
	offset   int64 // of that record
	elapsed  time.Duration
	lastRead time.Time
}

// watch is Read, and also reports whether the holder has been silent for its whole lease by this process's monotonic
// clock. A long pause between two reads counts as only half a lease, because an outage that kept this process from
// reading has probably kept the holder from writing too.
func (t *Topic) watch(ctx context.Context, findEnd endFunc) (tail *Tail, silent bool, err error) {
	began := time.Now()
	tail, err = t.read(ctx, findEnd)
	if err != nil {
		return nil, false, err
	}
	s, lease := &t.silence, tail.holder.record.duration()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastRead.IsZero() || s.offset != tail.holder.offset {
		s.offset, s.elapsed, s.lastRead = tail.holder.offset, 0, time.Now()
	} else if began.After(s.lastRead) {
		s.elapsed, s.lastRead = s.elapsed+min(began.Sub(s.lastRead), lease/2), began
	}
	return tail, s.elapsed >= lease, nil
}

// Epoch returns the lease's epoch.
func (l *Lease) Epoch() dedup.Epoch { return l.template.Epoch }

// SetReport sets the report that the next heartbeats and the release carry.
func (l *Lease) SetReport(report json.RawMessage) { l.report.Store(&report) }

// Read reads the topic. It returns dedup.ErrDeposed if the lease is lost.
func (l *Lease) Read(ctx context.Context) (*Tail, error) {
	if l.Trust.Ended() {
		return nil, dedup.ErrDeposed
	}
	if l.readFailed.Load() {
		// A read of a missing topic is retried until it times out. If the topic was deleted, so was the lease. Only
		// a new bid creates the topic again, so that the stream can record there that it has lost its ledger.
		exists, err := l.Topic.client.Exists(ctx, l.Topic.Name)
		if err == nil && !exists {
			l.Trust.End()
			return nil, dedup.ErrDeposed
		}
	}
	tail, err := l.Topic.Read(ctx)
	l.readFailed.Store(err != nil)
	if err == nil && !tail.heldBy(l.template.Token) {
		l.Trust.End()
		return tail, dedup.ErrDeposed
	}
	return tail, err
}

// ReadState returns the ledger once every transaction that is open now has ended, or dedup.ErrDeposed.
func (l *Lease) ReadState(ctx context.Context) (State, error) {
	tail, err := l.Read(ctx)
	if err != nil {
		return State{}, err
	}
	return l.stableState(ctx, tail)
}

// RenewAndReadState is ReadState after a heartbeat. Only the partition's real leader can acknowledge that write, so the
// state has everything that was committed before the call.
func (l *Lease) RenewAndReadState(ctx context.Context) (_ State, err error) {
	tail := l.recentTail()
	if tail == nil {
		tail, err = l.Read(ctx)
	}
	if err == nil {
		tail, err = l.writeAndConfirm(ctx, kindHeartbeat, tail)
	}
	if err != nil {
		return State{}, err
	}
	return l.stableState(ctx, tail)
}

// recentTail returns the tail that confirmed the last heartbeat, or nil unless that was only a moment ago.
func (l *Lease) recentTail() *Tail {
	if l.Trust.Ended() || l.readFailed.Load() || !l.Trust.RenewedWithin(min(recentHeartbeat, l.template.duration()/4)) {
		return nil
	}
	return l.confirmed.Load()
}

// RenewUnlessRecent is Heartbeat, unless one has succeeded a moment ago, as it has right after Acquire.
func (l *Lease) RenewUnlessRecent(ctx context.Context) error {
	if l.recentTail() != nil {
		return nil
	}
	return l.Heartbeat(ctx)
}

func (l *Lease) stableState(ctx context.Context, tail *Tail) (State, error) {
	tail, err := l.Topic.awaitStable(ctx, tail, stableTimeout)
	if err != nil {
		return State{}, err
	}
	if !tail.heldBy(l.template.Token) {
		return State{}, dedup.ErrDeposed
	}
	return tail.State, nil
}

// write appends a lease record that follows the tail.
func (l *Lease) write(ctx context.Context, k kind, tail *Tail) error {
	record := l.template
	record.Report, record.After, record.Ledger, record.Stable = *l.report.Load(), tail.holder.offset, tail.ledger, tail.Extent.Stable
	return appendRecord(ctx, l.Topic, k.key(record.Epoch), record)
}

// writeAndConfirm writes a lease record, and reads the topic to see whether it has become the current one.
func (l *Lease) writeAndConfirm(ctx context.Context, k kind, tail *Tail) (*Tail, error) {
	sent := leasetrust.Now()
	if err := l.write(ctx, k, tail); err != nil {
		return nil, err
	}
	tail, err := l.Read(ctx)
	if err == nil {
		l.confirmed.Store(tail)
	}
	l.Trust.Record(sent, err)
	return tail, err
}

// Heartbeat extends the lease. It reads first, so that a holder that was frozen and replaced writes nothing.
func (l *Lease) Heartbeat(ctx context.Context) error {
	tail, err := l.Read(ctx)
	if err == nil {
		_, err = l.writeAndConfirm(ctx, kindHeartbeat, tail)
	}
	return err
}

// Release gives up the lease. The lease cannot be used afterwards, even if Release fails.
func (l *Lease) Release(ctx context.Context) error {
	defer l.Trust.End()
	defer l.Topic.Reservations.removeLease(l)
	tail, err := l.Read(ctx)
	if err == nil {
		err = l.write(ctx, kindRelease, tail)
	}
	if err == nil {
		// The next reader of the status should see the last commit. Nothing else depends on this wait.
		_, _ = l.Topic.awaitStable(ctx, tail, markerTimeout)
	}
	return err
}
