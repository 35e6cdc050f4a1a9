package kafka

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/audit"
)

const (
	// A sample is the last records of a topic's partitions, from as many partitions as it takes to have this many documents.
	sampleSize = 500
	// sampleBudget bounds the sampling in one audit. The remaining topics are sampled in the next.
	sampleBudget = 2 * time.Second
)

// streamSampler keeps one stream's sampling results between audits.
type streamSampler struct {
	mu      sync.Mutex
	sampler audit.Sampler
}

// auditPaths warns of the masked or excluded paths that no sampled document has. counts has each topic's number of partitions.
func (s *Source) auditPaths(ctx context.Context, l *watchlist, request pipeline.Request, collections []audit.Collection, counts map[string]int) []string {
	s.mu.Lock()
	own := cmp.Or(s.samplers[request.Stream], new(streamSampler))
	s.samplers[request.Stream] = own
	s.mu.Unlock()

	own.mu.Lock()
	defer own.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, sampleBudget)
	defer cancel()
	existing := slices.DeleteFunc(slices.Clone(collections), func(c audit.Collection) bool { return counts[l.topic(c.Namespace)] == 0 })
	return own.sampler.Check(audit.ExclusionsOf(l.needs), existing, sampleBudget, func(ns pipeline.Namespace, fields *audit.Fields, _ func() bool) (int, error) {
		topic := l.topic(ns)
		documents, err := s.sampleTopic(ctx, topic, counts[topic], fields)
		if err != nil { // the partitions' own streams report why a topic cannot be read, so this is not a warning
			logger(request).Debug("a topic could not be sampled", "topic", topic, "error", err)
		}
		return documents, nil
	})
}

// sampleTopic adds the documents in a topic's latest records to fields, and returns how many it has read.
func (s *Source) sampleTopic(ctx context.Context, topic string, partitions int, fields *audit.Fields) (documents int, err error) {
	for index := int32(0); index < int32(partitions) && documents < sampleSize; index++ {
		records, err := s.latestRecords(ctx, kafkawire.Partition{Topic: topic, Index: index})
		if err != nil {
			return documents, err
		}
		// It is not known how the records are keyed, so both kinds of key are tried.
		decoders := []format.Decoder{{}, {DocumentKey: true}}
		for _, record := range records {
			var e format.Decoded
			if decoders[0].Decode(record.Key, record.Value, &e) != nil && decoders[1].Decode(record.Key, record.Value, &e) != nil {
				continue
			}
			if doc := e.After(); doc != nil {
				fields.Add(doc)
				documents++
			}
		}
	}
	return documents, nil
}

// latestRecords returns one fetch of a partition's last records.
func (s *Source) latestRecords(ctx context.Context, p kafkawire.Partition) ([]kafkawire.Stored, error) {
	first, err := s.client.Start(ctx, p)
	if err != nil {
		return nil, err
	}
	end, err := s.client.End(ctx, p)
	if err != nil {
		return nil, err
	}
	page, err := s.client.Read(ctx, p, max(first, end-sampleSize), 0)
	return page.Records, err
}
