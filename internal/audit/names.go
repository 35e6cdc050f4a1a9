// Package audit finds the names in a configuration that match nothing in the source, and tells a likely
// misspelling from a name whose collection may come later. It does no I/O.
package audit

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/width"
)

// maxListed is how many names one message gives.
const maxListed = 20

// Respelling returns the first of the existing names that differs from name only in letter case, in
// width (such as full-width Latin letters), or in how its accents are encoded.
func Respelling(name string, existing []string) (string, bool) {
	folded := fold(name)
	for _, other := range existing {
		if other != name && fold(other) == folded {
			return other, true
		}
	}
	return "", false
}

// List joins names for a message. Past a limit it only counts them.
func List(names []string) string {
	if len(names) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListed], ", "), len(names)-maxListed)
	}
	return strings.Join(names, ", ")
}

// fold returns the same text for all names that differ only as Respelling allows.
func fold(name string) string {
	return norm.NFC.String(cases.Fold().String(width.Fold.String(name)))
}

// withinOneLetter reports whether two names are equal, once folded, but for one letter that was added,
// left out or replaced.
func withinOneLetter(a, b string) bool {
	return levenshtein.ComputeDistance(fold(a), fold(b)) <= 1
}
