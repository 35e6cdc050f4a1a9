package audit

import (
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/glob"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

const originAdvice = "A table that is filled from a pattern also needs an origin column, as in origin: tenant"

// RejectWildcards returns a fault of cause Misconfigured if the name of a collection that does not exist was meant as
// a pattern. MongoDB allows a * in a name, so the name of an existing collection must not be passed.
func RejectWildcards(scope watch.Scope, name string) error {
	ns := scope.Namespace(name)
	pattern, ok := glob.PatternFor(name)
	remedy := fmt.Sprintf("To select many collections, write the pattern %s in its place", pattern)
	if _, inDatabase := glob.PatternFor(scope.Database); inDatabase {
		pattern, ok = glob.PatternFor(ns.String())
		remedy = fmt.Sprintf("To select many databases, remove database from the source, and write the pattern %s in place of %s", pattern, name)
	} else if scope.Database != "" && watch.ParseNamespace(name).Collection != "" {
		remedy += ", and if that begins with a database's name, remove database from the source"
	}
	if !ok {
		return nil
	}
	return &recovery.Fault{Cause: recovery.Misconfigured,
		Err:    fmt.Errorf("the source has no collection %s: a name has no wildcards, and a pattern is a regular expression between slashes", ns),
		Remedy: remedy + ". " + originAdvice + ". If one collection with this very name is meant, create it first"}
}
