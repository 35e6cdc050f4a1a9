package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/monitor"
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
		RunE:    a.withSetup(true, func(ctx context.Context, env *setup, _ []string) error { return a.run(ctx, env, once) }),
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
				err := pipeline.Run(ctx, s.name, s.file.source(), s.sink, s.options...)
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
				if once || errors.Is(err, pipeline.ErrHalted) || sleep.For(ctx, restartWait) != nil {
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

const (
	requestTimeout = 10 * time.Second
	idleTimeout    = 2 * time.Minute // longer than a usual scrape interval
	maxHeaderBytes = 64 << 10
)

// serve starts the status page and the metrics on the configured http address, if there is one, and attaches the
// streams to them.
func (a *app) serve(env *setup) (stop func(), err error) {
	if env.files[0].config.HTTP == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", env.files[0].config.HTTP)
	if errors.Is(err, syscall.EADDRINUSE) {
		err = fmt.Errorf("%w; stop what uses that port, or give each process its own port, as with http: 127.0.0.1:${PORT}", err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: http: %w", a.configPath, err)
	}
	m := monitor.New()
	for i := range env.streams {
		env.streams[i].options = append(env.streams[i].options, m.Option())
	}
	server := &http.Server{
		Handler: m, ReadHeaderTimeout: requestTimeout, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout,
		IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(a.log.Handler(), slog.LevelWarn),
	}
	a.log.Info("serving the status page", "url", "http://"+listener.Addr().String()+"/")
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			a.log.Error("the status page is no longer served; the streams continue", "error", err)
		}
	}()
	return func() { _ = server.Close() }, nil // the process is ending
}
