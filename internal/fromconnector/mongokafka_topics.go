package fromconnector

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// topicNames says how mongo-kafka names its topics.
type topicNames struct{ prefix, separator, suffix string }

// around adds the prefix and the suffix to the middle of a name.
func (t topicNames) around(middle string) string {
	if t.prefix != "" {
		middle = t.prefix + t.separator + middle
	}
	if t.suffix != "" {
		middle += t.separator + t.suffix
	}
	return middle
}

func (c *conversion) topicMapping() {
	c.leaveUnless("topic.mapper", "names Java code, which tidemark cannot run; give routes a topic",
		"com.mongodb.kafka.connect.source.topic.mapping.DefaultTopicMapper")
	d := &c.draft
	names := topicNames{d.sink().TopicPrefix, c.textOr("topic.separator", "."), c.get("topic.suffix").value}
	c.try(func() error {
		for i, p := range d.parts {
			ns := d.namespaceOf(p)
			d.parts[i].topic = names.around(ns.Database + names.separator + ns.Collection)
		}
		return nil
	}, c.thoseSet("topic.separator", "topic.suffix", "collection", "pipeline")...)

	if text := c.get("topic.namespace.map"); text.value != "" {
		c.try(func() error { return d.mapNamespaces(text.value, names) }, text.key)
	}
}

// thoseSet returns the keys that have a value.
func (c *conversion) thoseSet(keys ...string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return c.settings[key] == "" })
}

// mapNamespaces applies the entries in the connector's order: collections, databases, regular expressions, and then *.
func (d *draft) mapNamespaces(text string, names topicNames) error {
	var entries bson.D
	if err := unmarshalShellJSON(text, &entries); err != nil {
		return err
	}
	rank := func(e bson.E) int {
		switch {
		case e.Key == "*":
			return 3
		case strings.HasPrefix(e.Key, "/"):
			return 2
		case !strings.Contains(e.Key, "."):
			return 1
		}
		return 0
	}
	slices.SortStableFunc(entries, func(a, b bson.E) int { return rank(a) - rank(b) })

	for i := range d.parts {
		d.parts[i].chosen = false // It marks the parts that an entry has matched.
	}
	unmapped := func(p part) string {
		if p.chosen {
			return ""
		}
		return d.namespaceOf(p).String()
	}
	for _, entry := range entries {
		middle, isText := entry.Value.(string)
		if !isText {
			return errors.New("has a topic that is not a string")
		}
		if middle == "" {
			continue
		}
		pattern, isExpression := strings.CutPrefix(entry.Key, "/")
		database, collection, namesCollection := strings.Cut(entry.Key, ".")
		switch {
		case entry.Key == "*":
			pattern = ".*"
		case isExpression:
		case namesCollection:
			d.addNamedPart(pipeline.Namespace{Database: database, Collection: collection})
			pattern = regexp.QuoteMeta(entry.Key)
		default:
			pattern, middle, isExpression = regexp.QuoteMeta(database)+`\..*`, middle+"{sep_coll}", true
		}
		e, err := compile(pattern, false)
		if err != nil {
			return err
		}
		subject := unmapped
		if namesCollection && !isExpression {
			subject = func(p part) string { // No other part can hold that collection.
				if p.name == "" {
					return ""
				}
				return unmapped(p)
			}
		}
		err = d.divide(e, subject, func(p *part, _ match) error {
			p.topic, p.chosen = names.around(middle), true
			if isExpression {
				p.topic = names.around(names.expand(middle, d.namespaceOf(*p)))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// expand fills in the variables that the topic of a regular expression may have.
func (t topicNames) expand(template string, ns pipeline.Namespace) string {
	return strings.NewReplacer(
		"{db}", ns.Database, "{sep}", t.separator, "{coll}", ns.Collection, "{sep_coll}", t.separator+ns.Collection,
		"{coll_sep}", ns.Collection+t.separator, "{sep_coll_sep}", t.separator+ns.Collection+t.separator,
	).Replace(template)
}

// addNamedPart takes a collection out of the rest, if it is there.
func (d *draft) addNamedPart(ns pipeline.Namespace) {
	name, database := d.nameOf(ns), d.source().Database
	isNamed := slices.ContainsFunc(d.parts, func(p part) bool { return p.name == name })
	rest := slices.IndexFunc(d.parts, part.isRest)
	if isNamed || rest < 0 || database != "" && database != ns.Database || !d.selects(name) {
		return
	}
	named := d.parts[rest]
	named.name = name
	d.parts = slices.Insert(d.parts, rest, named)
}
