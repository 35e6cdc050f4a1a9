package viewplan

import (
	"time"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Spec is all that the package views tells the sink about a view.
type Spec struct {
	// Definition has no ID. The sink chooses one for each plan.
	Definition
	// Indexes are those that the user has asked for. Changing them does not require a new fill.
	Indexes []mapping.Index
	// Every is the least time between two refreshes of a full view.
	Every   time.Duration
	Version int
	Compile Compiler
	// Invalid is what is wrong with the view's options, if anything.
	Invalid error
}
