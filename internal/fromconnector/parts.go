package fromconnector

import (
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// part is some of the published collections, which all get the same route. As with routes, a collection belongs to the
// first part that fits. Parts with a name come first. If patterns select any collections, the last part has neither a
// name nor a pattern, and takes the rest.
type part struct {
	name, pattern string
	// topic is a template. For an outbox it is the template of the events' topics.
	topic string
	route route
	// chosen says that the predicate of the current transform holds.
	chosen bool
}

type route struct {
	From            names             `yaml:"from"`
	Topic           string            `yaml:"topic,omitempty"`
	CollectionInKey scalar            `yaml:"collection_in_key,omitempty"`
	Key             string            `yaml:"key,omitempty"`
	Operations      []pipeline.Op     `yaml:"operations,omitempty,flow"`
	Where           filter            `yaml:"where,omitempty"`
	ImpliedDeletes  *bool             `yaml:"implied_deletes,omitempty"`
	IncludeFields   []string          `yaml:"include_fields,omitempty,flow"`
	ExcludeFields   []string          `yaml:"exclude_fields,omitempty,flow"`
	Headers         map[string]string `yaml:"headers,omitempty"`
	Copy            *bool             `yaml:"copy,omitempty"`
	Outbox          *outbox           `yaml:"outbox,omitempty"`
}

// names are the collections under a route's from.
type names []string

// MarshalYAML writes a single name without brackets.
func (n names) MarshalYAML() (any, error) {
	if len(n) == 1 {
		return n[0], nil
	}
	return flowList(n), nil
}

func (p part) isRest() bool { return p.name == "" && p.pattern == "" }

func (r route) publishes(op pipeline.Op) bool {
	return len(r.Operations) == 0 || slices.Contains(r.Operations, op)
}

// nameOf spells a collection as the file does.
func (d *draft) nameOf(ns pipeline.Namespace) string {
	if d.source().Database == "" {
		return ns.String()
	}
	return ns.Collection
}

// namespaceOf returns a part's database and collection, with placeholders for what is not known.
func (d *draft) namespaceOf(p part) pipeline.Namespace {
	database := d.source().Database
	switch {
	case p.name == "" && database == "":
		return pipeline.Namespace{Database: "{database}", Collection: "{collection}"}
	case p.name == "":
		return pipeline.Namespace{Database: database, Collection: "{collection}"}
	case database == "":
		database, collection, _ := strings.Cut(p.name, ".")
		return pipeline.Namespace{Database: database, Collection: collection}
	}
	return pipeline.Namespace{Database: database, Collection: p.name}
}

// defaultTopic returns the topic that a part has without a route.
func (d *draft) defaultTopic(p part) string {
	prefix, ns := d.sink().TopicPrefix, d.namespaceOf(p)
	topic := strings.TrimPrefix(prefix+"."+ns.String(), ".")
	if firstPlaceholder.MatchString(topic) {
		return topic
	}
	return format.TopicOf(prefix, ns)
}

// publish selects named collections, and those that match a pattern. The empty pattern selects all.
func (d *draft) publish(names, patterns []string) {
	d.parts, d.patterns = nil, patterns
	for i, name := range names {
		if !slices.Contains(names[:i], name) {
			d.parts = append(d.parts, d.newPart(name))
		}
	}
	if len(patterns) > 0 {
		d.parts = append(d.parts, d.newPart(""))
	}
}

func (d *draft) newPart(name string) part {
	return part{name: name, topic: d.defaultTopic(part{name: name})}
}

func (d *draft) exclude(entries ...string) {
	d.sink().ExcludeCollections = appended(d.sink().ExcludeCollections, entries...)
}

func slashed(pattern string) string { return "/" + pattern + "/" }

// collections returns the sink's list of collections, which is empty if it publishes all.
func (d *draft) collections() (entries []string) {
	if slices.Contains(d.patterns, "") {
		return nil
	}
	for _, p := range d.parts {
		if p.name != "" {
			entries = append(entries, p.name)
		}
	}
	for _, pattern := range d.patterns {
		entries = append(entries, slashed(pattern))
	}
	return entries
}

// routes returns the fewest routes that say what the parts do.
func (d *draft) routes() (routes []route) {
	var otherwise route // what a collection gets if none of the routes so far applies
	hasPatterns := false
	for _, p := range slices.Backward(d.parts) {
		r := d.routeOf(p)
		switch {
		case !hasPatterns && reflect.DeepEqual(r, otherwise):
		case p.isRest():
			otherwise, r.From = r, names{slashed(".*")}
			routes = append(routes, r)
		case p.pattern != "":
			hasPatterns, r.From = true, names{slashed(p.pattern)}
			routes = append(routes, r)
		case len(routes) > 0 && routes[len(routes)-1].canAlsoName(r):
			last := &routes[len(routes)-1]
			last.From = slices.Insert(last.From, 0, p.name)
		default:
			r.From = names{p.name}
			routes = append(routes, r)
		}
	}
	slices.Reverse(routes)
	return routes
}

// canAlsoName reports whether the route is for named collections, and has the same settings as another.
func (r route) canAlsoName(other route) bool {
	other.From = r.From
	return !strings.HasPrefix(r.From[0], "/") && reflect.DeepEqual(r, other)
}

func (d *draft) routeOf(p part) route {
	r := p.route
	switch {
	case r.Outbox != nil:
		settings := *r.Outbox
		settings.Topic = p.topic
		r.Outbox = &settings
	case r.CollectionInKey != "":
		r.Topic = p.topic
	case p.topic != d.defaultTopic(p):
		r.Topic, r.CollectionInKey = p.topic, "false"
	}
	return r
}

var firstPlaceholder = regexp.MustCompile(`\$?\{`)

var errUndecided = errors.New("cannot be turned into routes, because what it matches depends on names that are not known; " +
	"list the collections by name, or write the routes yourself")

// divide calls change for the parts whose subject matches an expression. The subject is a template, such as the part's
// topic, and it is empty for a part that is not concerned. If only some of the rest match, they become new parts.
func (d *draft) divide(e *expression, subject func(part) string, change func(*part, match) error) error {
	var parts []part
	for _, p := range d.parts {
		ways, err := d.waysToMatch(e, p, subject(p))
		if err != nil {
			return err
		}
		for _, way := range ways {
			matched := p
			if way.pattern != "" {
				matched.pattern = way.pattern
			}
			if err := change(&matched, way.match); err != nil {
				return err
			}
			parts = append(parts, matched)
		}
		if len(ways) == 0 || ways[len(ways)-1].pattern != "" {
			parts = append(parts, p)
		}
	}
	d.parts = parts
	return nil
}

func (d *draft) waysToMatch(e *expression, p part, subject string) ([]remainder, error) {
	at := firstPlaceholder.FindStringIndex(subject)
	if at == nil {
		if m, ok := e.matchText(subject); ok && subject != "" {
			return []remainder{{match: m}}, nil
		}
		return nil, nil
	}
	prefix, end := subject[:at[0]], subject[at[0]:]
	ways, err := e.after(prefix, end)
	dividesPart := len(ways) > 0 && ways[0].pattern != ""
	if dividesPart && (!p.isRest() || end != d.nameOf(d.namespaceOf(p))) {
		return nil, errUndecided
	}
	return ways, err
}

// copyOnly turns the copy off for the collections whose namespace does not match.
func (d *draft) copyOnly(e *expression) error {
	for i := range d.parts {
		d.parts[i].route.Copy = new(false)
	}
	return d.divide(e, func(p part) string { return d.namespaceOf(p).String() }, func(p *part, _ match) error {
		p.route.Copy = nil
		return nil
	})
}

var errNothingPublished = errors.New("leaves nothing to publish")

// dropChosen stops publishing the chosen parts.
func (d *draft) dropChosen() error {
	var kept []part
	for _, p := range d.parts {
		switch {
		case !p.chosen:
			kept = append(kept, p)
		case p.name != "":
			if slices.ContainsFunc(d.parts, part.isRest) {
				d.excludeByName(p.name)
			}
		case p.pattern != "" && len(kept) == 0: // Otherwise the pattern might also exclude a part that is kept.
			d.exclude(d.patternEntry(p.pattern))
		default:
			return errUndecided
		}
	}
	if len(kept) == 0 {
		return errNothingPublished
	}
	d.parts = kept
	return nil
}
