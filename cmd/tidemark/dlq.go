package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
		a.parkedActionCommand("retry", "Apply parked events again; those that still fail stay parked", pipeline.RetryParked, nil),
		a.addYesFlag(a.addLedgerFlags(a.parkedActionCommand("drop", "Delete parked events without applying them, and record a gap", pipeline.DropParked, a.confirmDrop))))
	return cmd
}

// parkedAction is pipeline.RetryParked or pipeline.DropParked.
type parkedAction func(context.Context, string, pipeline.Source, pipeline.Sink, []int64, ...pipeline.Option) error

// confirmDrop asks before the parked events with these numbers, or all, are dropped. It refuses if more have been parked
// while it waited for the answer, because the operator has not agreed to lose those.
func (a *app) confirmDrop(ctx context.Context, streams []stream, numbers []int64) error {
	describe := func() (effects []string) {
		for _, s := range streams {
			count := int64(len(numbers))
			if count == 0 {
				status, _ := pipeline.ReadStatus(ctx, s.name, s.sink) // the drop itself reports an error
				count = status.Parked
			}
			if count > 0 {
				effects = append(effects, fmt.Sprintf("This deletes %s of %s, and records a gap. Those changes never take effect.", countOf(count, "parked event"), s.name))
			}
		}
		return effects
	}
	effects := describe()
	if err := a.confirm(ctx, effects...); err != nil {
		return err
	}
	if a.asks() && !slices.Equal(effects, describe()) {
		return errors.New("the parked events have changed since the question was asked, so nothing was dropped; list them again, and choose with --number")
	}
	return nil
}

// parkedActionCommand returns the command for an action. confirm may be nil.
func (a *app) parkedActionCommand(verb, short string, act parkedAction, confirm func(context.Context, []stream, []int64) error) *cobra.Command {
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
			if confirm != nil {
				if err := confirm(ctx, streams, numbers); err != nil {
					return err
				}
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
