package pipeline

import (
	"context"
	"slices"
	"strings"
)

// OriginSet is a set of origins. See Need.Origins. Two sets can be compared with ==.
type OriginSet struct {
	// joined has the sorted origins, each followed by a NUL, which no collection's name contains.
	joined string
}

// NewOriginSet returns the set of these origins.
func NewOriginSet(origins ...string) OriginSet {
	if len(origins) == 0 {
		return OriginSet{}
	}
	return OriginSet{strings.Join(distinct(origins), "\x00") + "\x00"}
}

// IsZero reports whether the set is empty.
func (s OriginSet) IsZero() bool { return s.joined == "" }

// List returns the origins in order.
func (s OriginSet) List() []string {
	parts := strings.Split(s.joined, "\x00")
	return parts[:len(parts)-1]
}

// Has reports whether the origin is in the set.
func (s OriginSet) Has(origin string) bool { return slices.Contains(s.List(), origin) }

// OriginKeeper is a Sink with targets that keep the documents of many collections apart. See Need.Origins.
type OriginKeeper interface {
	// Origins returns the origins of which a target has any document.
	Origins(ctx context.Context, target string) ([]string, error)
}
