package publisher

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file encodes the next span's records while an attempt waits for the brokers. They are only a cache: the next
// attempt still decides about each event, and encodes those that it does not find here.

const (
	// minAheadEvents is the size of a span below which encoding takes too little time to matter.
	minAheadEvents = 64
	// maxAheadBytes bounds the records that one bridge has encoded ahead, not counting those of its last event.
	maxAheadBytes = 4 << 20
	// maxAheadEventBytes leaves large events to the attempt, so that their records are not held twice.
	maxAheadEventBytes = 64 << 10
)

// encodedAhead is a bridge's cache. EncodeAhead owns encoder, the attempts own current, and next passes a span between them.
type encodedAhead struct {
	encoder *format.Encoder
	next    atomic.Pointer[encodedSpan]
	current *encodedSpan
}

// encodedSpan holds the records of some events, in order.
type encodedSpan struct {
	events  []encodedEvent
	records []format.Record
	copies  stagedRecords // holds the records' bytes
	used    int           // the number of events that an attempt has passed
}

type encodedEvent struct {
	position checkpoint.Position
	// raw points to the event's first byte. An event that is read again has the same position, but may have a newer document.
	raw        *byte
	first, end int // its records
}

var encodedSpans = sync.Pool{New: func() any { return new(encodedSpan) }}

// EncodeAhead is that of pipeline.AheadEncoder. It leaves out the bridges whose records depend on more than their event.
func (p *Publisher) EncodeAhead(ctx context.Context, events []pipeline.Event) {
	if len(events) < minAheadEvents {
		return
	}
	for _, bridge := range p.projectors {
		if !bridge.spec.Bridge || bridge.hasOutbox || bridge.spec.Format.UsesAvro() {
			continue
		}
		if bridge.ahead.encoder == nil {
			bridge.ahead.encoder, _ = format.New(bridge.spec.Format) // The same options have made the bridge's own encoder.
		}
		span := encodedSpans.Get().(*encodedSpan)
		span.encode(ctx, &bridge.spec, bridge.ahead.encoder, events)
		bridge.ahead.next.Store(span)
	}
}

func (s *encodedSpan) encode(ctx context.Context, bridge *Projector, encoder *format.Encoder, events []pipeline.Event) {
	add, match, selected := s.add, "", false
	for i := 0; i < len(events) && len(s.copies.bytes) < maxAheadBytes && ctx.Err() == nil; i++ {
		e := &events[i]
		if !e.Op.OnDocument() || e.Defect != nil || len(e.Raw) == 0 || len(e.Raw)+len(e.Document) > maxAheadEventBytes {
			continue
		}
		if e.Match != match {
			match, selected = e.Match, bridge.Selects(e.Namespace, e.Match)
		}
		if !selected {
			continue
		}
		first := len(s.records)
		if err := encoder.Encode(e, add); err == nil { // The attempt meets any error again, and reports it.
			s.events = append(s.events, encodedEvent{position: e.Position, raw: &e.Raw[0], first: first, end: len(s.records)})
		}
	}
}

func (s *encodedSpan) add(r format.Record) error {
	r.Key, r.Value, r.Headers, r.EventID = s.copies.clone(r.Key), s.copies.clone(r.Value), s.copies.cloneHeaders(r.Headers), s.copies.clone(r.EventID)
	s.records = append(s.records, r)
	return nil
}

// recordsOf returns an event's records, if they are in the cache. They are valid until the next call. Events must be
// asked for in order.
func (c *encodedAhead) recordsOf(e *pipeline.Event) (_ []format.Record, found bool) {
	if c.next.Load() != nil {
		c.release()
		c.current = c.next.Swap(nil)
	}
	s := c.current
	if s == nil || len(e.Raw) == 0 {
		return nil, false
	}
	for ; s.used < len(s.events); s.used++ {
		switch cached := &s.events[s.used]; {
		case cached.raw == &e.Raw[0] && cached.position == e.Position:
			records := s.records[cached.first:cached.end]
			cached.raw = nil // It keeps a whole reply of the source in memory.
			s.used++
			return records, true
		case cached.position.After(e.Position):
			return nil, false
		}
	}
	c.release()
	return nil, false
}

// release keeps the current span's memory for a later one.
func (c *encodedAhead) release() {
	if s := c.current; s != nil {
		clear(s.events)
		clear(s.records)
		copies := stagedRecords{headers: s.copies.headers[:0], bytes: s.copies.bytes[:0]}
		*s, c.current = encodedSpan{events: s.events[:0], records: s.records[:0], copies: copies}, nil
		encodedSpans.Put(s)
	}
}

// encodeOrReuse is the Encode of the bridge's encoder, but takes the records from the cache if it has them. Only that
// encoder knows whether their topic belongs to another collection, so it is still asked about that.
func (p *activeProjector) encodeOrReuse(e *pipeline.Event, emit func(format.Record) error) error {
	records, found := p.ahead.recordsOf(e)
	if found && len(records) > 0 {
		_, err := p.encoder.Topic(format.CollectionOf(e))
		found = err == nil
	}
	if !found {
		return p.encoder.Encode(e, emit)
	}
	for i := range records {
		if err := emit(records[i]); err != nil {
			return err
		}
	}
	return nil
}
