package watermill

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchsink"
)

// Message is a message that a projector wants to be delivered.
type Message struct {
	// Topic must not be empty.
	Topic string
	// ID is the message's UUID. The default is a UUID that is the same each time that the change is projected.
	ID      string
	Payload []byte
	// Metadata is added to the change's key, op, database and collection, and may replace them.
	Metadata message.Metadata
}

// Projector turns one collection's changes into messages. Make one with [Project].
type Projector struct {
	need    pipeline.Need
	project func(context.Context, *pipeline.Event) ([]Message, error)
}

// ProjectorOption is an option of [Project]. The projectors of one collection must agree on all but NeedsImages.
type ProjectorOption func(*Projector)

// NeedsImages gives the projector each change's exact Document and Before. The collection must keep them
// (changeStreamPreAndPostImages). A change without them halts the stream.
func NeedsImages() ProjectorOption { return func(p *Projector) { p.need.Images = true } }

// NoCopy gives the projector only changes. Without it, the projector also gets each existing document as an OpCopy,
// when the stream starts and again in a rebuild.
func NoCopy() ProjectorOption { return func(p *Projector) { p.need.NoCopy = true } }

// EventLog says that the projector's collection is an append-only log. key and sequence are dotted paths, and the events
// with the same key form an aggregate. If key is empty, the whole log is one. The collection needs a unique index on the
// two, and a sequence is a whole number.
//
// The projector gets each aggregate's events in rising sequence, as an OpCopy or an OpInsert, with any number of lanes.
// A parked event holds back the later events of its own aggregate. An event is bad if it lacks its key or its sequence,
// or if its sequence does not rise, and so is a change to an event. A delete is passed and counted.
func EventLog(key, sequence string) ProjectorOption {
	return func(p *Projector) { p.need.EventLog = &pipeline.EventLog{Key: key, Sequence: sequence} }
}

// Version should be raised when the projector would return other messages for the same documents. The collection must
// then be rebuilt, and a process with a lower version stops.
func Version(version int) ProjectorOption { return func(p *Projector) { p.need.Version = version } }

// Project returns a projector that calls f for each change to the collection's documents, in order, with the documents
// decoded as T. A copy goes by _id, and not in the order in which the documents were written, unless there is an
// [EventLog]. When the source watches a cluster, collection is DATABASE.COLLECTION.
//
// The messages that f returns are delivered in order, at least once. After a fault f is called again with the same
// change, and with several lanes it is called concurrently. If f returns an error or panics, it is retried for ever.
//
// A change is a bad event if f's error is pipeline.Permanent, if a document does not decode as T, if a message has no
// topic, or if the publisher rejects a message. A bad event halts the stream. If the stream parks bad events, it is
// instead stored with its documents in the ledger, and the document's later changes wait behind it.
func Project[T any](collection string, f func(context.Context, pipeline.Change[T]) ([]Message, error), options ...ProjectorOption) Projector {
	p := Projector{need: pipeline.Need{Collection: collection}}
	for _, option := range options {
		option(&p)
	}
	if f == nil {
		return p // New reports it.
	}
	p.project = func(ctx context.Context, e *pipeline.Event) ([]Message, error) {
		change, err := decoding.Decoder[T]{}.Change(e)
		if err != nil {
			return nil, err
		}
		messages, err := f(ctx, change)
		if permanent := decoding.AsBadEvent(err); permanent != nil {
			return nil, decoding.BadEvent(e, permanent.Err)
		}
		if err != nil {
			return nil, fmt.Errorf("project %s: %w", e, err)
		}
		return messages, nil
	}
	return p
}

// projectorList is a sink's projectors. Each of their collections is a target.
type projectorList []Projector

func (list projectorList) validate() error {
	for _, p := range list {
		if p.project == nil {
			return errors.New("a projector has no function; make it with Project")
		}
	}
	return nil
}

// needs gives each target the number of its projectors as its mapping, so that the stream notices a new one.
func (list projectorList) needs() (needs []pipeline.Need) {
	counts := map[string]int{}
	for _, p := range list {
		counts[p.need.Collection]++
	}
	for _, p := range list {
		p.need.Mapping = "projects=" + strconv.Itoa(counts[p.need.Collection])
		needs = append(needs, p.need)
	}
	return needs
}

func (list projectorList) newEncoder(bid pipeline.Bid) (batchsink.Encoder[addressed], error) {
	encode := func(ctx context.Context, e *pipeline.Event) (encoded batchsink.Encoded[addressed], _ error) {
		var none batchsink.Encoded[addressed]
		for _, p := range list {
			if p.need.Collection != e.Match || !e.Op.OnDocument() {
				continue
			}
			messages, err := p.project(ctx, e)
			if err != nil {
				return none, err
			}
			for _, m := range messages {
				if m.Topic == "" {
					return none, decoding.BadEvent(e, errors.New("the projector returned a message with no Topic"))
				}
				id := cmp.Or(m.ID, uuidOf(batchsink.EventID(bid, e)+"/"+strconv.Itoa(len(encoded.Items))))
				msg := newMessage(id, bytes.Clone(m.Payload), e, e.Key)
				maps.Copy(msg.Metadata, m.Metadata)
				encoded.Items, encoded.Bytes = append(encoded.Items, addressed{m.Topic, msg}), encoded.Bytes+len(m.Payload)
			}
		}
		return encoded, nil
	}
	return batchsink.Encoder[addressed]{Encode: encode, ParksWhole: func(*pipeline.Event) bool { return true }}, nil
}
