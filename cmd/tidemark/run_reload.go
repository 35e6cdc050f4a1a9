package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// settleTime is how long the files must stay the same. Part of a file that is being written can be valid by itself.
	settleTime = 250 * time.Millisecond
	// concurrentChecks keeps the checks of many changed streams from timing out behind each other.
	concurrentChecks = 8
)

var errStillChanging = errors.New("the files changed while they were being checked; send SIGHUP again once they are written")

// reload applies the files as they are now, either to all streams or to none, and reports the outcome.
func (s *supervisor) reload(ctx context.Context) {
	s.app.log.Info("reading the configuration again", "path", s.app.configPath)
	err := s.tryReload(ctx)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		s.app.log.Error("the configuration was not reloaded, and the streams run as before", "error", err.Error())
	}
	s.monitor.Reloaded(err)
}

func (s *supervisor) tryReload(ctx context.Context) error {
	set, err := config.LoadSet(s.app.configPath)
	if err != nil {
		return err
	}
	streams, err := s.selectStreams(set)
	if err != nil {
		return err
	}
	next, added := s.matchWorkers(streams)
	page := s.page
	err = checkWorkers(ctx, added)
	if err == nil {
		err = s.checkSettled(ctx, set)
	}
	if err == nil && set.HTTP != s.page.configured() {
		page, err = s.listen(set)
	}
	if err != nil {
		closeWorkers(added)
		return err
	}
	if page != s.page {
		s.page.close()
		s.page = page
	}
	s.replaceWorkers(ctx, next, added)
	return nil
}

// matchWorkers returns a worker for each stream: the present one if its settings are the same, and otherwise a new one.
// added lists the new ones.
func (s *supervisor) matchWorkers(streams []stream) (next, added []*worker) {
	for _, stream := range streams {
		w := workerNamed(s.workers, stream.name)
		if w == nil || w.sink.Digests.Stream != stream.config.Digests.Stream {
			w = s.newWorker(stream)
			added = append(added, w)
		}
		next = append(next, w)
	}
	return next, added
}

func workerNamed(workers []*worker, name string) *worker {
	if i := slices.IndexFunc(workers, func(w *worker) bool { return w.name == name }); i >= 0 {
		return workers[i]
	}
	return nil
}

func (s *supervisor) checkSettled(ctx context.Context, set *config.Set) error {
	if err := sleep.For(ctx, settleTime); err != nil {
		return err
	}
	if again, err := config.LoadSet(s.app.configPath); err != nil || !set.Equal(again) {
		return errStillChanging
	}
	return nil
}

// replaceWorkers stops the workers that are not in next before it starts the added ones, which may need their topics.
func (s *supervisor) replaceWorkers(ctx context.Context, next, added []*worker) {
	ended := slices.DeleteFunc(slices.Clone(s.workers), func(w *worker) bool { return slices.Contains(next, w) })
	closeWorkers(ended)
	var started, restarted, stopped []string
	for _, w := range ended {
		if workerNamed(next, w.name) == nil {
			stopped = append(stopped, w.name)
		}
		s.monitor.Remove(w.name)
	}
	for _, w := range added {
		if workerNamed(ended, w.name) == nil {
			started = append(started, w.name)
		} else {
			restarted = append(restarted, w.name)
		}
		w.monitor = s.monitor
		w.start(ctx, nil)
	}
	s.workers, s.mistakesUntil = next, time.Time{}
	s.app.log.Info("reloaded the configuration", "started", strings.Join(started, ", "), "restarted", strings.Join(restarted, ", "),
		"stopped", strings.Join(stopped, ", "), "unchanged", len(next)-len(added))
}

// checkWorkers connects the workers, and returns what `tidemark check` would call a problem in any of their streams.
func checkWorkers(ctx context.Context, workers []*worker) error {
	places := make(chan struct{}, concurrentChecks)
	return errors.Join(forEachWorker(workers, func(w *worker) error {
		places <- struct{}{}
		defer func() { <-places }()
		if err := w.connect(ctx); err != nil {
			return err
		}
		return w.check(ctx)
	})...)
}

// check accepts the cause of a stored halt. The edit may be what removes it, and only a run can show that.
func (w *worker) check(ctx context.Context) error {
	s := w.env.streams[0]
	remarks, err := pipeline.Check(ctx, s.name, s.file.source(), s.sink, s.options...)
	if err != nil {
		return fmt.Errorf("%s: %w", w.file.path, err)
	}
	remarks = slices.DeleteFunc(remarks, func(r pipeline.Remark) bool { return r.Severity != pipeline.SeverityProblem })
	if len(remarks) == 0 {
		return nil
	}
	statuses := w.storedStatuses(ctx)
	var problems error
	for _, r := range remarks {
		if !slices.ContainsFunc(statuses, func(s pipeline.Status) bool { return s.State == pipeline.StateHalted && s.Cause == r.Cause }) {
			problems = errors.Join(problems, fmt.Errorf("%s: stream %s: %s", w.file.path, s.name, strings.TrimSuffix(r.Text+". "+r.Remedy, ". ")))
		}
	}
	return problems
}

// storedStatuses leaves out the ledgers that cannot be read quickly, which the check has reported.
func (w *worker) storedStatuses(ctx context.Context) []pipeline.Status {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	streams, _ := w.env.ledgers(ctx)
	statuses, _ := readStatuses(ctx, streams)
	return statuses
}
