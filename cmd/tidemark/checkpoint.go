package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/offsets"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func (a *app) checkpointCommand() *cobra.Command {
	var timeFlag string
	var at time.Time
	skip := &cobra.Command{
		Use:     "skip [SINK]",
		Short:   "Skip the event that halted a stream, so that it can continue",
		Example: "  tidemark checkpoint skip\n  tidemark checkpoint skip readmodel --yes",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.moveCheckpoint(true, func(ctx context.Context, s stream, confirm pipeline.Confirm) error {
			return pipeline.Skip(ctx, s.name, s.source, s.sink, confirm, s.options...)
		}),
	}
	set := &cobra.Command{
		Use:     "set [SINK] --time T",
		Short:   "Move the checkpoint of a stopped stream to a given time",
		Example: "  tidemark checkpoint set --time 2026-01-02T03:04:05Z",
		Args:    cobra.MaximumNArgs(1),
		PreRunE: func(*cobra.Command, []string) (err error) {
			at, err = time.Parse(time.RFC3339, strings.ToUpper(timeFlag))
			if err != nil {
				return fmt.Errorf("--time is %q; expected an RFC 3339 time with its zone, such as 2026-01-02T03:04:05Z", timeFlag)
			}
			return nil
		},
		RunE: a.moveCheckpoint(false, func(ctx context.Context, s stream, confirm pipeline.Confirm) error {
			return pipeline.Seek(ctx, s.name, s.source, s.sink, at, confirm, s.options...)
		}),
	}
	set.Flags().StringVar(&timeFlag, "time", "", "the RFC 3339 time `T`; fractions of a second are ignored")
	cmd := &cobra.Command{Use: "checkpoint", Short: "Move a stream's checkpoint by hand", Args: cobra.NoArgs, RunE: needsSubcommand}
	cmd.PersistentFlags().BoolVarP(&a.confirmed, "yes", "y", false, "do not ask for confirmation")
	cmd.AddCommand(a.addLedgerFlags(skip), set, a.importCommand())
	return cmd
}

// moveCheckpoint calls move for one sink's stream, with a function that asks the operator to confirm. With a Kafka
// source it does so for each partition, or only for the halted ones if onlyHalted is set.
func (a *app) moveCheckpoint(onlyHalted bool, move func(context.Context, stream, pipeline.Confirm) error) runFunc {
	return a.withLedgers(true, func(ctx context.Context, streams []stream) error {
		if streams[0].sinkName != streams[len(streams)-1].sinkName {
			return a.sinkRequired(streams)
		}
		if onlyHalted && len(streams) > 1 {
			statuses, err := readStatuses(ctx, streams)
			if err != nil {
				return err
			}
			streams = haltedStreams(streams, statuses)
		}
		for _, s := range streams {
			confirm := func(status pipeline.Status, gap checkpoint.Gap) error {
				if hasHalted(status) {
					fmt.Fprintf(a.out, "%s is %s: %s\n\n", s.name, status.State, printable(status.Runbook))
				}
				fmt.Fprintln(a.out, printable(gap.Effect))
				if a.confirmed {
					return nil
				}
				return a.askToContinue(ctx)
			}
			if err := move(ctx, s, confirm); err != nil {
				return err
			}
			if s.source == nil {
				fmt.Fprintf(a.out, "The skip is stored. Start the program again, and it continues %s from there.\n", s.name)
			} else {
				fmt.Fprintf(a.out, "The checkpoint was moved, and a gap was recorded. The next `tidemark run` continues %s from there.\n", s.name)
			}
		}
		return nil
	})
}

// hasHalted reports whether the stream is halted, or was so when it was paused.
func hasHalted(status pipeline.Status) bool {
	return status.State == pipeline.StateHalted || (status.State == pipeline.StatePaused && status.Cause != "")
}

// haltedStreams returns the streams that are halted. If none is, it returns the first, so that the library reports that
// it is not halted.
func haltedStreams(streams []stream, statuses []pipeline.Status) (found []stream) {
	for i, status := range statuses {
		if hasHalted(status) {
			found = append(found, streams[i])
		}
	}
	if len(found) == 0 {
		return streams[:1]
	}
	return found
}

func (a *app) importCommand() *cobra.Command {
	var connector, path string
	cmd := &cobra.Command{
		Use:     "import [SINK] --from debezium|mongo-kafka --file F",
		Short:   "Start a new stream at the offset that Kafka Connect stored",
		Example: "  tidemark checkpoint import events --from debezium --file offsets.json",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			start, err := a.readOffset(strings.ToLower(connector), path)
			if err != nil {
				return err
			}
			run := a.withStreams(true, func(ctx context.Context, _ *setup, streams []stream) error {
				if len(streams) > 1 {
					return a.sinkRequired(streams)
				}
				if streams[0].file.kafkaSource != nil {
					return a.usageError(errors.New("a connector's offset is a position in MongoDB's change stream, but the configured source is Kafka"))
				}
				s := streams[0]
				at, err := pipeline.Init(ctx, s.name, s.file.source(start), s.sink, s.options...)
				if err == nil {
					fmt.Fprintf(a.out, "%s will continue from %s (%s), where the connector stopped.\n", s.name, at.Time.Wall().Format(time.RFC3339), at.Time)
				}
				return err
			})
			return run(cmd, args)
		},
	}
	cmd.Flags().StringVar(&connector, "from", "", "the connector: debezium or mongo-kafka")
	cmd.Flags().StringVar(&path, "file", "", "the file `F` that holds the offset, or - for standard input")
	_ = cmd.MarkFlagRequired("from") // fails only for a flag that does not exist
	_ = cmd.MarkFlagRequired("file")
	return cmd
}

func (a *app) readOffset(connector, path string) (mongodb.Option, error) {
	data, err := a.readInput(path, offsets.MaxSize)
	if err != nil {
		return nil, err
	}
	offset, err := offsets.Parse(connector, data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if offset.Token == nil {
		return mongodb.StartAtClusterTime(offset.Time), nil
	}
	return mongodb.StartAfter(offset.Token), nil
}
