package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/audit"
)

var _ pipeline.PartitionAuditor = (*Source)(nil)

// AuditPartitions implements pipeline.PartitionAuditor. It warns of a topic that is missing, and of a pattern, an
// exclusion or a path that matches nothing. It rejects a name that is most likely a misspelling.
func (s *Source) AuditPartitions(ctx context.Context, request pipeline.Request) (warnings []string, err error) {
	l, err := s.watchlist(request.Needs)
	if err != nil {
		return nil, err
	}
	counts, err := l.topicsToAudit(ctx)
	if err != nil {
		return nil, classify(err)
	}
	topics := slices.Sorted(maps.Keys(counts))
	missing, err := l.auditNames(topics)
	if err != nil {
		return nil, err
	}
	unmatched, err := l.auditPatterns(topics)
	if err != nil {
		return nil, err
	}
	collections := l.collectionsOf(topics)
	unused, err := l.exclusions.Check(collections)
	if err != nil {
		return nil, err
	}
	return slices.Concat(missing, unmatched, unused, s.auditPaths(ctx, l, request, collections, counts)), nil
}

// topicsToAudit returns each topic's number of partitions. It lists the whole cluster only if other topics matter.
func (l *watchlist) topicsToAudit(ctx context.Context) (map[string]int, error) {
	if !l.patterns && len(l.exclusions) == 0 {
		counts, err := l.topics(ctx)
		if err != nil || len(counts) == len(l.named) {
			return counts, err
		}
	}
	return l.client.List(ctx, nil)
}

func (l *watchlist) auditNames(topics []string) (warnings []string, err error) {
	others := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return l.named[topic] != "" })
	var missing []string
	for _, topic := range slices.Sorted(maps.Keys(l.named)) {
		if _, exists := slices.BinarySearch(topics, topic); exists {
			continue
		}
		if err := audit.RejectWildcards(l.scope, l.named[topic]); err != nil {
			return nil, err
		}
		missing = append(missing, topic)
		spellings := []string{topic}
		if l.collections[topic] == "" { // A topic's name has _ for a full-width letter, so the name is also tried as it was written.
			spellings = append(spellings, l.writtenPrefix()+l.scope.Namespace(l.named[topic]).String())
		}
		for _, spelling := range spellings {
			if existing, ok := audit.OtherSpelling(spelling, others); ok {
				return nil, misspelledTopic(fmt.Sprintf("the topic %s, for the collection %s, does not exist", topic, l.named[topic]), existing)
			}
		}
	}
	if len(missing) == 0 {
		return nil, nil
	}
	return []string{fmt.Sprintf("Kafka has no topic %s, so nothing is read from there. Check topic_prefix, database and the collection's name, or topics; "+
		"a topic is read as soon as it appears.", namelist.Join(missing))}, nil
}

func (l *watchlist) auditPatterns(topics []string) (warnings []string, err error) {
	var names []string
	for _, topic := range topics {
		if name := l.configuredName(topic, nil); name != "" {
			names = append(names, name)
		}
	}
	unmatched := audit.UnmatchedPatterns(l.needs, func(need pipeline.Need) bool { return slices.ContainsFunc(names, need.Selects) })
	if len(unmatched) == 0 {
		return nil, nil
	}
	if len(names) == 0 {
		if err := l.checkTopicStart(topics); err != nil {
			return nil, err
		}
	}
	return []string{fmt.Sprintf("Kafka has no topic %s* whose collection matches %s, so nothing is read for that. Check topic_prefix, database and "+
		"the pattern, and that the user may read the topics; a topic is read as soon as it appears.", l.topicStart(), namelist.Join(unmatched))}, nil
}

// checkTopicStart rejects a prefix and database that no topic has, if some topic spells them almost the same way.
func (l *watchlist) checkTopicStart(topics []string) error {
	written := l.writtenPrefix()
	if l.scope.Database != "" {
		written += l.scope.Database + "."
	}
	dots := strings.Count(written, ".")
	for _, topic := range topics {
		parts := strings.SplitAfterN(topic, ".", dots+1)
		if len(parts) <= dots || internalTopic.MatchString(topic) {
			continue
		}
		if _, ok := audit.OtherSpelling(written, []string{strings.Join(parts[:dots], "")}); ok {
			return misspelledTopic("no topic starts with "+l.topicStart(), topic)
		}
	}
	return nil
}

func (l *watchlist) writtenPrefix() string {
	if l.prefix == "" {
		return ""
	}
	return l.prefix + "."
}

func misspelledTopic(missing, existing string) error {
	return &recovery.Fault{
		Cause:  recovery.Misconfigured,
		Err:    fmt.Errorf("%s, but there is the topic %s, which differs only in letter case or width", missing, existing),
		Remedy: "Spell topic_prefix, database and the collection as that topic does, or its entry in topics. If another topic is meant, create it first",
	}
}

