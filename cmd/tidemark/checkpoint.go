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
		Short:   "Let a halted stream go on past the cause of its halt",
		Example: "  tidemark checkpoint skip\n  tidemark checkpoint skip readmodel --yes",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.decide(cmd.Context(), args, yes, true, func(s stream, confirm pipeline.Confirm) error {
				return pipeline.Skip(cmd.Context(), s.name, s.source, s.sink, confirm, s.options...)
			})
		},
	}
	set := &cobra.Command{
		Use:     "set [SINK] --time T",
		Short:   "Make a stream that is not running go on from a time",
		Example: "  tidemark checkpoint set --time 2026-01-02T03:04:05Z",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			t, err := time.Parse(time.RFC3339, strings.ToUpper(at))
			if err != nil {
				return fmt.Errorf("--time is %q; expected an RFC 3339 time with its zone, such as 2026-01-02T03:04:05Z", at)
			}
			return a.decide(cmd.Context(), args, yes, false, func(s stream, confirm pipeline.Confirm) error {
				return pipeline.Seek(cmd.Context(), s.name, s.source, s.sink, t, confirm, s.options...)
			})
		},
	}
	set.Flags().StringVar(&at, "time", "", "an RFC 3339 time `T`, read to the second")
	cmd := &cobra.Command{Use: "checkpoint", Short: "Move a stream's checkpoint, as an operator's decision", Args: cobra.NoArgs, RunE: needsSubcommand}
	cmd.PersistentFlags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.AddCommand(skip, set, a.importCommand())
	return cmd
}

// decide carries out an operator's decision for one sink. With a log that is one for each partition, or
// with forHalts for each that is halted.
func (a *app) decide(ctx context.Context, args []string, yes, forHalts bool, act func(stream, pipeline.Confirm) error) error {
	return a.onLedgers(ctx, args, true, func(streams []stream) error {
		if streams[0].sinkName != streams[len(streams)-1].sinkName {
			return a.unnamed(streams)
		}
		if forHalts && len(streams) > 1 {
			statuses, err := readStatuses(ctx, streams)
			if err != nil {
				return err
			}
			streams = halted(streams, statuses)
		}
		answers := bufio.NewReader(a.in)
		for _, s := range streams {
			if err := act(s, func(status pipeline.Status, gap checkpoint.Gap) error {
				if status.State == pipeline.StateHalted {
					fmt.Fprintf(a.out, "%s is halted: %s\n\n", s.name, printable(status.Runbook))
				}
				fmt.Fprintln(a.out, printable(gap.Effect))
				if yes {
					return nil
				}
				return a.ask(ctx, answers)
			}); err != nil {
				return err
			}
			fmt.Fprintf(a.out, "Done, and recorded as a gap. The next `tidemark run` takes %s on from there.\n", s.name)
		}
		return nil
	})
}

// halted returns the streams that are halted, or else the first, which will say that it is not.
func halted(streams []stream, statuses []pipeline.Status) (found []stream) {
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

func (a *app) ask(ctx context.Context, answers *bufio.Reader) error {
	fmt.Fprint(a.err, "Go on? [y/N] ")
	answer := make(chan string, 1)
	go func() { // a read cannot be interrupted, and Ctrl-C must work
		line, _ := answers.ReadString('\n') // no answer is a no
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
