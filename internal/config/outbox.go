package config

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

const mostOutboxTopics = 100_000

func decodeOutbox(f field) *route.Outbox {
	if !f.enabled() {
		return nil
	}
	x := new(route.Outbox)
	path := func(to *string) func(field) { return func(f field) { *to, _ = f.text("a dotted path") } }
	f.options(
		optional("id", path(&x.ID)),
		optional("key", path(&x.Key)),
		optional("payload", path(&x.Payload)),
		optional("route_by", path(&x.RouteBy)),
		optional("route_pattern", func(f field) { x.RoutePattern = decodeRoutePattern(f) }),
		optional("topic", func(f field) {
			x.Topic, _ = f.text(`the name of a topic, in quotes if it begins with a placeholder such as "{value}"`)
		}),
		optional("max_topics", func(f field) { x.MaxTopics = f.integer(1, mostOutboxTopics) }),
		optional("expand_payload", func(f field) { x.ExpandPayload = f.boolean() }),
		optional("tombstone_on_empty_payload", func(f field) { x.TombstoneOnEmptyPayload = f.boolean() }),
		optional("headers", func(f field) { x.Headers = decodeOutboxFields(f) }),
		optional("envelope", func(f field) { x.Envelope = decodeOutboxFields(f) }),
		optional("timestamp", path(&x.Timestamp)),
		optional("partition", path(&x.Partition)),
		optional("schema_version", path(&x.SchemaVersion)),
		optional("on_update", oneOf(&x.OnUpdate, format.OnUpdateChoices...)),
	)
	return x
}

func decodeRoutePattern(f field) *regexp.Regexp {
	const want = "a /regular expression/ in RE2's syntax"
	text, ok := f.text(want)
	if !ok {
		return nil
	}
	if len(text) < 2 || text[0] != '/' || text[len(text)-1] != '/' {
		f.fail("is not between slashes", want)
		return nil
	}
	pattern, err := regexp.Compile(text[1 : len(text)-1])
	if err != nil {
		f.fail("is not a regular expression", want)
	}
	return pattern
}

// decodeOutboxFields reads a mapping from names to fields, or a list of fields that keep their names. A question mark
// after a field says that documents may lack it.
func decodeOutboxFields(f field) (fields []route.OutboxField) {
	const want = "a list of dotted paths, or a mapping from names to such paths"
	read := func(f field) route.OutboxField {
		text, _ := f.text("a dotted path")
		path, isOptional := strings.CutSuffix(text, "?")
		return route.OutboxField{Name: path, Field: path, Optional: isOptional}
	}
	if f.node.Kind != yaml.MappingNode {
		for _, item := range f.list(want, 0) {
			fields = append(fields, read(item))
		}
		return fields
	}
	entries, _ := f.entries(want)
	for _, e := range entries {
		named := read(e)
		named.Name = e.key
		fields = append(fields, named)
	}
	return fields
}
