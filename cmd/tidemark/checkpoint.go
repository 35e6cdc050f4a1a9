package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func (a *app) checkpointCommand() *cobra.Command {
	var yes bool
	var at string
	skip := &cobra.Command{
		Use:     "skip [SINK]",
		Short:   "Skip the event that halted a stream, so that it can continue",
		Example: "  tidemark checkpoint skip\n  tidemark checkpoint skip readmodel --yes",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.moveCheckpoint(cmd.Context(), args, yes, true, func(s stream, confirm pipeline.Confirm) error {
				return pipeline.Skip(cmd.Context(), s.name, s.source, s.sink, confirm, s.options...)
			})
		},
	}
	set := &cobra.Command{
		Use:     "set [SINK] --time T",
		Short:   "Move the checkpoint of a stopped stream to a given time",
		Example: "  tidemark checkpoint set --time 2026-01-02T03:04:05Z",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			t, err := time.Parse(time.RFC3339, strings.ToUpper(at))
			if err != nil {
				return fmt.Errorf("--time is %q; expected an RFC 3339 time with its zone, such as 2026-01-02T03:04:05Z", at)
			}
			return a.moveCheckpoint(cmd.Context(), args, yes, false, func(s stream, confirm pipeline.Confirm) error {
				return pipeline.Seek(cmd.Context(), s.name, s.source, s.sink, t, confirm, s.options...)
			})
		},
	}
	set.Flags().StringVar(&at, "time", "", "the RFC 3339 time `T`; fractions of a second are ignored")
	cmd := &cobra.Command{Use: "checkpoint", Short: "Move a stream's checkpoint by hand", Args: cobra.NoArgs, RunE: needsSubcommand}
	cmd.PersistentFlags().BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	cmd.AddCommand(skip, set, a.importCommand())
	return cmd
}

// moveCheckpoint calls move for one sink's stream, with a function that asks the operator to confirm. With a Kafka
// source it does so for each partition, or only for the halted ones if onlyHalted is set.
func (a *app) moveCheckpoint(ctx context.Context, args []string, yes, onlyHalted bool, move func(stream, pipeline.Confirm) error) error {
	return a.withLedgers(ctx, args, true, func(streams []stream) error {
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
		answers := bufio.NewReader(a.in)
		for _, s := range streams {
			confirm := func(status pipeline.Status, gap checkpoint.Gap) error {
				if status.State == pipeline.StateHalted {
					fmt.Fprintf(a.out, "%s is halted: %s\n\n", s.name, printable(status.Runbook))
				}
				fmt.Fprintln(a.out, printable(gap.Effect))
				if yes {
					return nil
				}
				return a.askToContinue(ctx, answers)
			}
			if err := move(s, confirm); err != nil {
				return err
			}
			fmt.Fprintf(a.out, "The checkpoint was moved, and a gap was recorded. The next `tidemark run` continues %s from there.\n", s.name)
		}
		return nil
	})
}

// haltedStreams returns the streams that are halted. If none is, it returns the first, so that the library reports that
// it is not halted.
func haltedStreams(streams []stream, statuses []pipeline.Status) (found []stream) {
	for i, status := range statuses {
		if status.State == pipeline.StateHalted {
			found = append(found, streams[i])
		}
	}
	if len(found) == 0 {
		return streams[:1]
	}
	return found
}

func (a *app) askToContinue(ctx context.Context, answers *bufio.Reader) error {
	fmt.Fprint(a.err, "Continue? [y/N] ")
	answer := make(chan string, 1)
	go func() { // a read cannot be interrupted, and Ctrl-C must work
		line, _ := answers.ReadString('\n') // the end of the input counts as no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		if line == "y" || line == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	fmt.Fprintln(a.err)
	return errors.New("nothing was changed; answer yes, or pass --yes")
}
