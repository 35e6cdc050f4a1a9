package main

import (
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// refuseSharedTables changes the plan of a sink that would fill an earlier sink's table from another collection. A run
// finds that in the ledger, once the first of the two has reserved the table. A plan reserves nothing, so it compares the
// sinks' settings.
func refuseSharedTables(results []planResult) {
	for i := range results {
		later := &results[i]
		for _, earlier := range results[:i] {
			table := contestedTable(earlier.stream.config.Postgres, later.stream.config.Postgres)
			if table == "" || earlier.hasProblems() || later.hasProblems() { // the ledger may have stopped one of the two already
				continue
			}
			fault := &recovery.Fault{
				Cause:  recovery.Misconfigured,
				Err:    fmt.Errorf("the stream %s would fill the table %s from another collection, and only the first of the two to start may run", earlier.stream.name, table),
				Remedy: "Give each collection a table of its own, or list them all in the from of one table that has an origin",
			}
			later.Outcome = pipeline.Outcome{Decision: pipeline.DecisionRefuse, Cause: fault.Cause, Runbook: fault.Error()}
		}
	}
}

// contestedTable returns a table that two sinks with one URL fill from different collections, or "".
func contestedTable(a, b config.Postgres) string {
	if a.URL != b.URL {
		return ""
	}
	for _, x := range a.Tables {
		for _, y := range b.Tables {
			otherDatabase := x.Database != "" && y.Database != "" && x.Database != y.Database
			if x.Schema == y.Schema && x.Name == y.Name && (x.Collection != y.Collection || otherDatabase) {
				return strings.TrimPrefix(x.Schema+"."+x.Name, ".")
			}
		}
	}
	return ""
}
