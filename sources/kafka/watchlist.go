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
)

// notChanges matches the topics that no pattern selects, though their names have the shape.
var notChanges = regexp.MustCompile(`^(__|tidemark\..*\.checkpoint$)`)

// watchlist relates a sink's needs to topics.
type watchlist struct {
	*Source
	needs    []pipeline.Need
	named    map[string]string // by topic, the collection as the sink names it
	patterns bool
}

// watch is what a stream wants of one collection.
type watch struct {
	match             string // the sink's name for it
	named             bool   // and not only selected by a pattern
	documents, images bool
	documentKey       bool
}

func (s *Source) watchlist(needs []pipeline.Need) (*watchlist, error) {
	l := &watchlist{Source: s, needs: needs, named: map[string]string{}}
	err := s.config.validate()
	if len(needs) == 0 {
		err = errors.New("the sink needs no collection: give it a projector")
	}
	for _, need := range needs {
		err = cmp.Or(err, checkSameKey(need, needs))
		if need.Pattern != nil {
			l.patterns = true
			continue
		}
		ns := l.namespace(need.Collection)
		topic := l.topic(ns)
		if other, taken := l.named[topic]; taken && other != need.Collection {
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
	return format.TopicOf(l.config.TopicPrefix, ns)
}

// namespace returns the collection that a sink means by name.
func (l *watchlist) namespace(name string) pipeline.Namespace {
	if l.config.Database != "" {
		return pipeline.Namespace{Database: l.config.Database, Collection: name}
	}
	database, collection, _ := strings.Cut(name, ".")
	return pipeline.Namespace{Database: database, Collection: collection}
}

// find returns nil for a collection that no need selects.
func (l *watchlist) find(ns pipeline.Namespace) (w *watch) {
	name := ns.String()
	if l.config.Database != "" {
		name = ns.Collection
	}
	if ns.Collection == "" || l.namespace(name) != ns {
		return nil
	}
	for _, need := range l.needs {
		if need.Selects(name) && !need.Excludes(ns, name) {
			if w == nil {
				w = &watch{match: name, documentKey: need.DocumentKey}
			}
			w.named, w.documents, w.images = w.named || need.Pattern == nil, w.documents || need.Documents, w.images || need.Images
		}
	}
	return w
}

// collection returns the sink's name for a topic's collection, or "" if it has no use for the topic.
// Patterns can only be tried on the name as the topic spells it.
func (l *watchlist) collection(topic string) string {
	if name, ok := l.named[topic]; ok {
		return name
	}
	if name := l.nameOf(topic); name != "" && l.find(l.namespace(name)) != nil {
		return name
	}
	return ""
}

// topicStart returns what the names of the source's topics begin with.
func (l *watchlist) topicStart() string {
	start := l.topic(pipeline.Namespace{Database: l.config.Database})
	if l.config.Database != "" {
		start += "."
	}
	return start
}

// nameOf returns a topic's collection as the topic spells it, or "" if the topic is not one of the source's.
func (l *watchlist) nameOf(topic string) string {
	name, ok := strings.CutPrefix(topic, l.topicStart())
	if !ok || notChanges.MatchString(topic) {
		return ""
	}
	return name
}

// topics returns the number of partitions of each that exists and is needed.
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
		return nil, fault(err)
	}
	for _, topic := range slices.Sorted(maps.Keys(counts)) {
		for index := range int32(counts[topic]) {
			p := kafkawire.Partition{Topic: topic, Index: index}
			first, err := s.client.Start(ctx, p)
			if err != nil {
				return nil, fault(err)
			}
			// Compaction does not move a log's start. So a topic that is compacted now, and starts late, was trimmed before.
			described := watched.describe(p)
			described.Trimmed = first > 0
			partitions = append(partitions, described)
		}
	}
	return partitions, nil
}
