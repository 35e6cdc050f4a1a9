package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// Rebuild makes the named targets right again from the source, or all of them, while changes go on arriving.
// It also brings them to this process's mappings and versions, and takes the stream past a halt that the
// rebuild makes up for, such as lost history. It returns what an operator could now remove from the sink.
//
// The stream's holder does the work. While there is none, the caller is: it applies the changes that are
// due as Run would, so give it the options that Run has. A rebuild that has begun outlasts its caller and
// any crash, and another call for the same targets waits for it. The same goes for Verify, Repair,
// RetryParked and DropParked.
func Rebuild(ctx context.Context, name string, source Source, sink Sink, names []string, options ...Option) (advice []string, err error) {
	r, err := newRunner(name, source, sink, options)
	if err != nil {
		return nil, err
	}
	return r.rebuild(ctx, names)
}

func (s *stream) rebuild(ctx context.Context, names []string) (advice []string, err error) {
	if s.targets.replay() {
		return nil, notRebuilt(s.name, errors.New("a target is rebuilt from all of its partitions together: name the whole source"))
	}
	chosen, err := s.targets.choose(names)
	if err == nil {
		err = s.canRebuild(chosen)
	}
	if err != nil {
		return nil, notRebuilt(s.name, err)
	}
	if err := s.checkRemoval(ctx, chosen); err != nil {
		return nil, err
	}
	if len(chosen) == len(s.targets) {
		if err := s.replaceLostLedger(ctx); err != nil {
			return nil, fmt.Errorf("stream %s: %w", s.name, err)
		}
	}
	err = s.ask(ctx, newRequest(kindRebuild, chosen))
	if err == nil {
		err = s.checkDeletes(ctx, chosen)
	}
	return distinct(s.advice), err
}

// checkDeletes returns why a rebuild could not publish the deletes that a log lacks, if that is so.
func (s *stream) checkDeletes(ctx context.Context, rebuilt targets) error {
	verifier, ok := s.sink.(Verifier)
	if !ok {
		return nil
	}
	for _, t := range rebuilt.where(func(t *target) bool { return t.refill == RefillPublish && !t.noCopy }) {
		found, _, err := verifier.Findings(ctx, s.name, Walk{Target: t.name, Mode: WalkRepair, Rebuild: true})
		if err != nil {
			return fmt.Errorf("stream %s: the documents of %s were published again, but not the deletes: %w", s.name, t.name, err)
		}
		for _, limit := range found.Limits {
			s.log.Warn(limit, "target", t.name)
		}
	}
	return nil
}

