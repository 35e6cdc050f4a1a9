package pipeline

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
)

// Lister is a Sink that can list its streams. With it, Pause, Resume and Forget find a Splitter's partitions without
// the source, and also find those that the source no longer has.
type Lister interface {
	// StreamsUnder returns the names of the stored streams that begin with the name and a slash. It writes nothing, and
	// works before Prepare.
	StreamsUnder(ctx context.Context, name string) ([]string, error)
}

var errNoSuchStream = errors.New("this ledger has no stream of that name; a stream of a configuration file is called PIPELINE/SINK")

// kafkaPartition matches the name of a Kafka source's partition, which is TOPIC-INDEX.
var kafkaPartition = regexp.MustCompile(`^[^/]+-\d+$`)

// ledgerSet has the streams that are stored for one call of Run. They have no feeds, so they can only change their ledgers.
type ledgerSet struct {
	whole      *stream
	partitions []*stream
	// exists says that the sink has stored something about one of them.
	exists bool

	source  Source // may be nil
	options []Option
	// hasCheckpoint says that whole has a checkpoint of its own, which a Splitter as a whole never has.
	hasCheckpoint bool
}

func findLedgers(ctx context.Context, name string, source Source, sink Sink, options []Option) (*ledgerSet, error) {
	whole, err := newOperatorStream(name, nil, sink, options)
	if err != nil {
		return nil, err
	}
	record, err := whole.read(ctx)
	if err != nil {
		return nil, err
	}
	set := &ledgerSet{whole: whole, source: source, options: options, hasCheckpoint: len(record.Ledger) > 0}
	err = set.listPartitions(ctx)
	set.exists = record.exists() || len(set.partitions) > 0
	return set, err
}

// exists reports whether the record is that of a stream which has been used, and has not been forgotten since.
func (r Record) exists() bool {
	report, _ := health.Decode(r.Report) // an unreadable report is one that exists
	return len(r.Ledger) > 0 || r.Owner != "" || !report.PausedAt.IsZero() || (len(r.Report) > 0 && !report.Forgotten)
}

func (set *ledgerSet) listPartitions(ctx context.Context) error {
	names, err := set.partitionNames(ctx)
	if err != nil {
		return err
	}
	set.partitions = nil
	for _, name := range names {
		s, err := newOperatorStream(name, nil, set.whole.sink, set.options)
		if err != nil {
			return err
		}
		s.partitioned, s.group = true, set.whole.name
		set.partitions = append(set.partitions, s)
	}
	return nil
}

func (set *ledgerSet) partitionNames(ctx context.Context) (names []string, err error) {
	whole := set.whole
	_, splits := set.source.(Splitter)
	lister, lists := whole.sink.(Lister)
	switch {
	case splits && !lists:
		streams, err := Streams(ctx, whole.name, set.source, whole.sink, set.options...)
		for _, s := range streams {
			names = append(names, s.Name)
		}
		return names, err
	case !splits && (!lists || set.source != nil || set.hasCheckpoint):
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	names, err = lister.StreamsUnder(ctx, whole.name)
	if err != nil {
		return nil, sinkFault(fmt.Errorf("list the partitions' ledgers: %w", err))
	}
	if !splits { // the name may be that of a pipeline, whose sinks are no partitions
		names = slices.DeleteFunc(names, func(name string) bool { return !kafkaPartition.MatchString(strings.TrimPrefix(name, whole.name+"/")) })
	}
	slices.Sort(names)
	return names, nil
}

// forEachPartition calls f for several partitions at a time, and joins the errors.
func (set *ledgerSet) forEachPartition(f func(*stream) error) error {
	runners := make([]*streamRunner, len(set.partitions))
	for i, s := range set.partitions {
		runners[i] = &streamRunner{stream: s}
	}
	return inParallel(runners, maxParallel, func(r *streamRunner) error {
		if err := f(r.stream); err != nil {
			return fmt.Errorf("%s: %w", r.stream.name, err)
		}
		return nil
	})
}
