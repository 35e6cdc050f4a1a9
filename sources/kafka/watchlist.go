package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/audit"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

// internalTopic matches Kafka's and tidemark's own topics, which no pattern selects.
var internalTopic = regexp.MustCompile(`^(__|tidemark\..*\.checkpoint$)`)

// watchlist relates a sink's needs to topics.
type watchlist struct {
	client     *kafkawire.Client
	prefix     string
	scope      watch.Scope
	needs      []pipeline.Need
	exclusions audit.Exclusions  // those of the needs
	named      map[string]string // maps a topic to the sink's name for its collection
	patterns   bool
	// collections is Config.Topics, and renamed its inverse.
	collections map[string]string
	renamed     map[pipeline.Namespace]string
}

func (s *Source) watchlist(needs []pipeline.Need) (*watchlist, error) {
	l := &watchlist{
		client: s.client, prefix: s.config.TopicPrefix, scope: watch.Scope{Database: s.config.Database},
		needs: needs, exclusions: audit.ExclusionsOf(needs), named: map[string]string{}, collections: s.config.Topics,
	}
	var topicsErr error
	l.renamed, topicsErr = renamedTopics(l.collections, l.scope)
	formatErr := errors.Join(format.CheckPrefix(s.config.TopicPrefix), format.CheckName(string(s.config.Format)))
	err := cmp.Or(kafkawire.CheckBrokers(s.config.Brokers), kafkawire.CheckClientID(s.config.ClientID), formatErr, topicsErr, s.registryErr, watch.CheckNeeds(needs))
	for ns, topic := range l.renamed {
		if l.find(ns) != nil {
			l.named[topic] = l.collections[topic]
		}
	}
	for _, need := range needs {
		if need.Pattern != nil {
			l.patterns = true
			continue
		}
		ns := l.scope.Namespace(need.Collection)
		topic := l.topic(ns)
		if other := cmp.Or(l.collections[topic], l.named[topic]); other != "" && other != need.Collection {
			err = fmt.Errorf("the collections %q and %q both have the topic %s", other, need.Collection, topic)
		} else if ns.Database == "" || ns.Collection == "" {
			err = fmt.Errorf("the source names no database, so %q must be DATABASE.COLLECTION", need.Collection)
		}
		l.named[topic] = need.Collection
	}
	if err != nil {
		return nil, &recovery.Fault{Cause: recovery.Misconfigured, Err: err}
	}
	return l, nil
}

func (l *watchlist) topic(ns pipeline.Namespace) string {
	if topic, ok := l.renamed[ns]; ok {
		return topic
	}
	return format.TopicOf(l.prefix, ns)
}

// isReplaced reports whether a topic is the usual one of a collection that is read from another.
func (l *watchlist) isReplaced(topic string) bool {
	for ns := range l.renamed {
		if format.TopicOf(l.prefix, ns) == topic {
			return true
		}
	}
	return false
}

// find returns nil for a collection that no need selects.
func (l *watchlist) find(ns pipeline.Namespace) *watch.Collection {
	name, _ := l.scope.Name(ns)
	if ns.Collection == "" || l.scope.Namespace(name) != ns {
		return nil
	}
	return watch.Select(l.needs, ns, name)
}

// collection returns the sink's name for a topic's collection, or "" if the sink does not need the topic.
// Patterns can only be tried on the name as the topic spells it.
func (l *watchlist) collection(topic string) string {
	if name, ok := l.named[topic]; ok {
		return name
	}
	if name := l.nameOf(topic); name != "" && l.find(l.scope.Namespace(name)) != nil {
		return name
	}
	return ""
}

// topicStart returns what the names of the source's topics begin with.
func (l *watchlist) topicStart() string {
	start := l.topic(pipeline.Namespace{Database: l.scope.Database})
	if l.scope.Database != "" {
		start += "."
	}
	return start
}

// nameOf returns a topic's collection as the topic spells it, or "" if the topic is not one of the source's.
func (l *watchlist) nameOf(topic string) string {
	if name, ok := l.collections[topic]; ok {
		return name
	}
	name, ok := strings.CutPrefix(topic, l.topicStart())
	if !ok || internalTopic.MatchString(topic) || l.isReplaced(topic) {
		return ""
	}
	return name
}

// topics returns the number of partitions of each topic that exists and is needed.
func (l *watchlist) topics(ctx context.Context) (map[string]int, error) {
	var names []string
	if !l.patterns {
		names = slices.Collect(maps.Keys(l.named))
	}
	counts, err := l.client.List(ctx, names)
	maps.DeleteFunc(counts, func(topic string, _ int) bool { return l.collection(topic) == "" })
	return counts, err
}

func (l *watchlist) describe(p kafkawire.Partition) pipeline.Partition {
	return pipeline.Partition{Name: p.Topic + "-" + strconv.Itoa(int(p.Index)), Collection: l.collection(p.Topic)}
}

func parsePartition(name string) (kafkawire.Partition, bool) {
	dash := strings.LastIndexByte(name, '-')
	index, err := strconv.ParseInt(name[dash+1:], 10, 32)
	return kafkawire.Partition{Topic: name[:max(dash, 0)], Index: int32(index)}, err == nil && dash > 0
}

// Partitions implements pipeline.Splitter. Their names are TOPIC-PARTITION.
func (s *Source) Partitions(ctx context.Context, request pipeline.Request) (partitions []pipeline.Partition, err error) {
	watched, err := s.watchlist(request.Needs)
	if err != nil {
		return nil, err
	}
	counts, err := watched.topics(ctx)
	if err != nil {
		return nil, classify(err)
	}
	for _, topic := range slices.Sorted(maps.Keys(counts)) {
		for index := range int32(counts[topic]) {
			p := kafkawire.Partition{Topic: topic, Index: index}
			first, err := s.client.Start(ctx, p)
			if err != nil {
				return nil, classify(err)
			}
			// Compaction does not move a log's start, so even a compacted topic that starts above 0 was once trimmed.
			described := watched.describe(p)
			described.Trimmed = first > 0
			partitions = append(partitions, described)
		}
	}
	return partitions, nil
}
