package format

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// This file decides which of an outbox's changes are events, and which topics they go to.

// updateWarningInterval keeps an application that marks each event as sent from filling the log.
const updateWarningInterval = time.Minute

// Outbox is an Encoder's state for one route with an outbox. A sink needs it because such a route's events are not a
// document's states: a bad one must be parked whole, since its document may be deleted at once, and the later events of its
// aggregate must wait behind it.
type Outbox struct {
	rule *rule
	// topics holds the topics that count towards the route's limit.
	topics map[string]bool
	// warnedAt is when Warning last returned one.
	warnedAt time.Time
}

// OutboxOf returns the outbox of a collection, or nil if its route has none.
func (enc *Encoder) OutboxOf(c Collection) *Outbox { return enc.routingOf(c).router }

// outboxFor returns the state of a rule, which all its collections share.
func (enc *Encoder) outboxFor(r *rule) *Outbox {
	if enc.outboxes[r] == nil {
		enc.outboxes[r] = &Outbox{rule: r, topics: map[string]bool{}}
	}
	return enc.outboxes[r]
}

// Ignores reports whether a change has no effect, as the delete of a document has. It need not wait behind a parked event.
func (o *Outbox) Ignores(e *pipeline.Event) bool {
	if !o.rule.publishes(e.Op) {
		return true
	}
	return !isUpdate(e.Op) && e.Document != nil && !o.rule.matches(e.Document)
}

// Warning returns what an operator should be told about a change that is ignored, or "". It returns at most one
// warning a minute.
func (o *Outbox) Warning(e *pipeline.Event) string {
	if !isUpdate(e.Op) || o.rule.outbox.OnUpdate != route.UpdateWarn || time.Since(o.warnedAt) < updateWarningInterval {
		return ""
	}
	o.warnedAt = time.Now()
	return fmt.Sprintf("%s was not published, because an outbox publishes only inserts. If such updates are expected, set on_update: ignore", e)
}

// Aggregate returns text that is equal for the events that must stay in order: those with the same key and the same value
// to route by. It reports false for a change that has no key.
func (o *Outbox) Aggregate(e *pipeline.Event) (string, bool) {
	x := o.rule.outbox
	key := lookup(e.Document, x.Key)
	if isUpdate(e.Op) || isNull(key) {
		return "", false
	}
	var text []byte
	if value, isText := textOf(lookup(e.Document, x.RouteBy)); isText && x.routesByValue() {
		text = bsonjson.AppendString(text, value)
	}
	text, err := appendText(append(text, ' '), key, headerText)
	return string(text), err == nil
}

// CountTopic counts a topic towards the route's limit. The Encoder does that for each record that it emits, so a sink
// needs it only for the topics that earlier Encoders have published to.
func (o *Outbox) CountTopic(name string) { o.topics[name] = true }

// topicOf returns the topic that a document chooses. Its error does not quote the document's text.
func (o *Outbox) topicOf(c Collection, routedBy []byte) (string, error) {
	x, name := o.rule.outbox, string(routedBy)
	if x.wholePattern == nil || x.wholePattern.MatchString(name) {
		name = x.topic.expand(func(placeholder string) string { return o.fill(placeholder, c, string(routedBy)) })
	}
	if o.topics[name] {
		return name, nil
	}
	if err := CheckTopic(name); err != nil {
		return "", fmt.Errorf("the topic that its field %s gives %w", x.RouteBy, err)
	}
	if len(o.topics) >= x.MaxTopics {
		return "", fmt.Errorf("its field %s gives a new topic, and the outbox has %d already; if they are all meant, raise max_topics", x.RouteBy, len(o.topics))
	}
	return name, nil
}

func (o *Outbox) fill(placeholder string, c Collection, routedBy string) string {
	switch pattern := o.rule.outbox.wholePattern; {
	case pattern != nil && slices.Contains(groupNames(pattern), placeholder):
		return group(pattern, routedBy, placeholder)
	case placeholder == valuePlaceholder:
		return routedBy
	}
	return o.rule.expand(template{{placeholder: placeholder}}, c, "")
}

// encodeEvent adds the record of a change to an outbox, if it has one.
func (enc *Encoder) encodeEvent(e *pipeline.Event, r *routing) error {
	switch {
	case r.router.Ignores(e):
		return nil
	case isUpdate(e.Op):
		return &recovery.Fault{
			Cause: recovery.BadEvent, Err: fmt.Errorf("%s has changed an event of an outbox, whose on_update is bad-event", e),
			Remedy: "Set on_update: warn and run again, or skip the change with `tidemark checkpoint skip`",
		}
	case e.Document == nil:
		return errors.New("it has no document")
	}
	return enc.encodeChange(e, r, bson.RawValue{})
}