// distinct returns the texts in order, each once.
func distinct(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

func notRebuilt(name string, err error) error {
	return fmt.Errorf("stream %s: %w", name, &recovery.Fault{Cause: recovery.Misconfigured, Err: err, Remedy: "Nothing was rebuilt"})
}

// Verification is the outcome of Verify or Repair.
type Verification struct {
	// Findings has an entry for each target that was compared.
	Findings []Findings
	// Unverified names the targets that cannot be compared with the source, such as projectors
	// and all that a Splitter fills.
	Unverified []string
}

// Verify compares the sink's targets with the source. Each chunk of documents is compared at its own place
// in the stream, so lag and writes that go on make no difference.
func Verify(ctx context.Context, name string, source Source, sink Sink, options ...Option) (Verification, error) {
	return compare(ctx, kindVerify, name, source, sink, options)
}

// Repair is Verify that also mends the missing, extra and different rows that it finds.
func Repair(ctx context.Context, name string, source Source, sink Sink, options ...Option) (Verification, error) {
	return compare(ctx, kindRepair, name, source, sink, options)
}

func compare(ctx context.Context, kind requestKind, name string, source Source, sink Sink, options []Option) (v Verification, err error) {
	open := newStream
	if _, split := source.(Splitter); split {
		open = newUnfed // a log has no documents to compare with
	}
	s, err := open(name, source, sink, options)
	if err != nil {
		return v, err
	}
	verifier, compares := sink.(Verifier)
	copies := s.documents != nil && !s.targets.replay()
	var chosen targets
	for _, t := range s.targets {
		if compares && copies && (t.refill == RefillCompare || (t.refill == RefillPublish && !t.noCopy)) {
			chosen = append(chosen, t)
		} else {
			v.Unverified = append(v.Unverified, t.name)
		}
	}
	if len(chosen) == 0 {
		return v, nil
	}
	if record, err := s.read(ctx); err != nil || (len(record.Ledger) == 0 && record.Owner == "") {
		return v, fmt.Errorf("stream %s: %w", name, cmp.Or(err, errors.New("it has not run yet, so there is nothing to compare; run it first")))
	}
	if kind == kindRepair {
		if err := s.checkRemoval(ctx, chosen); err != nil {
			return v, err
		}
	}
	r := newRequest(kind, chosen)
	if err := s.ask(ctx, r); err != nil {
		return v, err
	}
	for _, t := range chosen {
		found, ended, err := verifier.Findings(ctx, name, Walk{ID: r.ID, Target: t.name, Mode: WalkMode(kind)})
		if err == nil && !ended {
			err = fmt.Errorf("the %s of %s was cut short by a rebuild or a change of configuration; ask for it again", kind, t.name)
		}
		if err != nil {
			return v, fmt.Errorf("stream %s: %w", name, err)
		}
		v.Findings = append(v.Findings, found)
	}
	return v, nil
}

// ReadParked yields a stream's parked events in order, and stops after an error. It needs no running process.
func ReadParked(ctx context.Context, name string, sink Sink) iter.Seq2[Parked, error] {
	return func(yield func(Parked, error) bool) {
		parker, more := sink.(Parker)
		for after := int64(0); more; {
			page, err := parker.Parked(ctx, name, after)
			if err != nil {
				yield(Parked{}, fmt.Errorf("stream %s: read the parked events: %w", name, err))
				return
			}
			for _, p := range page {
				after = p.Number
				if !yield(p, nil) {
					return
				}
			}
			more = len(page) > 0
		}
	}
}

// RetryParked applies the parked events with these numbers, or all of them, at the stream's present place.
// Those that are still bad stay parked.
func RetryParked(ctx context.Context, name string, source Source, sink Sink, numbers []int64, options ...Option) error {
	return unpark(ctx, kindRetry, name, source, sink, numbers, options)
}

// DropParked gives up the parked events with these numbers, or all that are parked now, and records the gap.
func DropParked(ctx context.Context, name string, source Source, sink Sink, numbers []int64, options ...Option) error {
	return unpark(ctx, kindDrop, name, source, sink, numbers, options)
}

func unpark(ctx context.Context, kind requestKind, name string, source Source, sink Sink, numbers []int64, options []Option) error {
	s, err := newStream(name, source, sink, options)
	if err != nil {
		return err
	}
	r := newRequest(kind, nil)
	r.Entries.Numbers = numbers
	var count int
	var last Parked
	unknown := slices.Clone(numbers)
	for p, err := range ReadParked(ctx, name, sink) {
		if err != nil {
			return err
		}
		if r.Entries.has(p.Number) {
			count, last, unknown = count+1, p, slices.DeleteFunc(unknown, func(n int64) bool { return n == p.Number })
		}
	}
	if len(unknown) > 0 {
		return fmt.Errorf("stream %s has no parked event with the number %d", name, unknown[0])
	}
	if count == 0 {
		return nil
	}
	if s.documents == nil {
		return fmt.Errorf("stream %s: its source cannot read a document again", name)
	}
	if kind == kindDrop {
		r.Entries.Through = last.Number
		r.Effect = fmt.Sprintf("Parked events were dropped: %d, the last being %s. Their changes never take effect.", count, &last.Event)
	}
	return s.ask(ctx, r)
}

// ask returns when the request has been carried out, here or by another holder.
func (s *stream) ask(ctx context.Context, r *request) error {
	s.request, s.Once, r.own = r, false, true
	return s.run(ctx)
}
