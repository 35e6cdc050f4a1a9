package ledger

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// StreamOf returns the name of the stream that a checkpoint topic belongs to, or "" if no stream has used it.
func (c *Cluster) StreamOf(ctx context.Context, topic string) (string, error) {
	t := &Topic{Name: topic, Cluster: c, client: c.Client, partition: kafkawire.Partition{Topic: topic}}
	tail, err := t.readTail(ctx, t.client.End)
	if err != nil {
		return "", err
	}
	return tail.holder.record.Stream, nil
}

// Forgotten returns the state of a stream whose ledger has been removed. The numbers of its event logs may be millions,
// so they are not deleted, but no longer count.
func (s *State) Forgotten() State {
	first := s.FirstLogGeneration
	for _, generation := range s.LogGenerations {
		first = max(first, generation)
	}
	return State{header: s.header, Parked: ParkedCount{Last: s.Parked.Last}, FirstLogGeneration: first + 1}
}

// ForgottenKeys returns the keys that are deleted with a stream's ledger. The ids of its producers stay, so that a
// later stream of the same name may publish deletes for the keys that this one has published.
func (t *Topic) ForgottenKeys(ctx context.Context) ([]string, error) {
	tail, err := t.ReadStable(ctx)
	if err != nil {
		return nil, err
	}
	prefixes, keys := []string{parkedPrefix, ownerPrefix, usagePrefix, findingsPrefix}, map[string]bool{}
	_, err = t.scan(ctx, 0, tail.Extent.End, func(r kafkawire.Stored) error {
		key := string(r.Key)
		if r.Value == nil {
			delete(keys, key)
		} else if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			keys[key] = true
		}
		return nil
	})
	return slices.Sorted(maps.Keys(keys)), err
}

// DeleteForgotten buffers tombstones for some of the ForgottenKeys.
func (w *Writer) DeleteForgotten(keys []string) error { return w.delete(keys...) }

// Clear frees the stream's topics for the process's other streams.
func (r *Reservations) Clear() {
	registry.Lock()
	defer registry.Unlock()
	clear(r.reserved)
	clear(r.checked)
}
