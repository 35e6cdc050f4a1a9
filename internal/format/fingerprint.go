package format

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// fingerprintBytes is short, because a fingerprint is stored with every commit.
const fingerprintBytes = 6

// Fingerprint returns a pipeline.Need's Mapping: it differs between options that give other topics, keys or
// values, however their defaults are spelt. It leaves out what is excluded, which the pipeline compares
// collection by collection. The sink adds any settings of its own that change its output, as words without spaces.
//
// Ledgers store it. So a new option may add a word only when it is not at its default, or every stream would halt.
func (o Options) Fingerprint(sinkSettings ...string) string {
	words := []string{"format=" + cmp.Or(o.Format, Tidemark), "prefix=" + o.TopicPrefix}
	if o.Canonical {
		words = append(words, "canonical")
	}
	if o.Schemas {
		words = append(words, "schemas")
	}
	if o.Unwrap != "" {
		words = append(words, "unwrap="+o.Unwrap)
	}
	if o.DocumentKey {
		words = append(words, "document-key")
	}
	if o.writesTombstones() {
		words = append(words, "tombstones")
	}
	sum := sha256.Sum256([]byte(strings.Join(append(words, sinkSettings...), " ")))
	return hex.EncodeToString(sum[:fingerprintBytes])
}

// writesTombstones reports whether a delete gives a tombstone.
func (o Options) writesTombstones() bool {
	return o.tombstonesOr(o.Unwrap == DeletesTombstone || (o.Format == Debezium && o.Unwrap == ""))
}
