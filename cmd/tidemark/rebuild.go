package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func (a *app) rebuildCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rebuild [SINK[.TABLE]]",
		Short: "Make the live tables or topics right again from the source",
		Long: "Copy the source again into the live tables, add the columns of a changed mapping, and remove the rows that are no " +
			"longer there, while readers read and changes flow. For Kafka, publish each document again, and a delete for " +
			"each key whose document is gone. A rebuild that is interrupted goes on where it was.",
		Example: "  tidemark rebuild\n  tidemark rebuild readmodel.orders",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.wired(cmd.Context(), true, func(w *wiring) error {
				sinks, tables := splitTarget(w.streams, args)
				streams, err := a.chooseStreams(w.streams, sinks)
				if err != nil {
					return err
				}
				reports, failures := each(a, streams, func(s stream) (string, error) {
					advice, err := pipeline.Rebuild(cmd.Context(), s.name, w.source(), s.sink, tables, s.options...)
					report := fmt.Sprintf("%s: rebuilt %s\n", s.name, printable(cmp.Or(strings.Join(tables, ""), "everything")))
					if len(advice) > 0 {
						report += "The mapping no longer fills these. To remove them, run:\n" + strings.Join(advice, "\n") + "\n"
					}
					if err != nil {
						return "", err
					}
					parked, err := countParked(cmd.Context(), s, w.source())
					if parked > 0 {
						report += fmt.Sprintf("%s: parked events: %d. What their documents had in the sink stays as it was, "+
							"except for masked values; see `tidemark dlq list`\n", s.name, parked)
					}
					return report, err
				})
				fmt.Fprint(a.out, strings.Join(reports, ""))
				return failures
			})
		},
	}
}

// countParked sums over a sink's ledgers, of which a log has one for each partition.
func countParked(ctx context.Context, s stream, source pipeline.Source) (parked int64, err error) {
	parts, err := pipeline.Streams(ctx, s.name, source, s.sink, s.options...)
	if err != nil {
		return 0, err
	}
	for _, part := range parts {
		status, err := pipeline.ReadStatus(ctx, part.Name, s.sink)
		if err != nil {
			return 0, err
		}
		parked += status.Parked
	}
	return parked, nil
}

// splitTarget reads SINK.TABLE, where a table's name may have a dot of its own.
func splitTarget(streams []stream, args []string) (sinks, tables []string) {
	for _, arg := range args {
		for _, s := range streams {
			if arg == s.sinkName {
				return args, nil
			}
			if table, ok := strings.CutPrefix(arg, s.sinkName+"."); ok {
				sinks, tables = []string{s.sinkName}, []string{table}
			}
		}
	}
	if sinks == nil {
		return args, nil
	}
	return sinks, tables
}
