// Package viewcompile turns a view's query into the SQL that keeps it.
package viewcompile

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
)

// Compile is a viewplan.Compiler.
func Compile(_ context.Context, _ *pgx.Conn, _ viewplan.Definition) (*viewplan.Plan, error) {
	return nil, &viewplan.Refusal{Reason: "views cannot be compiled yet", Remedy: "Remove the view"}
}
