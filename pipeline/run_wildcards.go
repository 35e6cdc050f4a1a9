package pipeline

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/glob"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// refuseWildcards audits the source before the sink is prepared, if a name looks as if it was meant as a pattern. The
// holder's audit would reject it too, but by then its table would exist, without the origin column that a pattern needs.
func (s *stream) refuseWildcards(ctx context.Context) error {
	auditor, ok := s.feed.(Auditor)
	if !ok || s.history.established || s.history.opened {
		return nil
	}
	hasWildcard := func(name string) bool {
		_, has := glob.PatternFor(name)
		return has
	}
	if !hasWildcard(s.scope().Database) && !slices.ContainsFunc(s.sink.Needs(), func(n Need) bool { return hasWildcard(n.Collection) }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	_, err := auditor.Audit(ctx)
	if fault := faultWithCause(err, recovery.Misconfigured); fault != nil {
		return refuse(fault)
	}
	return nil // The holder audits again, and handles any other error.
}
