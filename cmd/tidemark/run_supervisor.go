package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/monitor"
)

// supervisor is the process of `tidemark run`. It starts a worker for each stream, replaces workers after a reload, and
// decides when the process exits. Only the goroutine that calls run changes its fields.
type supervisor struct {
	app     *app
	flags   runFlags
	monitor *monitor.Monitor
	page    *pageServer // nil if no file has the key http
	workers []*worker   // in the order of the files and their sinks
	// changed is signalled when a worker's state has changed.
	changed chan struct{}
	// mistakesUntil is the time until which a wrong setting that a server reveals ends the whole process. It is zero for a
	// directory, whose pipelines do not stop each other, and after a reload.
	mistakesUntil time.Time
}

func newSupervisor(a *app, flags runFlags) *supervisor {
	return &supervisor{app: a, flags: flags, monitor: monitor.New(), changed: make(chan struct{}, 1)}
}

// run runs the streams until ctx ends, and reloads the configuration after each hangup. A stream that halts or cannot
// start does not stop the others. run returns early in the cases that shouldExit lists.
func (s *supervisor) run(ctx context.Context, hangups <-chan os.Signal) error {
	defer func() {
		closeWorkers(s.workers)
		s.monitor.AwaitPages(ctx)
		s.page.close()
	}()
	if err := s.start(ctx); err != nil {
		return err
	}
	for {
		select {
		case <-hangups:
			s.reload(ctx)
		case <-s.changed:
			if states := s.states(); ctx.Err() == nil && s.shouldExit(states) {
				return failuresOf(states)
			}
			s.logFailures()
		case <-ctx.Done():
			closeWorkers(s.workers)
			if s.flags.once {
				return failuresOf(s.states())
			}
			s.app.log.Info("stopped")
			return nil
		}
	}
}

// start starts no stream if any file is wrong.
func (s *supervisor) start(ctx context.Context) error {
	set, err := s.app.loadConfig()
	if err != nil {
		return err
	}
	streams, err := s.selectStreams(set)
	if err != nil {
		return err
	}
	for _, stream := range streams {
		s.workers = append(s.workers, s.newWorker(stream))
	}
	connectErrors := forEachWorker(s.workers, func(w *worker) error { return w.connect(ctx) })
	if i := slices.IndexFunc(connectErrors, func(err error) bool { return err != nil && !isOutage(err) }); i >= 0 {
		return connectErrors[i]
	}
	s.app.inputValid = true
	s.page, err = s.listen(set)
	if err != nil {
		return err
	}
	s.monitor.Reloaded(nil)
	if !set.Directory {
		s.mistakesUntil = time.Now().Add(restartWait)
	}
	for i, w := range s.workers {
		if s.page != nil || !s.flags.once { // a reload may add the page later
			w.monitor = s.monitor
		}
		w.start(ctx, connectErrors[i])
	}
	return nil
}

// selectStreams returns the streams that the process is to run. They have no clients yet.
func (s *supervisor) selectStreams(set *config.Set) ([]stream, error) {
	var all []stream
	for _, file := range set.Files {
		for _, sink := range file.Sinks {
			all = append(all, nameStream(s.app.newPipelineFile(set, file), sink))
		}
	}
	return namedStreams(all, s.flags.sinks)
}

func (s *supervisor) states() []workerState {
	states := make([]workerState, len(s.workers))
	for i, w := range s.workers {
		states[i] = w.state()
	}
	return states
}

// shouldExit is true if the only file has a wrong setting at the start, or if no stream is running. With --stay the
// second counts only if every stream has a wrong setting.
func (s *supervisor) shouldExit(states []workerState) bool {
	var stopped, misconfigured int
	for _, state := range states {
		if state.failure != nil || state.finished {
			stopped++
		}
		if isMisconfigured(state.failure) {
			misconfigured++
		}
	}
	switch {
	case misconfigured > 0 && time.Now().Before(s.mistakesUntil):
		return true
	case s.flags.stay:
		return misconfigured == len(states)
	}
	return stopped == len(states)
}

// logFailures logs the new failures that do not end the process.
func (s *supervisor) logFailures() {
	for _, w := range s.workers {
		if err := w.takeUnlogged(); err != nil {
			s.app.log.Error("this stream is not running; the process continues", "stream", w.name, "runbook", err.Error())
		}
	}
}

// failuresOf lists a failure once even if several streams have it, as they do if their source's name cannot be looked up.
func failuresOf(states []workerState) error {
	var failures []error
	for _, state := range states {
		if state.failure != nil && !slices.ContainsFunc(failures, func(err error) bool { return err.Error() == state.failure.Error() }) {
			failures = append(failures, state.failure)
		}
	}
	return errors.Join(failures...)
}

// forEachWorker calls work for all the workers concurrently, and returns the errors in their order.
func forEachWorker(workers []*worker, work func(*worker) error) []error {
	errs := make([]error, len(workers))
	var all sync.WaitGroup
	for i, w := range workers {
		all.Go(func() { errs[i] = work(w) })
	}
	all.Wait()
	return errs
}

func closeWorkers(workers []*worker) {
	var all sync.WaitGroup
	for _, w := range workers {
		all.Go(w.close)
	}
	all.Wait()
}
