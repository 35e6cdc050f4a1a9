package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	findingsPrefix = "findings/"
	// keptFindings is how many walks with the same key can be looked up, until compaction keeps only the last.
	keptFindings = 5
	// MaxNamed is the most documents that findings name of each kind.
	MaxNamed = 1000
)

// findingsRecord tells the command that requested a walk what the holder has found.
type findingsRecord struct {
	header
	Walk      string     `json:"walk"`
	Checked   int64      `json:"checked"`
	Missing   storedKeys `json:"missing,omitzero"`
	Extra     storedKeys `json:"extra,omitzero"`
	Different storedKeys `json:"different,omitzero"`
	Duplicate storedKeys `json:"duplicate,omitzero"`
	Unfit     storedKeys `json:"unfit,omitzero"`
	Limits    []string   `json:"limits,omitempty"`
	// Failure is set instead of the counts if the walk failed.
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
		return findingsPrefix + "rebuild/" + walk.Target
	}
	return findingsPrefix + string(walk.Mode) + "/" + walk.Target
}

// PutFindings buffers a walk's findings, with as many names of documents as fit in one record.
func (w *Writer) PutFindings(walk pipeline.Walk, found pipeline.Findings) error {
	f := findingsRecord{
		header: w.header, Walk: walk.ID, Checked: found.Checked, Limits: found.Limits,
		Missing: storedKeys(found.Missing), Extra: storedKeys(found.Extra), Different: storedKeys(found.Different),
		Duplicate: storedKeys(found.Duplicate), Unfit: storedKeys(found.Unfit),
	}
	for named := MaxNamed; ; named /= 2 {
		for _, keys := range []*storedKeys{&f.Missing, &f.Extra, &f.Different, &f.Duplicate, &f.Unfit} {
			keys.First = keys.First[:min(len(keys.First), named)]
		}
		data, err := json.Marshal(f)
		if err != nil || len(data) <= w.maxPayloadBytes() || named == 0 {
			return put(w, findingsKey(walk), f)
		}
	}
}

// PutFailure buffers the reason why a walk has no findings.
func (w *Writer) PutFailure(walk pipeline.Walk, fault *recovery.Fault) error {
	failure := &storedFailure{Cause: fault.Cause, Text: parking.Shorten(fault.Err.Error()), Remedy: fault.Remedy}
	return put(w, findingsKey(walk), findingsRecord{header: w.header, Walk: walk.ID, Failure: failure})
}

// Findings returns what a walk has found, and whether it has ended. A walk with no ID stands for the target's last
// walk of that kind. If the walk failed, the error says why.
func (t *Topic) Findings(ctx context.Context, walk pipeline.Walk) (pipeline.Findings, bool, error) {
	offsets, err := t.findingsOffsets(ctx, findingsKey(walk))
	if err != nil {
		return pipeline.Findings{}, false, err
	}
	for _, offset := range slices.Backward(offsets) {
		record, found, err := t.client.At(ctx, t.partition, offset)
		if err != nil {
			return pipeline.Findings{}, false, err
		}
		if !found || string(record.Key) != findingsKey(walk) {
			continue
		}
		f, err := decode[findingsRecord](record, recordFormat)
		switch {
		case err != nil:
			return pipeline.Findings{}, false, err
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

// findingsOffsets returns the offsets of the last few committed records with the key, oldest first.
func (t *Topic) findingsOffsets(ctx context.Context, key string) ([]int64, error) {
	c := &t.inventory
	c.mu.Lock()
	defer c.mu.Unlock()
	err := t.scanInventory(ctx, t.client.Committed) // Unlike End, Committed waits for the last commit's marker.
	return slices.Clone(c.findings[key]), err
}
