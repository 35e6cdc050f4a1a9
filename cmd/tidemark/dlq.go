package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func (a *app) dlqCommand() *cobra.Command {
	list := &cobra.Command{
		Use:     "list [SINK]",
		Short:   "List the parked events; this works without a running process",
		Example: "  tidemark dlq list\n  tidemark dlq list readmodel --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withLedgers(false, func(ctx context.Context, streams []stream) error {
			return listParked(ctx, a.out, streams, a.asJSON)
		}),
	}
	cmd := &cobra.Command{Use: "dlq", Short: "List, retry or drop parked events (the dead letter queue)", Args: cobra.NoArgs, RunE: needsSubcommand}
	cmd.AddCommand(a.addLedgerFlags(a.addJSONFlag(list)),
		a.parkedActionCommand("retry", "Apply parked events again; those that still fail stay parked", pipeline.RetryParked),
		a.addLedgerFlags(a.parkedActionCommand("drop", "Delete parked events without applying them, and record a gap", pipeline.DropParked)))
	return cmd
}

// parkedAction is pipeline.RetryParked or pipeline.DropParked.
type parkedAction func(context.Context, string, pipeline.Source, pipeline.Sink, []int64, ...pipeline.Option) error

func (a *app) parkedActionCommand(verb, short string, act parkedAction) *cobra.Command {
	var numbers []int64
	cmd := &cobra.Command{
		Use:     verb + " [SINK]",
		Short:   short,
		Example: fmt.Sprintf("  tidemark dlq %[1]s\n  tidemark dlq %[1]s readmodel --number 7,8", verb),
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withLedgers(true, func(ctx context.Context, streams []stream) error {
			if len(numbers) > 0 && len(streams) > 1 {
				return a.usageError(errors.New("each stream numbers its own parked events; name the stream as `tidemark dlq list` shows it"))
			}
			reports, failures := forEachStream(a, streams, func(s stream) (string, error) {
				before, err := pipeline.ReadStatus(ctx, s.name, s.sink)
				if err == nil && (before.Parked > 0 || len(numbers) > 0) {
					err = act(ctx, s.name, s.source, s.sink, numbers, s.options...)
				}
				if err != nil {
					return "", err
				}
				after, err := pipeline.ReadStatus(ctx, s.name, s.sink)
				return fmt.Sprintf("%s: %d parked before the %s, %d now\n", s.name, before.Parked, verb, after.Parked), err
			})
			fmt.Fprint(a.out, strings.Join(reports, ""))
			return failures
		}),
	}
	cmd.Flags().Int64SliceVar(&numbers, "number", nil, "only the events with these numbers, as dlq list shows them")
	return cmd
}
