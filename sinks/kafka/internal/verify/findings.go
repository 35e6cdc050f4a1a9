package verify

import (
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
)

// storeFindings buffers the comparison's outcome for the checkpoint topic.
func (c *comparison) storeFindings(end progress) error {
	if c.failed() {
		return c.all.ledger.PutFailure(c.walk, c.failure)
	}
	found := pipeline.Findings{
		Checked: c.index.checked(), Limits: c.limits(end),
		Missing: c.index.keys(missing), Different: c.index.keys(different), Duplicate: c.index.keys(duplicate), Unfit: c.index.keys(unpublishable),
		Extra: pipeline.Keys{Count: end.extra.Count, First: slices.Sorted(slices.Values(end.extra.First))},
	}
	if c.walk.Mode == pipeline.WalkRepair && c.comparesLog() {
		first := slices.Concat(found.Missing.First, found.Different.First)
		found.Unrepaired = pipeline.Keys{Count: found.Missing.Count + found.Different.Count, First: first[:min(len(first), ledger.MaxNamed)]}
	}
	return c.all.ledger.PutFindings(c.walk, found)
}

// comparesLog reports whether the walk's collections are event logs, which share a target with no others.
func (c *comparison) comparesLog() bool {
	for _, t := range c.topics {
		if t.bridge.reader.Comparable(t.collections[0]).InOrder {
			return true
		}
	}
	return false
}

// limits returns a sentence for each thing that the walk could not compare or remove. None of them is a finding.
func (c *comparison) limits(end progress) []string {
	var shared, undeletable, skipsDeletes, renamed, scattered, untyped, sentences []string
	for of, t := range c.topics {
		collection := of.collection
		switch {
		case t.shared:
			shared = append(shared, t.name)
		case !t.bridge.reader.HasDeletes():
			undeletable = append(undeletable, t.name)
		case !t.bridge.reader.Comparable(collection).Deletes:
			skipsDeletes = append(skipsDeletes, collection.Match)
		case c.renamedTo[collection.Namespace]:
			renamed = append(renamed, collection.Match)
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
			sentences = append(sentences, fmt.Sprintf(sentence, namelist.Join(names)))
		}
	}
	aboutCount := func(n int64, sentence string) {
		if n > 0 {
			sentences = append(sentences, fmt.Sprintf(sentence, n))
		}
	}
	aboutNames(undeletable, "With unwrap: {deletes: drop} no delete is published, so keys whose documents are gone were not looked for in %s.")
	aboutNames(skipsDeletes, "The route of %s does not publish every delete, so keys whose documents are gone were not looked for.")
	aboutNames(shared, "Nothing was compared or deleted in %s, where the records of two collections or two bridges cannot be told apart.")
	aboutNames(renamed, "Keys whose documents are gone were not looked for in the topic of %s, because a collection was renamed to that name meanwhile. Run the command again.")
	aboutNames(scattered, "A document's records can be under several keys or in several partitions of %s, so only its newest by timestamp was compared.")
	aboutNames(untyped, "The unwrapped records of %s spell ObjectIds, decimals and binary data as strings, and dates as numbers, so a change of type alone is not seen.")
	aboutNames(c.projected, "What kafka.Project publishes for %s was neither compared nor deleted, since only that projector knows its keys.")
	aboutCount(c.index.results[onlyExists], "Documents whose last record is an update without the document, so that only their existence was compared: %d.")
	aboutCount(c.index.results[expired], "Documents that were not compared, because retention may have removed their last record: %d.")
	aboutCount(c.index.results[skipped], "Documents that differ from their last record or have none, where the route's operations leave out changes: %d.")
	aboutCount(c.index.results[replaced], "Documents that were not compared, because compaction keeps only the last record of a key that they share: %d.")
	if c.comparesLog() && c.index.results[missing]+c.index.results[different] > 0 {
		sentences = append(sentences, "A repair publishes no event of a log, because it would come after later ones. `tidemark rebuild` publishes all of them in order.")
	}
	aboutCount(c.index.foreign+end.othersKeys, "Keys that have no document and whose last record this sink did not write, which are left alone: %d.")
	return sentences
}

// missedDeletes returns a gap if the walk is a rebuild that could not publish all of its deletes. The gap is needed
// because no command reads the findings of a rebuild that the stream has started by itself.
func (c *comparison) missedDeletes() *checkpoint.Gap {
	if !c.walk.Rebuild || c.progress.stage == readingTopics { // The pipeline records a failure to read the topics.
		return nil
	}
	var renamed []string
	for i, p := range c.partitions {
		for _, collection := range p.topic.collections {
			if c.renamedTo[collection.Namespace] && p.topic.bridge.reader.Comparable(collection).Deletes && c.index.toRemove(i, deletedDocumentKey) > 0 {
				renamed = append(renamed, collection.Match)
			}
		}
	}
	gap := &checkpoint.Gap{By: "policy", From: c.all.now, To: c.all.now, At: time.Now().UTC()}
	switch {
	case c.failed():
		gap.Cause = string(c.failure.Cause)
		gap.Effect = fmt.Sprintf("The rebuild of %s has not published a delete for each document that is gone: %s. Fix that, and rebuild it again.",
			c.walk.Target, parking.Shorten(c.failure.Err.Error()))
	case len(renamed) > 0:
		gap.Cause = string(recovery.Invalidated)
		gap.Effect = fmt.Sprintf("The rebuild of %s has published no deletes for %s, because a collection was renamed to that name meanwhile. Rebuild it again.",
			c.walk.Target, namelist.Join(renamed))
	default:
		return nil
	}
	return gap
}
