// Package settings describes a mapping in the words of its configuration, so that the command plan can say how two
// mappings differ. A fingerprint says only that they do. Descriptions are stored, but no decision depends on them.
package settings

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
)

// Description holds the value of each setting by its name, such as "the column total" or "topic_prefix".
type Description map[string]string

const digestPrefix = "#"

// Set adds a setting, unless its value is empty.
func (d Description) Set(name, value string) {
	if value != "" {
		d[name] = value
	}
}

// Digest returns a value that can be compared but is never shown. Use it for text that may be private, such as a filter's
// operand.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return digestPrefix + hex.EncodeToString(sum[:4])
}

// Difference is a setting that two descriptions disagree about.
type Difference struct {
	Name string
	// Change is "added", "removed" or "changed".
	Change string
	// Was and Now are empty if the setting is absent there, or if its value is a Digest.
	Was, Now string
}

// Compare returns the differences in the order of their names.
func Compare(was, now Description) (differences []Difference) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(now))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		before, existed := was[name]
		after, exists := now[name]
		d := Difference{Name: name, Change: "changed", Was: shown(before), Now: shown(after)}
		switch {
		case !existed:
			d.Change = "added"
		case !exists:
			d.Change = "removed"
		case before == after:
			continue
		}
		differences = append(differences, d)
	}
	return differences
}

func shown(value string) string {
	if strings.HasPrefix(value, digestPrefix) {
		return ""
	}
	return value
}
