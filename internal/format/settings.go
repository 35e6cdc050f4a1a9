package format

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/settings"
)

// This file words the options and the routes for pipeline.Need.Settings. It follows what their fingerprints cover.

// describe returns the settings that apply to every collection.
func (o Options) describe() settings.Description {
	d := settings.Description{"format": cmp.Or(o.Format, Tidemark), "tombstones": strconv.FormatBool(o.writesTombstones())}
	d.Set("topic_prefix", o.TopicPrefix)
	d.Set("unwrap", o.Unwrap)
	d.Set("the encoding", strings.Join(o.converterWords(), " "))
	if o.Canonical {
		d["json"] = "canonical"
	}
	if o.DocumentKey {
		d["id"] = "document_key"
	}
	for _, word := range o.compatWords() {
		name, _, _ := strings.Cut(word, "=")
		d[name] = settings.Digest(d[name] + word)
	}
	return d
}

// describe returns the shared settings together with those of the rules. collection is empty for the rules of patterns.
func (all rules) describe(shared settings.Description, collection string) settings.Description {
	if all.fingerprint(false) == nil {
		return shared
	}
	d := maps.Clone(shared)
	var order []string
	for _, r := range all {
		from := collection
		if from == "" {
			for _, pattern := range r.Patterns {
				from = strings.TrimSpace(from + " /" + pattern.String() + "/")
			}
		}
		order = append(order, from)
		for _, setting := range r.settings() {
			key, value, _ := strings.Cut(setting, "=")
			name := key + " in the route of " + from
			switch key {
			case "where", "header", "outbox":
				d[name] = settings.Digest(d[name] + value)
			case "skipped":
				d["operations in the route of "+from] = "all but " + strings.Trim(value, "[]")
			case "collection_in_key_in_cluster": // the user does not write it
			default:
				d[name] = cmp.Or(strings.Trim(value, `[]`), "true")
			}
		}
		d.Set("sequence in the route of "+from, r.Sequence)
	}
	if len(order) > 1 {
		d["the order of the routes"] = strings.Join(order, ", ")
	}
	return d
}
