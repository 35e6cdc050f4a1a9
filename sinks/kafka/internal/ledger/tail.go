package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// firstWindow is how many of the last offsets a read begins with. It is far more than a deposed holder can have
	// in flight, so that its successor's lease record is among them.
	firstWindow = 32
	// maxReads is how many reads in a row must miss a record before it counts as lost. One read can miss it because
	// a newer record was committed and compaction ran.
	maxReads = 3
	// stableTimeout bounds the wait for open transactions. The markers of one that has ended arrive long before.
	stableTimeout = 5 * time.Second
	// markerTimeout bounds the wait for the last commit's marker, where it is acceptable to miss that commit.
	markerTimeout = time.Second
	// tailMaxAge is how long after one read the next may begin where that one would have. Later, a busy stream has
	// written so much that it is quicker to ask for the topic's end first.
	// It covers the time between two heartbeats.
	tailMaxAge = 4 * time.Second
)

// Tail is what the last records of a checkpoint topic say. Every process applies the same rules to them in the same
// order, which is how bidders agree on a winner before any of them fences.
type Tail struct {
	// From is the first offset that was read, and Extent is where the topic ended.
	From   int64
	Extent kafkawire.Extent
	// State is the ledger as of the last stable offset.
	State State

	holder holder
	// ledger points to the current ledger record. ledgerRecord is that record, if it is in the tail.
	ledger       ledgerPointer
	ledgerRecord *kafkawire.Stored
	// knownUpTo is the offset up to which the tail's lease records confirm ledger.
	knownUpTo int64
	// leaseAndLedgerRecords counts the tail's records of these two kinds.
	leaseAndLedgerRecords int
	leases                *leaseCache // the topic's
}

// holder is the current lease record.
type holder struct {
	record leaseRecord
	kind   kind
	offset int64
	at     time.Time
}

// expired compares the broker's timestamp with this machine's clock, so no takeover may depend on it.
func (h *holder) expired() bool { return time.Since(h.at) >= h.record.duration() }

func (t *Tail) held() bool { return t.holder.offset != noOffset && t.holder.kind != kindRelease }

func (t *Tail) heldBy(token string) bool {
	return t.held() && t.holder.record.Token == token && t.holder.record.Epoch >= t.ledger.Epoch
}

// apply takes the next record. It skips tombstones, and unknown keys, which a later release may add.
func (t *Tail) apply(r kafkawire.Stored) error {
	if r.Value == nil {
		return nil
	}
	name, number, _ := strings.Cut(string(r.Key), "/")
	switch k := kind(name); k {
	case kindLedger:
		// A busy stream writes hundreds of these between two heartbeats, so only the current one is decoded.
		if epoch, err := strconv.ParseInt(number, 10, 64); err == nil {
			t.leaseAndLedgerRecords++
			t.noteLedger(ledgerPointer{Epoch: dedup.Epoch(epoch), Offset: r.Offset}, &r)
		}
	case kindBid, kindHeartbeat, kindRelease:
		record, err := t.leases.decode(r)
		if err != nil {
			return err
		}
		t.leaseAndLedgerRecords++
		t.noteLedger(record.Ledger, nil)
		t.knownUpTo = max(t.knownUpTo, record.Stable)
		if t.holder.replacedBy(k, record) {
			t.holder = holder{record: record, kind: k, offset: r.Offset, at: r.Time}
		}
	}
	return nil
}

func (t *Tail) noteLedger(p ledgerPointer, record *kafkawire.Stored) {
	if p.after(t.ledger) {
		t.ledger, t.ledgerRecord = p, record
	}
}

// replacedBy reports whether the next lease record in the topic becomes the current one.
func (h *holder) replacedBy(k kind, next leaseRecord) bool {
	switch {
	case k == kindBid:
		return next.After == h.offset
	case next.Epoch != h.record.Epoch:
		return next.Epoch > h.record.Epoch
	case h.kind == kindBid:
		// Only the winner writes after its bid. The tokens can differ, because compaction may keep a loser's bid.
		return true
	default:
		return h.kind == kindHeartbeat && next.Token == h.record.Token
	}
}

// complete reports whether the records before the tail could change nothing.
func (t *Tail) complete() bool {
	if t.holder.offset == noOffset || t.holder.record.Epoch < t.ledger.Epoch {
		return t.From == 0
	}
	// Requests and parked events can push a successor's lease record out of the tail, so they do not count here.
	longEnough := t.leaseAndLedgerRecords >= firstWindow/2
	return t.knownUpTo >= t.From || (t.ledgerRecord != nil && t.ledger.Epoch == t.holder.record.Epoch && longEnough)
}

// Read returns the current lease, and the ledger as of the last stable offset.
func (t *Topic) Read(ctx context.Context) (*Tail, error) { return t.read(ctx, t.client.End) }

// endFunc returns a partition's end, as kafkawire's End does.
type endFunc func(context.Context, kafkawire.Partition) (int64, error)

var errNoTopic = errors.New("the checkpoint topic does not exist")

// endIfExists is an endFunc that returns errNoTopic for a missing topic, for which End would wait.
func (t *Topic) endIfExists(ctx context.Context, p kafkawire.Partition) (int64, error) {
	if exists, err := t.client.Exists(ctx, p.Topic); err != nil || !exists {
		return 0, cmp.Or(err, errNoTopic)
	}
	return t.client.End(ctx, p)
}

