package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/audit"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// A sample is the last records of a topic's partitions, from as many of those as it takes to have this many documents.
	sampleSize = 500
	// sampleBudget bounds the sampling in one audit. The topics that are left have their turn in the next.
	sampleBudget = 2 * time.Second
	// A topic that lacks a path is sampled again after a wait that doubles between these.
	firstResample, lastResample = 5 * time.Second, 10 * time.Minute
)

// sampleCache remembers what each stream's samples have shown of the paths that it masks or leaves out.
type sampleCache struct {
	mu       sync.Mutex
	byStream map[string]*samples
}

type samples struct {
	mu       sync.Mutex
	paths    map[hiddenPath]pathResult
	schedule map[string]resample // by topic
}

// hiddenPath is one path of an exclusion.
type hiddenPath struct{ setting, entry, path string }

// pathResult exists for a path once some documents have been looked at for it.
type pathResult struct {
	found    bool
	nearest  string
	distance int
}

type resample struct {
	due  time.Time
	wait time.Duration
}

func (c *sampleCache) of(stream string) *samples {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byStream == nil {
		c.byStream = map[string]*samples{}
	}
	if c.byStream[stream] == nil {
		c.byStream[stream] = &samples{paths: map[hiddenPath]pathResult{}, schedule: map[string]resample{}}
	}
	return c.byStream[stream]
}

func pathsOf(e pipeline.Exclusion) (paths []hiddenPath) {
	for _, path := range e.Paths {
		paths = append(paths, hiddenPath{e.Setting, audit.Entry(e), path})
	}
	return paths
}

// auditPaths warns of the masked or excluded paths that no sampled document has. One that was seen is not looked for again.
func (l *watchlist) auditPaths(ctx context.Context, request pipeline.Request, exclusions audit.Exclusions, collections []audit.Collection, counts map[string]int) []string {
	known := l.samples.of(request.Stream)
	known.mu.Lock()
	defer known.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, sampleBudget)
	defer cancel()
	for _, c := range collections {
		topic := l.topic(c.Namespace)
		wanted := known.unseen(exclusions, c)
		if len(wanted) == 0 || counts[topic] == 0 || time.Now().Before(known.schedule[topic].due) || ctx.Err() != nil {
			continue
		}
		fields, documents, err := l.sampleTopic(ctx, topic, counts[topic])
		if err != nil { // the partitions' own streams report what keeps a topic from being read
			logger(request).Debug("a topic could not be sampled", "topic", topic, "error", err)
		}
		wait := firstResample
		if documents > 0 {
			known.note(wanted, fields, exclusions)
			wait = min(max(2*known.schedule[topic].wait, firstResample), lastResample)
		}
		known.schedule[topic] = resample{due: time.Now().Add(wait), wait: wait}
	}
	return known.warnings(exclusions)
}

// unseen returns the paths that are hidden in a collection and that no document has had yet.
func (s *samples) unseen(exclusions audit.Exclusions, c audit.Collection) (paths []hiddenPath) {
	for _, e := range exclusions {
		if c.Selected && e.Matches(c.Namespace, c.Name) {
			paths = append(paths, pathsOf(e)...)
		}
	}
	return slices.DeleteFunc(paths, func(p hiddenPath) bool { return s.paths[p].found })
}

func (s *samples) note(paths []hiddenPath, fields *audit.Fields, hidden audit.Exclusions) {
	for _, p := range paths {
		result := s.paths[p]
		result.found = fields.Has(p.path)
		if nearest, distance := fields.Nearest(p.path, hidden); nearest != "" && (result.nearest == "" || distance < result.distance) {
			result.nearest, result.distance = nearest, distance
		}
		s.paths[p] = result
	}
}

func (s *samples) warnings(exclusions audit.Exclusions) []string {
	var missed []string
	for _, e := range exclusions {
		for _, p := range pathsOf(e) {
			result, sampled := s.paths[p]
			if !sampled || result.found {
				continue
			}
			where := p.setting + " of " + p.entry
			if result.nearest != "" {
				where += "; the nearest is " + result.nearest
			}
			missed = append(missed, fmt.Sprintf("%s (%s)", p.path, where))
		}
	}
	if len(missed) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("No document in the topics' latest records has %s. If that is misspelt, the field that was meant "+
		"is not kept out: correct the path.", audit.List(missed))}
}

// sampleTopic returns the fields of the documents in a topic's latest records, and how many documents it has read.
func (s *Source) sampleTopic(ctx context.Context, topic string, partitions int) (fields *audit.Fields, documents int, err error) {
	fields = new(audit.Fields)
	for index := int32(0); index < int32(partitions) && documents < sampleSize; index++ {
		records, err := s.latestRecords(ctx, kafkawire.Partition{Topic: topic, Index: index})
		if err != nil {
			return fields, documents, err
		}
		// It is not known how the records are keyed, and one of the two ways reads each.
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
	return fields, documents, nil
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
