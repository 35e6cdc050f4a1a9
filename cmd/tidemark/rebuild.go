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
	var origins originFlag
	return a.addYesFlag(origins.addTo(&cobra.Command{
		Use:   "rebuild [SINK[.TABLE]]",
		Short: "Rebuild tables or topics from the source, in place",
		Long: "Copy the source again while the stream keeps running. An interrupted rebuild resumes where it stopped.\n" +
			"In Postgres, it rewrites the rows of the live tables, adds the columns of a changed mapping, and deletes the\n" +
			"rows whose documents are gone. The tables stay readable throughout. A view is computed again from its tables.\n" +
			"In Kafka, it publishes a record for each document, and a delete for each key whose document is gone.",
		Example: "  tidemark rebuild\n  tidemark rebuild readmodel.orders\n  tidemark rebuild --origin acme",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withSetup(true, func(ctx context.Context, env *setup, args []string) error {
			sinks, tables := splitTarget(env.streams, args)
			streams, err := a.selectStreams(env, env.streams, sinks)
			if err == nil {
				streams, err = origins.limit(streams)
			}
			if err == nil {
				err = a.confirm(ctx, describeRebuilds(streams, tables, origins)...)
			}
			if err != nil {
				return err
			}
			reports, failures := forEachStream(a, streams, func(s stream) (string, error) {
				return rebuild(ctx, s, tables, origins)
			})
			fmt.Fprint(a.out, strings.Join(reports, ""))
			return failures
		}),
	}))
}

// describeRebuilds says what a rebuild of these tables, or of all, does to each stream.
func describeRebuilds(streams []stream, tables, origins []string) (effects []string) {
	for _, s := range streams {
		what, effect := "every table", "Rows are rewritten from the source, those without a document are deleted, and columns that are no longer mapped are emptied."
		if s.toKafka {
			what, effect = "every topic", "Consumers get a record for each document again, and a delete for each key whose document is gone."
		}
		effects = append(effects, fmt.Sprintf("This rebuilds %s%s in %s. %s", cmp.Or(strings.Join(tables, ""), what), ofOrigins(origins), s.name, effect))
	}
	return effects
}

// rebuild rebuilds the given tables of a stream, or all of its targets, and returns the text to print.
func rebuild(ctx context.Context, s stream, tables, origins []string) (string, error) {
	advice, err := pipeline.Rebuild(ctx, s.name, s.file.source(), s.sink, tables, s.options...)
	if err != nil {
		return "", err
	}
	report := fmt.Sprintf("%s: rebuilt %s\n", s.name, printable(cmp.Or(strings.Join(tables, ""), "everything"))+ofOrigins(origins))
	report += describeAdvice(advice)
	parked, err := countParked(ctx, s, s.file.source())
	if parked > 0 {
		effect := "The rows of their documents were not changed, except for masked values"
		if s.toKafka {
			effect = "No new records were published for their documents"
		}
		report += fmt.Sprintf("%s: parked events: %d. %s; see `tidemark dlq list`\n", s.name, parked, effect)
	}
	return report, err
}

// describeAdvice returns the lines to print for a rebuild's advice, each item of which is either sentences or SQL.
func describeAdvice(advice []string) string {
	var notices, statements strings.Builder
	for _, item := range advice {
		if strings.HasSuffix(item, ";") {
			statements.WriteString(item + "\n")
		} else {
			notices.WriteString(item + "\n")
		}
	}
	if statements.Len() == 0 {
		return notices.String()
	}
	return notices.String() + "Some columns or tables are no longer mapped. To remove them, run:\n" + statements.String()
}

// countParked returns the number of a sink's parked events. With a Kafka source, it adds up those of all partitions.
func countParked(ctx context.Context, s stream, source pipeline.Source) (parked int64, err error) {
	partitions, err := pipeline.Streams(ctx, s.name, source, s.sink, s.options...)
	if err != nil {
		return 0, err
	}
	for _, partition := range partitions {
		status, err := pipeline.ReadStatus(ctx, partition.Name, s.sink)
		if err != nil {
			return 0, err
		}
		parked += status.Parked
	}
	return parked, nil
}