func (t *Topic) read(ctx context.Context, findEnd endFunc) (*Tail, error) {
	for range maxReads {
		tail, err := t.readTail(ctx, findEnd)
		if err != nil {
			return nil, err
		}
		t.lastTail.Store(&tailEnd{offset: tail.Extent.End, at: time.Now()})
		if tail.ledger.Offset != noOffset {
			if tail.ledgerRecord == nil {
				record, found, err := t.client.At(ctx, t.partition, tail.ledger.Offset)
				if err != nil {
					return nil, err
				}
				if !found {
					continue
				}
				tail.ledgerRecord = &record
			}
			tail.State, err = t.readState(ctx, *tail.ledgerRecord)
			if errors.Is(err, errPlanGone) {
				continue
			}
			if err != nil {
				return nil, err
			}
		}
		if other := cmp.Or(tail.State.Stream, tail.holder.record.Stream, t.stream); other != t.stream {
			return nil, &recovery.Fault{
				Cause: recovery.Misconfigured, Err: fmt.Errorf("the checkpoint topic %s belongs to the stream %s, not to %s", t.Name, other, t.stream),
				Remedy: "Rename this stream, or give it a checkpoint_topic and a transactional_id of its own",
			}
		}
		return tail, nil
	}
	return nil, &recovery.Fault{
		Cause: recovery.UnreadableLedger, Err: fmt.Errorf("%w: the checkpoint has been deleted from the topic %s", checkpoint.ErrFormat, t.Name),
		Remedy: "Delete that topic, which also deletes the stream's parked events and its record of gaps. Then run `tidemark rebuild`, " +
			"or choose where to resume with `tidemark checkpoint set --time T`",
	}
}

// tailEnd is where a read has found the topic's end, and when.
type tailEnd struct {
	offset int64
	at     time.Time
}

func (t *Topic) newTail(from int64) *Tail {
	return &Tail{From: max(0, from), leases: &t.leases, holder: holder{offset: noOffset}, ledger: ledgerPointer{Offset: noOffset}}
}

// readTail reads longer and longer tails until one is complete.
func (t *Topic) readTail(ctx context.Context, findEnd endFunc) (*Tail, error) {
	tail, err := t.readFirstWindow(ctx, findEnd)
	if err != nil {
		return nil, err
	}
	end := tail.Extent.End
	for window := int64(4 * firstWindow); err == nil && !tail.complete(); window *= 4 {
		tail, err = t.readWindow(ctx, end, window)
	}
	return tail, err
}

// readFirstWindow reads the shortest tail. Soon after another read, that takes one request.
func (t *Topic) readFirstWindow(ctx context.Context, findEnd endFunc) (*Tail, error) {
	if last := t.lastTail.Load(); last != nil && time.Since(last.at) < tailMaxAge {
		tail := t.newTail(last.offset - firstWindow)
		extent, started, err := t.scanAgain(ctx, tail.From, last.offset, tail.apply)
		if started {
			tail.Extent = extent
			return tail, err
		}
	}
	end, err := findEnd(ctx, t.partition)
	if err != nil {
		return nil, err
	}
	return t.readWindow(ctx, end, firstWindow)
}

// readWindow reads that many offsets before an end, and all that follow it.
func (t *Topic) readWindow(ctx context.Context, end, window int64) (_ *Tail, err error) {
	tail := t.newTail(end - window)
	tail.Extent, err = t.scan(ctx, tail.From, end, tail.apply)
	return tail, err
}

// ReadStable is Read, but waits until every transaction that is open now has ended.
func (t *Topic) ReadStable(ctx context.Context) (*Tail, error) {
	tail, err := t.Read(ctx)
	if err != nil {
		return nil, err
	}
	return t.awaitStable(ctx, tail, stableTimeout)
}

// readRecent is Read, but waits briefly for the last commit's marker. It does not wait for a dead holder's transaction.
func (t *Topic) readRecent(ctx context.Context) (*Tail, error) {
	tail, err := t.Read(ctx)
	if err != nil {
		return nil, err
	}
	stable, err := t.awaitStable(ctx, tail, markerTimeout)
	if _, open := errors.AsType[*dedup.BusyError](err); open {
		return tail, nil
	}
	return stable, err
}

// awaitStable reads again until every transaction that was open in the tail has ended.
func (t *Topic) awaitStable(ctx context.Context, tail *Tail, timeout time.Duration) (_ *Tail, err error) {
	waits := backoff.NewExponentialBackOff(backoff.WithInitialInterval(5*time.Millisecond), backoff.WithMultiplier(1.25), backoff.WithRandomizationFactor(0))
	for end := tail.Extent.End; tail.Extent.Stable < end; {
		if waits.GetElapsedTime() > timeout {
			return nil, &dedup.BusyError{Holder: fmt.Sprintf(
				"a Kafka transaction that is open in the topic %s at offset %d, until its producer ends it or it times out", t.Name, tail.Extent.Stable)}
		}
		if err := sleep.For(ctx, waits.NextBackOff()); err != nil {
			return nil, err
		}
		tail, err = t.Read(ctx)
		if err != nil {
			return nil, err
		}
	}
	return tail, nil
}
