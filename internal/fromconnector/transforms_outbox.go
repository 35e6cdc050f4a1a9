package fromconnector

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

type outbox struct {
	ID                      string `yaml:"id,omitempty"`
	Key                     string `yaml:"key,omitempty"`
	Payload                 string `yaml:"payload,omitempty"`
	RouteBy                 string `yaml:"route_by,omitempty"`
	RoutePattern            string `yaml:"route_pattern,omitempty"`
	Topic                   string `yaml:"topic"`
	ExpandPayload           bool   `yaml:"expand_payload,omitempty"`
	TombstoneOnEmptyPayload bool   `yaml:"tombstone_on_empty_payload,omitempty"`
	Headers                 pairs  `yaml:"headers,omitempty"`
	Envelope                pairs  `yaml:"envelope,omitempty"`
	Timestamp               string `yaml:"timestamp,omitempty"`
	Partition               string `yaml:"partition,omitempty"`
	SchemaVersion           string `yaml:"schema_version,omitempty"`
	OnUpdate                string `yaml:"on_update,omitempty"`
}

func (t transform) outboxRouter() error {
	settings := outbox{
		ID: t.option("collection.field.event.id").value, Key: t.option("collection.field.event.key").value,
		Payload: t.option("collection.field.event.payload").value, RouteBy: t.option("route.by.field").value,
		Timestamp:               t.option("collection.field.event.timestamp").value,
		SchemaVersion:           t.option("collection.field.event.schema.version").value,
		ExpandPayload:           t.isTrue(t.prefix + "collection.expand.json.payload"),
		TombstoneOnEmptyPayload: t.isTrue(t.prefix + "route.tombstone.on.empty.payload"),
	}
	// The router's manual has the first of these names, and its code the second.
	if strings.EqualFold(t.option("collection.op.invalid.behavior", "table.op.invalid.behavior").value, "fatal") {
		settings.OnUpdate = "bad-event"
	}
	// The router ignores the event's type, and the other options of the router for SQL databases, which people often add.
	t.option("collection.field.event.type")
	t.markRead(t.keysUnder(t.prefix + "table."))
	topic, topicErr := t.outboxTopic(&settings)
	if err := cmp.Or(topicErr, t.placeFields(&settings)); err != nil {
		return err
	}

	s := t.draft.sink()
	return t.eachChosen(func(p *part) error {
		if p.route.Outbox != nil || s.Unwrap.Deletes != "" || !p.route.publishes(pipeline.OpInsert) {
			return errors.New("gets no inserts in Debezium's envelope")
		}
		p.topic, p.route.Outbox = topic, &settings
		p.route.Operations, p.route.ImpliedDeletes, p.route.CollectionInKey = nil, nil, ""
		return nil
	})
}

// outboxTopic returns the template of the topic. It sets a route_pattern only if the expression does not match all text.
func (t transform) outboxTopic(settings *outbox) (string, error) {
	e, err := compile(cmp.Or(t.option("route.topic.regex").value, "(?<routedByValue>.*)"), false)
	if err != nil {
		return "", err
	}
	if stopsEarly(e.tree) {
		return "", errors.New("has a route.topic.regex whose first match may not be the whole text; end it with $")
	}
	var m match
	hasPattern := !matchesAll(withoutAnchors(e.tree))
	for group := range e.tree.MaxCap() + 1 {
		if hasPattern && group > 0 {
			m.groups = append(m.groups, "{"+strconv.Itoa(group)+"}")
		} else {
			m.groups = append(m.groups, "{value}")
		}
	}
	if hasPattern {
		settings.RoutePattern = slashed(e.whole.String())
	}
	return e.replace(m, cmp.Or(t.raw(t.prefix+"route.topic.replacement").value, "outbox.event.${routedByValue}"))
}

// placeFields reads entries of the form FIELD:PLACE or FIELD:PLACE:NAME.
func (t transform) placeFields(settings *outbox) error {
	mayBeMissing := ""
	if t.choice(t.prefix+"collection.field.additional.missing", "error", "ignore") == "ignore" {
		mayBeMissing = "?"
	}
	for _, entry := range t.option("collection.fields.additional.placement").list() {
		field, rest, _ := strings.Cut(entry, ":")
		place, name, _ := strings.Cut(rest, ":")
		placed := [2]string{cmp.Or(name, field), field + mayBeMissing}
		switch strings.ToLower(place) {
		case "header":
			settings.Headers = append(settings.Headers, placed)
		case "envelope":
			settings.Envelope = append(settings.Envelope, placed)
		case "partition":
			settings.Partition = field
		default:
			return errors.New("places a field elsewhere than in a header, the envelope or the partition")
		}
	}
	return nil
}
