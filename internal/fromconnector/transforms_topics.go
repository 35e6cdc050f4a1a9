package fromconnector

import (
	"errors"
	"strings"
)

// routeTopics renames the topics that match a router's expression, and calls also for each such part with its old topic.
func (t transform) routeTopics(regexOption, replacementOption string, also func(p *part, oldTopic string) error) error {
	e, err := t.expression(t.prefix + regexOption)
	if err != nil {
		return err
	}
	replacement := t.raw(t.prefix + replacementOption).value // In it, ${name} is a group.
	if replacement == "" || templatePlaceholder.MatchString(replacement) {
		return errors.New("has no replacement, or one with a placeholder")
	}
	chosenTopic := func(p part) string {
		if !p.chosen {
			return ""
		}
		return p.topic
	}
	return t.draft.divide(e, chosenTopic, func(p *part, m match) (err error) {
		oldTopic := p.topic
		if firstPlaceholder.MatchString(oldTopic) && stopsEarly(e.tree) {
			return errors.New("has a regular expression whose first match may not be the whole topic; end it with $")
		}
		p.topic, err = e.replace(m, replacement)
		if err != nil {
			return err
		}
		return also(p, oldTopic)
	})
}

func (r route) hasCollectionInKey() bool {
	return r.CollectionInKey != "" && r.CollectionInKey != "false"
}

// leaveSchemaNames is for a transform that is carried over but for the names of schemas, if records have any.
func (t transform) leaveSchemaNames() {
	if t.draft.writesSchemas() {
		t.leave("is carried over, but the schemas get other names than the connector gives them", strings.TrimSuffix(t.prefix, "."))
	}
}

func (t transform) regexRouter() error {
	return t.routeTopics("regex", "replacement", func(p *part, _ string) error {
		if p.route.hasCollectionInKey() {
			t.leaveSchemaNames()
		}
		if p.route.Outbox != nil && p.route.Outbox.RoutePattern != "" {
			return errUndecided // Text that the route_pattern does not match is itself a topic.
		}
		return nil
	})
}

// topicRouter is Debezium's, which also adds the old topic to the key.
func (t transform) topicRouter() error {
	addsField := !t.isFalse(t.prefix + "key.enforce.uniqueness")
	name := t.option("key.field.name").value
	t.option("logical.table.cache.size")
	if t.choice(t.prefix+"schema.name.adjustment.mode", "none", "avro", "avro_unicode") != "none" && t.draft.usesConverter(jsonWithSchemas) {
		t.leaveSchemaNames()
	}
	if keys := t.thoseSet(t.prefix+"key.field.regex", t.prefix+"key.field.replacement"); addsField {
		t.leave("the key's added field always holds the whole of the old topic", keys...)
	} else {
		t.markRead(keys)
	}

	return t.routeTopics("topic.regex", "topic.replacement", func(p *part, oldTopic string) error {
		switch {
		case p.route.Outbox != nil, t.draft.sink().KeyName == "false":
			return errors.New("needs a key that is a struct")
		case !addsField:
			t.leaveSchemaNames()
		case oldTopic != t.draft.defaultTopic(*p) || p.route.hasCollectionInKey():
			return errors.New("would put a topic into the key that is not PREFIX.DATABASE.COLLECTION")
		case name == "":
			p.route.CollectionInKey = "true"
		default:
			p.route.CollectionInKey = scalar(name)
		}
		return nil
	})
}
