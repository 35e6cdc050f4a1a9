package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// onStream runs a command's body on the sink that args names, or on the only one.
func (a *app) onStream(ctx context.Context, args []string, body func(*wiring, stream) error) error {
	return a.wired(ctx, true, func(w *wiring) error {
		s, err := a.chooseStream(w.streams, args)
		if err != nil {
			return err
		}
		return body(w, s)
	})
}

// onStreams runs a command's body on the sink that args names, or on all.
func (a *app) onStreams(ctx context.Context, args []string, body func(*wiring, []stream) error) error {
	return a.wired(ctx, true, func(w *wiring) error {
		streams, err := a.chooseStreams(w.streams, args)
		if err != nil {
			return err
		}
		return body(w, streams)
	})
}

// onLedgers is onStreams for a command that works on ledgers, of which a log has one for each partition.
// The argument may also name one of those.
func (a *app) onLedgers(ctx context.Context, args []string, needsSource bool, body func([]stream) error) error {
	return a.wired(ctx, needsSource, func(w *wiring) error {
		all, err := w.ledgers(ctx)
		if err != nil {
			return err
		}
		chosen := slices.DeleteFunc(all, func(s stream) bool {
			return len(args) > 0 && !slices.Contains([]string{s.sinkName, s.name, w.file.Name + "/" + s.sinkName}, args[0])
		})
		if len(chosen) == 0 {
			return a.unnamed(w.streams)
		}
		return body(chosen)
	})
}

// ledgers returns the streams that have a ledger each, with their sources. A log that has no partition yet
// shows as one stream that is new.
func (w *wiring) ledgers(ctx context.Context) (all []stream, err error) {
	for _, s := range w.streams {
		if !w.connected {
			all = append(all, s)
			continue
		}
		s.source = w.source()
		parts, err := pipeline.Streams(ctx, s.name, s.source, s.sink, s.options...)
		if err != nil {
			return nil, err
		}
		if len(parts) == 0 {
			all = append(all, s)
		}
		for _, part := range parts {
			s.name, s.source = part.Name, part.Source
			all = append(all, s)
		}
	}
	return all, nil
}

func (a *app) chooseStreams(streams []stream, args []string) ([]stream, error) {
	if len(args) == 0 {
		return streams, nil
	}
	s, err := a.chooseStream(streams, args)
	return []stream{s}, err
}

func (a *app) chooseStream(streams []stream, args []string) (stream, error) {
	for _, s := range streams {
		if (len(args) == 0 && len(streams) == 1) || (len(args) == 1 && (args[0] == s.sinkName || args[0] == s.name)) {
			return s, nil
		}
	}
	return stream{}, a.unnamed(streams)
}

// unnamed is the error of a command that was not told which of these it is for.
func (a *app) unnamed(streams []stream) error {
	names := make([]string, len(streams))
	for i, s := range streams {
		names[i] = s.sinkName
	}
	a.accepted = false
	return fmt.Errorf("name one of the file's sinks: %s", strings.Join(slices.Compact(names), ", "))
}

// each works on the streams side by side. It returns, in their order, the results of those that succeeded,
// and why the others did not.
func each[T any](a *app, streams []stream, work func(stream) (T, error)) (succeeded []T, failures error) {
	results, errs := make([]T, len(streams)), make([]error, len(streams))
	var all sync.WaitGroup
	for i, s := range streams {
		all.Go(func() { results[i], errs[i] = work(s) })
	}
	all.Wait()
	a.bar.clear()
	for i, err := range errs {
		if err == nil {
			succeeded = append(succeeded, results[i])
		}
	}
	return succeeded, errors.Join(errs...)
}
