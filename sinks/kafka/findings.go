package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var _ pipeline.Verifier = (*Sink)(nil)

const (
	// findingsKeys begins the key of a walk's findings. It goes on with verify/, repair/ or rebuild/, and the target.
	findingsKeys   = "findings/"
	findingsFormat = 1
	// keptFindings is how many walks of one key can be asked for, until compaction leaves only the last.
	keptFindings = 5
	// maxListed is how many topics or collections a sentence names.
	maxListed = 5
)

// storedFindings is the value of a record in the checkpoint topic, through which the command that asked for a walk
// learns what the holder has found.
type storedFindings struct {
	heading
	Walk      string     `json:"walk"`
	Checked   int64      `json:"checked"`
	Missing   storedKeys `json:"missing,omitzero"`
	Extra     storedKeys `json:"extra,omitzero"`
	Different storedKeys `json:"different,omitzero"`
	Duplicate storedKeys `json:"duplicate,omitzero"`
	Unfit     storedKeys `json:"unfit,omitzero"`
	Limits    []string   `json:"limits,omitempty"`
	// Failure takes the place of all the counts.
	Failure *storedFailure `json:"failure,omitempty"`
}

type storedKeys struct {
	Count int64    `json:"count"`
	First []string `json:"first,omitempty"`
}

type storedFailure struct {
	Cause  recovery.Cause `json:"cause"`
	Text   string         `json:"text"`
	Remedy string         `json:"remedy,omitempty"`
}

func findingsKey(walk pipeline.Walk) string {
	if walk.Rebuild {
		return findingsKeys + "rebuild/" + walk.Target
	}
	return findingsKeys + string(walk.Mode) + "/" + walk.Target
}

// storeFindings buffers a comparison's outcome, with as many names as fit in one record.
func (a *attempt) storeFindings(c *comparison, end progress) error {
	w, extra := a.writer, end.extra
	f := storedFindings{heading: w.heading(), Walk: c.walk.ID}
	f.Format = findingsFormat
	if c.failed() {
		f.Failure = &storedFailure{Cause: c.failure.Cause, Text: shorten(c.failure.Err.Error()), Remedy: c.failure.Remedy}
	} else {
		f.Checked, f.Limits = c.index.checked(), c.limits(end)
		f.Missing, f.Different = storedKeys(c.index.keys(missing)), storedKeys(c.index.keys(different))
		f.Duplicate, f.Unfit = storedKeys(c.index.keys(duplicate)), storedKeys(c.index.keys(unfit))
		f.Extra = storedKeys{Count: extra.Count, First: slices.Sorted(slices.Values(extra.First))}
	}
	for named := maxNamed; ; named /= 2 {
		for _, keys := range []*storedKeys{&f.Missing, &f.Extra, &f.Different, &f.Duplicate, &f.Unfit} {
			keys.First = keys.First[:min(len(keys.First), named)]
		}
		value, err := json.Marshal(f)
		if err != nil {
			return err
		}
		if len(value) <= min(maxPieceBytes, w.checkpoint.MaxBatchBytes/2) || named == 0 {
			return w.buffer.Add(w.checkpoint, 0, kafkawire.Record{Key: []byte(findingsKey(c.walk)), Value: value}, noEvent)
		}
	}
}

// limits returns a sentence for each thing that the walk could not compare or remove.
func (c *comparison) limits(end progress) []string {
	var shared, undeletable, renamed, scattered, untyped, sentences []string
	for _, t := range c.topics {
		switch {
		case t.shared:
			shared = append(shared, t.name)
		case !t.bridge.reader.HasDeletes():
			undeletable = append(undeletable, t.name)
		case c.renamedTo[t.collection.Namespace]:
			renamed = append(renamed, t.collection.Match)
		}
		if t.scattered && !c.walk.Rebuild {
			scattered = append(scattered, t.name)
		}
		if t.bridge.reader.LosesTypes() && !c.walk.Rebuild {
			untyped = append(untyped, t.name)
		}
	}
	aboutNames := func(names []string, sentence string) {
		if len(names) > 0 {
			sentences = append(sentences, fmt.Sprintf(sentence, listOf(names)))
		}
	}
	aboutCount := func(n int64, sentence string) {
		if n > 0 {
			sentences = append(sentences, fmt.Sprintf(sentence, n))
		}
	}
	aboutNames(undeletable, "With unwrap: {deletes: drop} no delete is published, so keys whose documents are gone were not looked for in %s.")
	aboutNames(shared, "Nothing was compared or deleted in %s, where the records of two collections or two bridges cannot be told apart.")
	aboutNames(renamed, "Keys whose documents are gone were not looked for in the topic of %s, because a collection took that name meanwhile. Run the command again.")
	aboutNames(scattered, "A document's records can be under several keys or in several partitions of %s, so only its newest by timestamp was compared.")
	aboutNames(untyped, "The unwrapped records of %s spell ObjectIds, decimals and binary data as strings, and dates as numbers, so a change of type alone is not seen.")
	aboutNames(c.projected, "What kafka.Project publishes for %s was neither compared nor deleted, since only that projector knows its keys.")
	aboutCount(c.index.verdicts[onlyExists], "Documents whose last record is an update without the document, so that only their existence was compared: %d.")
	aboutCount(c.index.verdicts[expired], "Documents whose last record retention may have removed, which is no finding: %d.")
	aboutCount(c.index.foreign+end.othersKeys, "Keys that have no document and whose last record this sink did not write, which are left alone: %d.")
	return sentences
}

