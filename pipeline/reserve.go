package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file asks a Reserver whether the stream's destinations are its own.

func (s *stream) reservation(ledger checkpoint.Ledger, fresh bool) Reservation {
	r := Reservation{Stream: s.name, Group: s.given, New: fresh, Sources: map[string][]Namespace{}}
	if resolver, ok := s.feed.(Resolver); ok && len(ledger) > 0 {
		r.Cluster, _ = resolver.Origin(ledger.Mark())
	}
	for _, t := range s.targets {
		r.Sources[t.name] = nil
		for _, need := range t.needs {
			if !need.isPattern() && !t.replays {
				r.Sources[t.name] = append(r.Sources[t.name], s.namespaceOf(need.Collection))
			}
		}
		if t.replays {
			r.Sources[t.name] = []Namespace{s.namespaceOf(s.partition.Collection)}
		}
	}
	return r
}

func (s *stream) reserve(ctx context.Context, r Reservation) error {
	reserver, ok := s.sink.(Reserver)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	return reserver.Reserve(ctx, r)
}

func takenByAnother(err error) bool {
	fault, ok := errors.AsType[*recovery.Fault](err)
	return ok && (fault.Cause == recovery.DestinationTaken || fault.Cause == recovery.Misconfigured)
}

// reserveOnce reserves the destinations before a term first touches them.
func (t *term) reserveOnce(ctx context.Context, ledger checkpoint.Ledger, own *request, fresh bool) error {
	if t.reserved {
		return nil
	}
	r := t.reservation(ledger, fresh)
	for _, target := range t.targets {
		if own != nil && own.rebuilds(target) {
			r.Sweeping = append(r.Sweeping, target.name)
		}
	}
	err := t.reserve(ctx, r)
	t.reserved = err == nil
	return err
}

// reserveForRemoval makes sure that the plan's walks remove nothing that another stream has written.
func (t *term) reserveForRemoval(ctx context.Context, ledger checkpoint.Ledger, p *plan) error {
	r := t.reservation(ledger, false)
	for i := range p.Walks {
		if p.Walks[i].removes() {
			r.Sweeping = append(r.Sweeping, p.Walks[i].Target)
		}
	}
	if len(r.Sweeping) == 0 {
		return nil
	}
	return t.reserve(ctx, r)
}

// checkRemoval refuses a repair or a rebuild before it is posted, because the holder would halt for it.
func (s *stream) checkRemoval(ctx context.Context, chosen targets) error {
	if _, ok := s.sink.(Reserver); !ok {
		return nil
	}
	record, err := readRecord(ctx, s.name, s.sink)
	if err != nil || record.Owner == "" {
		return nil //nolint:nilerr // this process will be the holder, or will say why it cannot
	}
	if len(s.compareWith(record, nil, false).Verdicts) > 0 {
		return nil // the holder does not carry out a request from another configuration
	}
	r := s.reservation(record.Ledger, false)
	r.DryRun = true
	for _, t := range chosen {
		r.Sweeping = append(r.Sweeping, t.name)
	}
	if err := s.reserve(ctx, r); takenByAnother(err) {
		return fmt.Errorf("stream %s: nothing was changed: %w", s.name, endingFor(sinkFault(err)))
	}
	return nil
}
