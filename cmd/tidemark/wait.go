package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func (a *app) waitCommand() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "wait [SINK[.TABLE]]",
		Short:   "Wait until every change that the source has committed so far is applied",
		Example: "  tidemark wait\n  tidemark wait readmodel --timeout 2m\n  tidemark wait readmodel.orders",
		Args:    cobra.MaximumNArgs(1),
		PreRunE: func(*cobra.Command, []string) error {
			if timeout <= 0 {
				return fmt.Errorf("--timeout is %s; expected a positive duration, such as 30s", timeout)
			}
			return nil
		},
		RunE: a.withSetup(true, func(ctx context.Context, env *setup, args []string) error {
			sinks, tables := splitTarget(env.streams, args)
			streams, err := a.selectStreams(env, env.streams, sinks)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s", timeout))
			defer cancel()
			ctx, giveUp := context.WithCancelCause(ctx)
			defer giveUp(nil)
			_, failures := forEachStream(a, streams, func(s stream) (struct{}, error) {
				err := pipeline.Wait(ctx, s.name, s.file.source(), s.sink, append(s.options, pipeline.AwaitTargets(tables...))...)
				if errors.Is(err, pipeline.ErrHalted) {
					giveUp(errors.New("another stream is halted"))
				}
				return struct{}{}, err
			})
			return failures
		}),
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "how long to wait")
	return cmd
}