func listOf(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListed], ", "), len(names)-maxListed)
	}
	return strings.Join(names, ", ")
}

// Findings implements pipeline.Verifier. A rebuild's walk may have no ID, which stands for the target's last. If the
// walk could not read the topics, the error says why.
func (s *Sink) Findings(ctx context.Context, stream string, walk pipeline.Walk) (pipeline.Findings, bool, error) {
	j, err := s.journal(stream)
	if err != nil {
		return pipeline.Findings{}, false, err
	}
	offsets, err := j.findings.offsetsOf(ctx, j, findingsKey(walk))
	if err != nil {
		return pipeline.Findings{}, false, fault(err)
	}
	for _, offset := range slices.Backward(offsets) {
		record, found, err := j.client.At(ctx, j.partition, offset)
		if err != nil {
			return pipeline.Findings{}, false, fault(err)
		}
		if !found || string(record.Key) != findingsKey(walk) {
			continue
		}
		f, err := decodeFindings(record)
		switch {
		case err != nil:
			return pipeline.Findings{}, false, fault(err)
		case walk.ID != "" && f.Walk != walk.ID:
			continue
		case f.Failure != nil:
			return pipeline.Findings{}, false, &recovery.Fault{Cause: f.Failure.Cause, Err: errors.New(f.Failure.Text), Remedy: f.Failure.Remedy}
		}
		return pipeline.Findings{
			Target: walk.Target, Checked: f.Checked, Limits: f.Limits,
			Missing: pipeline.Keys(f.Missing), Extra: pipeline.Keys(f.Extra), Different: pipeline.Keys(f.Different),
			Duplicate: pipeline.Keys(f.Duplicate), Unfit: pipeline.Keys(f.Unfit),
		}, true, nil
	}
	return pipeline.Findings{}, false, nil
}

func decodeFindings(r kafkawire.Stored) (f storedFindings, err error) {
	err = json.Unmarshal(r.Value, &f)
	if f.Format > findingsFormat {
		err = fmt.Errorf("a newer tidemark wrote it (format %d; this one reads %d)", f.Format, findingsFormat)
	}
	if err != nil {
		err = fmt.Errorf("%w: the checkpoint topic's record %q at offset %d: %w", checkpoint.ErrFormat, r.Key, r.Offset, err)
	}
	return f, err
}

// findingsFollower follows a checkpoint topic for the offsets of findings, so that it is read once for all targets.
type findingsFollower struct {
	mu      sync.Mutex
	next    int64
	offsets map[string][]int64 // by key, oldest first
}

func (f *findingsFollower) offsetsOf(ctx context.Context, j *journal, key string) ([]int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if exists, err := j.client.Exists(ctx, j.partition.Topic); err != nil || !exists {
		return nil, err
	}
	end, err := j.client.Committed(ctx, j.partition)
	if err != nil {
		return nil, err
	}
	if f.offsets == nil || end < f.next { // the topic has been made again
		f.next, f.offsets = 0, map[string][]int64{}
	}
	offsets := maps.Clone(f.offsets)
	extent, err := j.client.Scan(ctx, j.partition, f.next, end, func(r kafkawire.Stored) {
		if key := string(r.Key); strings.HasPrefix(key, findingsKeys) && r.Value != nil {
			kept := offsets[key]
			offsets[key] = append(slices.Clone(kept[max(0, len(kept)+1-keptFindings):]), r.Offset)
		}
	})
	if err != nil {
		return nil, err
	}
	f.next, f.offsets = extent.Stable, offsets
	return offsets[key], nil
}
