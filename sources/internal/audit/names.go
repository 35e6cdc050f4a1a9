// Package audit finds the names and paths in a configuration that match nothing in the source. It tells a likely
// misspelling from the name of a collection that may be created later. It does no I/O.
package audit

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/width"
)

// OtherSpelling returns the first of the existing names that differs from name only in letter case, in
// width (such as full-width Latin letters), or in how its accents are encoded.
func OtherSpelling(name string, existing []string) (string, bool) {
	folded := fold(name)
	for _, other := range existing {
		if other != name && fold(other) == folded {
			return other, true
		}
	}
	return "", false
}

// List joins names for a message. It only counts the names beyond the first twenty.
func List(names []string) string {
	const maxListed = 20
	if len(names) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListed], ", "), len(names)-maxListed)
	}
	return strings.Join(names, ", ")
}

// fold returns the same text for all names that differ only as OtherSpelling allows.
func fold(name string) string {
	return norm.NFC.String(cases.Fold().String(width.Fold.String(name)))
}

// withinOneLetter reports whether two names are equal, once folded, but for one letter that was added,
// removed or replaced.
func withinOneLetter(a, b string) bool {
	return levenshtein.ComputeDistance(fold(a), fold(b)) <= 1
}
