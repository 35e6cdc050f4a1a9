// Package namelist lists names in a message, without letting the message grow with their number.
package namelist

import (
	"fmt"
	"slices"
	"strings"
)

const maxListed = 20

// Join lists the distinct names in sorted order. It only counts those beyond the first twenty.
func Join(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListed], ", "), len(names)-maxListed)
	}
	return strings.Join(names, ", ")
}
