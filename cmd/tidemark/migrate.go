package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

func (a *app) migrateCommand() *cobra.Command {
	var onlyPrint bool
	cmd := &cobra.Command{
		Use:     "migrate",
		Short:   "Create or upgrade the tables that run needs",
		Example: "  tidemark migrate\n  tidemark migrate --print | psql \"$ADMIN_URL\"",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.wired(cmd.Context(), false, func(w *wiring) error {
				var failures error
				for _, s := range w.streams {
					if onlyPrint {
						fmt.Fprintf(a.out, "-- For the database of the stream %s.\n%s", printable(s.name), s.sink.Script())
					} else if err := s.sink.Prepare(cmd.Context()); err != nil {
						failures = errors.Join(failures, fmt.Errorf("stream %s: %w", s.name, err))
					} else {
						fmt.Fprintf(a.out, "%s: up to date\n", s.name)
					}
				}
				return failures
			})
		},
	}
	cmd.Flags().BoolVar(&onlyPrint, "print", false, "print the SQL for an administrator, and connect to nothing")
	return cmd
}
