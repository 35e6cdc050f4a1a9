// Package view keeps the sink's views equal to their queries, by the plans that the package viewcompile makes.
//
// A view's inputs have statement triggers, so that no way of writing them is missed. In a transaction that keeps the view,
// they copy the old and new rows into temporary tables, and the plan's upkeep applies those before the commit. In any other
// transaction they add a mark to tidemark.view_marks. A marked incremental view is stale, and is left alone until it has
// been filled again. No transaction keeps a full view, so its marks say that a refresh is due.
//
// What a transaction keeps is decided by functions in the schema tidemark, from the table tidemark.views and under a lock.
// So it does not depend on what a process has declared or has last seen.
package view

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const ledgerSchema = "tidemark"

// Set holds the views that a sink declares. It is safe for concurrent use once they have been added.
type Set struct {
	Views  []*View
	Tables *table.Set
	Pool   *wire.Pool
	// Locate says how the binary reaches a stream in this database, for advice.
	Locate func(stream string) pipeline.Location

	// compiling lets one query be compiled at a time, since the parser needs much memory.
	compiling sync.Mutex
}

// View is a declared view.
type View struct {
	pipeline.View
	spec viewplan.Spec
	// compiled is the plan that was last found to be valid, or nil.
	compiled atomic.Pointer[compiled]
	// searchTooLong says that a search for bad documents has run out of time, so that this process makes no other.
	searchTooLong atomic.Bool
}

// Add adds a view even if it returns an error, so that a sink can list its targets before it refuses to start.
func (set *Set) Add(spec viewplan.Spec) (*View, error) {
	v := &View{spec: spec, View: pipeline.View{
		Name: strings.Join(spec.Name, "."), Version: spec.Version, Full: spec.Full, Every: spec.Every,
		Mapping: "view " + digest(fmt.Sprintf("%q %q %t", spec.SQL, spec.Key, spec.Full)),
	}}
	err := cmp.Or(spec.Invalid, table.Name(spec.Name).Validate())
	switch {
	case err != nil:
	case set.Find(v.Name) != nil:
		err = errors.New("two views have that name")
	case table.Name(spec.Name).Schema() == ledgerSchema:
		err = errors.New("the schema tidemark is only for the ledger")
	case strings.ContainsRune(spec.SQL, 0):
		err = errors.New("its query has a NUL")
	}
	set.Views = append(set.Views, v)
	return v, err
}

// Find returns the view with this target's name, or nil.
func (set *Set) Find(name string) *View {
	if at := slices.IndexFunc(set.Views, func(v *View) bool { return v.Name == name }); at >= 0 {
		return set.Views[at]
	}
	return nil
}

// table returns the qualified name of the view's table. home is the first schema of the search path.
func (v *View) table(home string) pgx.Identifier { return qualify(table.Name(v.spec.Name), home) }

func qualify(name table.Name, home string) pgx.Identifier {
	return pgx.Identifier{cmp.Or(name.Schema(), home), name.Bare()}
}

func (v *View) misconfigured(reason, remedy string) error {
	return &recovery.Fault{Cause: recovery.Misconfigured, Err: fmt.Errorf("the view %s: %s", v.Name, reason), Remedy: remedy}
}

// keyOf returns the key of the view with this qualified name.
func keyOf(name pgx.Identifier) string { return digest(name.Sanitize()) }

// digest returns 16 hexadecimal digits.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:8])
}