// configuredName returns the name of a topic's collection, or "" if the topic is not one of the source's. A topic
// has _ for the characters that Kafka rejects, so a name in the configuration that maps to the topic is preferred.
func (l *watchlist) configuredName(topic string, exclusions audit.Exclusions) string {
	if name := l.named[topic]; name != "" {
		return name
	}
	name := l.nameOf(topic)
	if !strings.Contains(name, "_") || l.collections[topic] != "" {
		return name
	}
	database := l.scope.Namespace(name).Database
	for _, e := range exclusions {
		collection := strings.TrimPrefix(e.Collection, database+".")
		if ns := (pipeline.Namespace{Database: database, Collection: collection}); e.Pattern == nil && l.topic(ns) == topic {
			name, _ = l.scope.Name(ns)
			break
		}
	}
	return name
}

// collectionsOf returns the collections that have topics, and those that the sink names.
func (l *watchlist) collectionsOf(topics []string) (collections []audit.Collection) {
	all := slices.Concat(topics, slices.Collect(maps.Keys(l.named)))
	slices.Sort(all)
	for _, topic := range slices.Compact(all) {
		if name := l.configuredName(topic, l.exclusions); name != "" {
			ns := l.scope.Namespace(name)
			collections = append(collections, audit.Collection{Namespace: ns, Name: name, Selected: l.find(ns) != nil})
		}
	}
	return collections
}

// checkCloseExclusions rejects a misspelled exclusion before any record of the partition is read. The topic may have
// appeared since the last audit.
func (f *feed) checkCloseExclusions(ctx context.Context) error {
	if !f.watched.exclusions.CloseTo(audit.Collection{Namespace: f.namespace, Name: f.request.Partition.Collection, Selected: true}) {
		return nil
	}
	counts, err := f.client.List(ctx, nil)
	if err != nil {
		return classify(err)
	}
	_, err = f.watched.exclusions.Check(f.watched.collectionsOf(slices.Collect(maps.Keys(counts))))
	return err
}

const (
	// A sample is the last records of a topic's partitions, from as many partitions as it takes to have this many documents.
	sampleSize = 500
	// sampleBudget bounds the sampling in one audit. The remaining topics are sampled in the next.
	sampleBudget = 2 * time.Second
)

// auditPaths warns of the masked or excluded paths that no sampled document has, and for Check also of the mapped ones.
// counts has each topic's number of partitions.
func (s *Source) auditPaths(ctx context.Context, l *watchlist, request pipeline.Request, collections []audit.Collection, counts map[string]int) []string {
	s.mu.Lock()
	sampler := cmp.Or(s.samplers[request.Stream], new(audit.Sampler))
	s.samplers[request.Stream] = sampler
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, sampleBudget)
	defer cancel()
	existing := slices.DeleteFunc(slices.Clone(collections), func(c audit.Collection) bool { return counts[l.topic(c.Namespace)] == 0 })
	sample := func(ns pipeline.Namespace, fields *audit.Fields, _ func() bool) (int, error) {
		topic := l.topic(ns)
		documents, err := s.sampleTopic(ctx, topic, counts[topic], l.onlyCollection(topic), fields)
		if err != nil { // the partitions' own streams report why a topic cannot be read, so this is not a warning
			logger(request).Debug("a topic could not be sampled", "topic", topic, "error", err)
		}
		return documents, nil
	}
	warnings := sampler.Check(l.exclusions, existing, sampleBudget, sample)
	if request.Checking {
		warnings = append(warnings, audit.MissingFields(l.needs, existing, sampleBudget, sample)...)
	}
	return warnings
}

// sampleTopic adds the documents in a topic's latest records to fields, and returns how many it has read. only is
// as format.Decoder.Collection.
func (s *Source) sampleTopic(ctx context.Context, topic string, partitions int, only pipeline.Namespace, fields *audit.Fields) (documents int, err error) {
	for index := int32(0); index < int32(partitions) && documents < sampleSize; index++ {
		p := kafkawire.Partition{Topic: topic, Index: index}
		first, err := s.client.Start(ctx, p)
		if err != nil {
			return documents, err
		}
		end, err := s.client.End(ctx, p)
		if err != nil {
			return documents, err
		}
		page, err := s.client.Read(ctx, p, max(first, end-sampleSize), 0)
		if err != nil {
			return documents, err
		}
		// It is not known how the records are keyed, so both kinds of key are tried.
		decoders := []recordDecoder{s.newDecoder(format.Decoder{Collection: only}), s.newDecoder(format.Decoder{Collection: only, DocumentKey: true})}
		for _, record := range page.Records {
			var e format.Decoded
			unreadable, err := decoders[0].decode(ctx, &record, &e)
			if unreadable != nil {
				_, err = decoders[1].decode(ctx, &record, &e) // An unreadable record leaves e empty.
			}
			if err != nil {
				return documents, err
			}
			if doc := e.After(); doc != nil {
				fields.Add(doc)
				documents++
			}
		}
	}
	return documents, nil
}
