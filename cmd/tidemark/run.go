package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// restartWait is how long a stream that failed to start waits before it tries again, while the other streams run.
const restartWait = 10 * time.Second

func (a *app) runCommand() *cobra.Command {
	var once bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run every stream until SIGINT or SIGTERM",
		Long: "Run every stream until SIGINT or SIGTERM, creating the tables and topics that are missing.\n" +
			"A second process with the same file stands by, and takes over when this one stops or dies.",
		Example: "  tidemark run\n  tidemark run --once -c shop.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withSetup(cmd.Context(), true, func(env *setup) error { return a.run(cmd.Context(), env, once) })
		},
	}
	cmd.Flags().BoolVar(&once, "once", false, "apply the changes that the source has committed so far, then exit")
	return cmd
}

// run runs the streams concurrently until signalCtx ends. A stream that halts or cannot start does not stop the others.
// run returns early when no stream is running, or when one finds a mistake in the configuration at its start.
func (a *app) run(signalCtx context.Context, env *setup, once bool) error {
	stopServing, err := a.serve(env)
	if err != nil {
		return err
	}
	defer stopServing()
	ctx, stop := context.WithCancel(signalCtx)
	defer stop()
	results := make([]error, len(env.streams))
	var running atomic.Int32
	running.Store(int32(len(env.streams)))
	var all sync.WaitGroup
	began := time.Now()
	for i, s := range env.streams {
		if once {
			s.options = append(s.options, pipeline.Once())
		}
		all.Go(func() {
			for {
				err := pipeline.Run(ctx, s.name, env.source(), s.sink, s.options...)
				stoppedByAnother := ctx.Err() != nil && signalCtx.Err() == nil
				if !stoppedByAnother {
					results[i] = err
				}
				stillRunning := running.Add(-1)
				if stillRunning == 0 || (isMisconfigured(err) && time.Since(began) < restartWait) {
					stop()
				}
				if err == nil || ctx.Err() != nil {
					return
				}
				a.log.Error("this stream is not running; the others continue", "stream", s.name, "runbook", err.Error())
				if once || errors.Is(err, pipeline.ErrHalted) {
					return
				}
				if sleep.For(ctx, restartWait) != nil {
					return
				}
				running.Add(1)
			}
		})
	}
	all.Wait()
	if signalCtx.Err() != nil && !once {
		a.log.Info("stopped")
		return nil
	}
	return errors.Join(results...)
}
