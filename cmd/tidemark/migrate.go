package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

func (a *app) migrateCommand() *cobra.Command {
	var onlyPrint bool
	cmd := &cobra.Command{
		Use:     "migrate [SINK]",
		Short:   "Create or upgrade the tables and topics that run needs",
		Example: "  tidemark migrate\n  tidemark migrate readmodel --print | psql \"$ADMIN_URL\"",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withStreams(false, func(ctx context.Context, _ *setup, streams []stream) error {
			var failures error
			for _, s := range streams {
				if onlyPrint {
					fmt.Fprint(a.out, s.script())
				} else if err := s.migrate(ctx); err != nil {
					failures = errors.Join(failures, fmt.Errorf("stream %s: %w", s.name, err))
				} else {
					fmt.Fprintf(a.out, "%s: up to date\n", s.name)
				}
			}
			return failures
		}),
	}
	cmd.Flags().BoolVar(&onlyPrint, "print", false, "print the SQL or the Kafka commands for an administrator to run, without connecting")
	return cmd
}
