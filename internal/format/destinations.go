package format

import (
	"regexp"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Destinations says where a bridge publishes each collection. Unlike an Encoder it checks no name and remembers
// nothing, so it is safe for concurrent use.
type Destinations struct {
	prefix string
	rules  rules
}

// Destinations ignores invalid routes, which Validate reports.
func (o Options) Destinations() Destinations {
	all, _ := o.rules()
	return Destinations{o.TopicPrefix, all}
}

// Topic returns the name of a collection's topic.
func (d Destinations) Topic(c Collection) string { return d.rules.of(c.Match).topicOf(d.prefix, c) }

// SharesTopic reports whether a collection's route lets other collections into its topic.
func (d Destinations) SharesTopic(c Collection) bool { return d.rules.of(c.Match).sharesTopicOf(c) }

// Copies reports whether the existing documents of a collection are published. The name is spelled as in a Need.
func (d Destinations) Copies(name string) bool { return d.rules.of(name).publishes(pipeline.OpCopy) }

// UnusedPatterns returns the patterns of the routes that decide about none of the named collections.
func (d Destinations) UnusedPatterns(names []string) (unused []string) {
	used := map[*regexp.Regexp]bool{}
	for _, name := range names {
		used[d.rules.of(name).patternOf(name)] = true
	}
	for _, r := range d.rules {
		for _, pattern := range r.Patterns {
			if !used[pattern] {
				unused = append(unused, "/"+pattern.String()+"/")
			}
		}
	}
	return unused
}

// TopicRange is the topics whose names begin with Text or, if Whole is set, the one topic with that name.
type TopicRange struct {
	Text  string
	Whole bool
}

// RouteTopics returns ranges that cover the topics which the routes name.
func (d Destinations) RouteTopics() (ranges []TopicRange) {
	for _, r := range d.rules {
		topic := r.topic
		if r.outbox != nil {
			topic = r.outbox.topic
		}
		if topic == nil {
			continue
		}
		if covering := (TopicRange{Text: topic[0].literal, Whole: len(topic) == 1}); !slices.Contains(ranges, covering) {
			ranges = append(ranges, covering)
		}
	}
	return ranges
}

// IsOutbox reports whether a collection's documents choose their topics, so that Topic does not apply to it.
func (d Destinations) IsOutbox(name string) bool { return d.rules.of(name).outbox != nil }

// IsLog reports whether a collection is an event log.
func (d Destinations) IsLog(name string) bool { return d.rules.of(name).Sequence != "" }

func (r *rule) topicOf(prefix string, c Collection) string {
	if r.Topic == "" {
		return TopicOf(prefix, c.Namespace)
	}
	return r.expand(r.topic, c, "")
}

// mayShare reports whether the form of the routes lets another collection get this one's topic.
func (r *rule) mayShare(c Collection) bool {
	if c.Match == c.Collection {
		return r.sharedInDatabase
	}
	return r.sharedInCluster
}

// sharesTopicOf also covers the routes that choose their own keys, which therefore need no topic to themselves.
func (r *rule) sharesTopicOf(c Collection) bool {
	return r.Topic != "" && (r.mayShare(c) || r.Key != "" || r.CollectionInKey != nil)
}
