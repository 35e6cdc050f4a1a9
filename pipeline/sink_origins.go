package pipeline

import (
	"context"
	"encoding/json"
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

// MarshalJSON returns an array of strings.
func (s OriginSet) MarshalJSON() ([]byte, error) { return json.Marshal(s.List()) }

// UnmarshalJSON reads the form of MarshalJSON.
func (s *OriginSet) UnmarshalJSON(data []byte) error {
	var origins []string
	err := json.Unmarshal(data, &origins)
	*s = NewOriginSet(origins...)
	return err
}

// OriginKeeper is a Sink with targets that keep the documents of many collections apart. See Need.Origins.
type OriginKeeper interface {
	// Origins returns the origins of which a target has any document.
	Origins(ctx context.Context, target string) ([]string, error)
}

// OriginSource says from what a stream fills a target with origins. See Reservation.
type OriginSource struct {
	// Selection describes the names and patterns of the target's needs. It is the same for all the streams of a group.
	Selection string
	// OriginOf returns a collection's origin, or "" if the target does not select the collection.
	OriginOf func(Namespace) string
}

// CollectionLister is a Copier that can tell which collections exist. A target with origins needs one, or a Replayer.
type CollectionLister interface {
	// ListCollections returns the collections that exist among those with these names, or among all in the source's
	// scope if names is nil. It omits views, and spells the names as a Need does.
	ListCollections(ctx context.Context, names []string) ([]string, error)
}
