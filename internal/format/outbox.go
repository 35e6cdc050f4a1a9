package format

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// This file checks and compiles a route's outbox.

const (
	valuePlaceholder = "value"
	outboxIDHeader   = "id"
	envelopePayload  = "payload"

	defaultOutboxTopics = 100
)

// OnUpdateChoices lists the values of route.Outbox.OnUpdate.
var OnUpdateChoices = []route.OnUpdate{route.UpdateWarn, route.UpdateIgnore, route.UpdateBadEvent}

// outboxTarget names the target of an outbox, or that of the outboxes which only patterns select for PatternTarget.
func outboxTarget(collection string) string { return "outbox(" + collection + ")" }

// outboxRule is a compiled outbox, with its defaults filled in.
type outboxRule struct {
	route.Outbox
	topic template
	// wholePattern is RoutePattern with anchors, or nil.
	wholePattern *regexp.Regexp
	// converters are part of the route's fingerprint, because that of the tidemark format lacks them.
	converters converters
}

func (r *rule) compileOutbox(o Options) (err error) {
	if r.Outbox == nil {
		return nil
	}
	if r.Topic != "" || r.Key != "" || len(r.Operations) > 0 || r.CollectionInKey != nil || r.CollectionKeyName != "" || r.NoImpliedDeletes {
		return errors.New("is given together with the route's topic, key, operations, collection_in_key or implied_deletes; " +
			"expected none of those, and the topic and the key under outbox")
	}
	x := &outboxRule{Outbox: *r.Outbox, converters: o.outboxConverters()}
	x.ID, x.Key, x.Payload = cmp.Or(x.ID, "_id"), cmp.Or(x.Key, "aggregateid"), cmp.Or(x.Payload, "payload")
	x.RouteBy, x.Topic = cmp.Or(x.RouteBy, "aggregatetype"), cmp.Or(x.Topic, "outbox.event.{value}")
	x.MaxTopics, x.OnUpdate = cmp.Or(x.MaxTopics, defaultOutboxTopics), cmp.Or(x.OnUpdate, route.UpdateWarn)
	r.outbox = x
	return cmp.Or(x.compileTopic(r.placeholders()), x.checkFields(r.ExcludeFields), x.checkNames(),
		errorIf(x.MaxTopics < 0, "has a negative max_topics; expected at least 1"),
		errorIf(!slices.Contains(OnUpdateChoices, x.OnUpdate), "has an unknown on_update; expected warn, ignore or bad-event"),
		errorIf(x.SchemaVersion != "" && len(x.Envelope) == 0, "has a schema_version and no envelope to give it to; expected both or neither"))
}

// compileTopic takes the route's placeholders. A group of RoutePattern hides one of them that has its name.
func (x *outboxRule) compileTopic(placeholders []string) (err error) {
	placeholders = append(placeholders, valuePlaceholder)
	if x.RoutePattern != nil {
		placeholders = append(placeholders, groupNames(x.RoutePattern)...)
		x.wholePattern, err = regexp.Compile("^(?:" + x.RoutePattern.String() + ")$")
		if err != nil {
			return errors.New("has a route_pattern that cannot be anchored; expected one that closes each \\Q with \\E")
		}
	}
	x.topic, err = parseTemplate(x.Topic, placeholders)
	if err != nil {
		return fmt.Errorf("has a topic that %w", err)
	}
	return errorIf(CheckTopic(x.topic.expand(func(string) string { return "x" })) != nil,
		"has a topic that cannot give a legal name; expected "+legalTopicText)
}

// routesByValue reports whether documents choose their topics.
func (x *outboxRule) routesByValue() bool {
	return x.wholePattern != nil || x.topic.has(valuePlaceholder)
}

// requiredFields returns the fields that each document must have.
func (x *outboxRule) requiredFields() []string {
	paths := []string{x.ID, x.Key, x.Payload, x.Timestamp, x.Partition, x.SchemaVersion}
	if x.routesByValue() {
		paths = append(paths, x.RouteBy)
	}
	for _, extra := range slices.Concat(x.Headers, x.Envelope) {
		if !extra.Optional {
			paths = append(paths, extra.Field)
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// fields returns all the fields that the outbox reads.
func (x *outboxRule) fields() []string {
	paths := x.requiredFields()
	for _, extra := range slices.Concat(x.Headers, x.Envelope) {
		paths = append(paths, extra.Field)
	}
	return sortedSet(paths)
}

func (x *outboxRule) checkFields(excluded []string) error {
	for _, path := range x.fields() {
		if err := checkFieldPath(path); err != nil {
			return fmt.Errorf("has %q, which %w", path, err)
		}
	}
	for _, path := range x.requiredFields() {
		if slices.ContainsFunc(excluded, func(other string) bool { return path == other || strings.HasPrefix(path, other+".") }) {
			return fmt.Errorf("needs the field %s, which exclude_fields covers; expected a field that is not excluded", path)
		}
	}
	return nil
}

func (x *outboxRule) checkNames() error {
	for _, header := range x.Headers {
		if header.Name == "" || header.Name == documentHeader {
			return fmt.Errorf("has a header with the name %q; expected one that is neither empty nor tidemark's own", header.Name)
		}
	}
	taken := []string{"", envelopePayload}
	for _, member := range x.Envelope {
		if slices.Contains(taken, member.Name) || strings.ContainsRune(member.Name, 0) {
			return fmt.Errorf("has the name %q in its envelope; expected names that differ from each other and from payload", member.Name)
		}
		taken = append(taken, member.Name)
	}
	return nil
}

// publishes reports whether an operation gives a record or, for an update, a bad event.
func (x *outboxRule) publishes(op pipeline.Op) bool {
	return op == pipeline.OpInsert || op == pipeline.OpCopy || (isUpdate(op) && x.OnUpdate == route.UpdateBadEvent)
}

func isUpdate(op pipeline.Op) bool {
	return op == pipeline.OpUpdate || op == pipeline.OpReplace || op == pipeline.OpMoved
}

// settings describes what decides the records, for rule.settings.
func (x *outboxRule) settings() []string {
	return []string{
		x.ID, x.Key, x.Payload, x.RouteBy, x.Topic, x.Timestamp, x.Partition, x.SchemaVersion,
		fmt.Sprint(x.wholePattern, x.ExpandPayload, x.TombstoneOnEmptyPayload, x.Headers, x.Envelope, x.converters),
	}
}

// includedFields returns the paths that a route with IncludeFields keeps. An outbox also keeps the fields that it reads,
// unless the list has chosen some parts of them.
func (r *rule) includedFields() []string {
	paths := append([]string{"_id"}, r.IncludeFields...)
	if r.outbox == nil {
		return paths
	}
	for _, path := range r.outbox.fields() {
		if !slices.ContainsFunc(r.IncludeFields, func(part string) bool { return strings.HasPrefix(part, path+".") }) {
			paths = append(paths, path)
		}
	}
	return paths
}

// aggregateKey returns the field by which the route's events form aggregates, or "".
func (r *rule) aggregateKey() string {
	if r.outbox != nil {
		return r.outbox.Key
	}
	return r.Key
}
