package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/monitor"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// restartWait is how long a stream that failed to start waits before it tries again.
const restartWait = 10 * time.Second

// worker runs one sink's stream with one version of its settings.
type worker struct {
	app     *app
	name    string
	file    *pipelineFile
	sink    config.Sink
	once    bool
	monitor *monitor.Monitor // nil if nothing will show the stream
	changed chan<- struct{}

	// env has the stream and its clients. It is nil until connect has succeeded, and after close.
	env     *setup
	stop    context.CancelFunc // nil until start
	running sync.WaitGroup

	mu       sync.Mutex
	current  workerState
	unlogged error
}

// workerState is zero while the stream runs, stands by or is paused.
type workerState struct {
	failure  error // why the stream has halted or cannot start
	finished bool  // it has caught up under --once
}

func (s *supervisor) newWorker(of stream) *worker {
	return &worker{app: s.app, name: of.name, file: of.file, sink: of.config, once: s.flags.once, changed: s.changed}
}

// connect creates the stream's clients, unless it has them.
func (w *worker) connect(ctx context.Context) error {
	if w.env != nil {
		return nil
	}
	env := new(setup)
	if err := w.app.addFile(ctx, env, w.file, []config.Sink{w.sink}, true); err != nil {
		env.close()
		return err
	}
	w.env = env
	return nil
}

// start runs the stream in the background until ctx ends or close is called. connectErr is what connect has returned.
func (w *worker) start(ctx context.Context, connectErr error) {
	ctx, w.stop = context.WithCancel(ctx)
	w.running.Go(func() {
		defer w.app.logPanic()
		for {
			err := connectErr
			if err == nil {
				err = w.runStream(ctx)
			} else if w.monitor != nil {
				w.monitor.ReportFailure(w.name, err)
			}
			w.setState(workerState{failure: err, finished: err == nil}, err)
			if err == nil || w.once || errors.Is(err, pipeline.ErrHalted) || sleep.For(ctx, restartWait) != nil {
				return
			}
			w.setState(workerState{}, nil)
			connectErr = w.connect(ctx)
		}
	})
}

// runStream does not return for a halt, except under --once. The stream waits for an operator instead.
func (w *worker) runStream(ctx context.Context) error {
	s := w.env.streams[0]
	options := slices.Clone(s.options)
	if w.monitor != nil {
		options = append(options, w.monitor.Option())
	}
	if w.once {
		options = append(options, pipeline.Once())
	} else {
		options = append(options, pipeline.Stay(func(halt error) {
			w.setState(workerState{failure: halt}, nil) // the stream logs a halt itself
		}))
	}
	return pipeline.Run(ctx, s.name, s.file.source(), s.sink, options...)
}

func (w *worker) setState(state workerState, toLog error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.current, w.unlogged = state, toLog
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *worker) state() workerState {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.current
}

// takeUnlogged returns each failure once.
func (w *worker) takeUnlogged() (failure error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	failure, w.unlogged = w.unlogged, nil
	return failure
}

// close stops the stream, waits until it has released its lease, and releases its clients. It may be called again.
func (w *worker) close() {
	if w.stop != nil {
		w.stop()
	}
	w.running.Wait()
	if w.env != nil {
		w.env.close()
		w.env = nil
	}
}
