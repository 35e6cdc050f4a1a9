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

// restartWait is how long a stream that could not start waits for its next try, while others run.
const restartWait = 10 * time.Second

func (a *app) runCommand() *cobra.Command {
	var once bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run every stream until SIGINT or SIGTERM",
		Long: "Run every stream until SIGINT or SIGTERM, creating the tables that are missing.\n" +
			"A second process with the same file stands by, and takes over when this one stops or dies.",
		Example: "  tidemark run\n  tidemark run --once -c shop.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.wired(cmd.Context(), true, func(w *wiring) error { return a.run(cmd.Context(), w, once) })
		},
	}
	cmd.Flags().BoolVar(&once, "once", false, "apply what the source has committed by now, then exit")
	return cmd
}

// run runs the streams side by side. One that halts or cannot start does not stop the others; the
// process ends when none is left running, or on a mistake in the file that shows at once.
func (a *app) run(signalled context.Context, w *wiring, once bool) error {
	stopServing, err := a.serve(w)
	if err != nil {
		return err
	}
	defer stopServing()
	ctx, stop := context.WithCancel(signalled)
	defer stop()
	results := make([]error, len(w.streams))
	var running atomic.Int32
	running.Store(int32(len(w.streams)))
	var all sync.WaitGroup
	began := time.Now()
	for i, s := range w.streams {
		if once {
			s.options = append(s.options, pipeline.Once())
		}
		all.Go(func() {
			for {
				err := pipeline.Run(ctx, s.name, w.source(), s.sink, s.options...)
				if stoppedByAnother := ctx.Err() != nil && signalled.Err() == nil; !stoppedByAnother {
					results[i] = err
				}
				if running.Add(-1) == 0 || (misconfigured(err) && time.Since(began) < restartWait) {
					stop()
				}
				if err == nil || ctx.Err() != nil {
					return
				}
				a.log.Error("this stream is not running; the others go on", "stream", s.name, "runbook", err.Error())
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
	if signalled.Err() != nil && !once {
		a.log.Info("stopped")
		return nil
	}
	return errors.Join(results...)
}
