package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func (a *app) tailCommand() *cobra.Command {
	var limit uint
	cmd := &cobra.Command{
		Use:   "tail [SINK[.TARGET]]",
		Short: "Print changes as they happen, as the sink would get them",
		Long: "Print a line of JSON for each change from now on: a table's row with its children, or the Kafka records. Masks,\n" +
			"exclusions, filters and routes apply. TARGET is a table or a collection. This only reads the source. It takes no\n" +
			"lease and stores nothing, so it works with and without a running process. End it with Ctrl-C.",
		Example: "  tidemark tail\n  tidemark tail readmodel.orders --limit 10\n  tidemark tail events | jq '.records[].value'",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withSetup(true, func(ctx context.Context, env *setup, args []string) error {
			sinks, targets := splitTarget(env.streams, args)
			streams, err := a.selectStreams(env, env.streams, sinks)
			if err != nil {
				return err
			}
			return a.tail(ctx, streams, targets, limit)
		}),
	}
	cmd.Flags().UintVar(&limit, "limit", 0, "exit after `N` lines; 0 for no limit")
	return cmd
}

// errTailDone ends a tail that has printed enough, or whose output nobody reads any more.
var errTailDone = errors.New("the tail is done")

func (a *app) tail(parent context.Context, streams []stream, targets []string, limit uint) error {
	signal.Ignore(syscall.SIGPIPE) // a write to a closed pipe then returns an error
	var running sync.WaitGroup
	ctx, stop := context.WithCancelCause(parent)
	running.Go(func() {
		if awaitClosedPipe(ctx, a.out) {
			stop(errTailDone)
		}
	})
	tails, err := forEachStream(a, streams, func(s stream) (iter.Seq2[pipeline.Preview, error], error) {
		return pipeline.Tail(ctx, s.name, s.file.source(), s.sink, append(slices.Clone(s.options), pipeline.OnlyTargets(targets...))...)
	})
	if err != nil {
		stop(err)
	} else {
		fmt.Fprintf(a.err, "tidemark: listening for changes to %s\n", printable(strings.Join(append([]string{strings.Join(sinkNames(streams), ", ")}, targets...), ".")))
		printer := &tailPrinter{out: a.out, limit: limit}
		for _, previews := range tails {
			running.Go(func() { stop(printer.printAll(previews)) })
		}
	}
	<-ctx.Done()
	if parent.Err() != nil { // a printer may be blocked on a reader that has stopped reading, so this does not wait
		stop(nil)
		return nil //nolint:nilerr // an interrupt is the usual way to end a tail
	}
	running.Wait()
	stop(nil)
	if err := context.Cause(ctx); !errors.Is(err, errTailDone) {
		return err
	}
	return nil
}

// tailPrinter writes the previews of all streams, a whole line at a time.
type tailPrinter struct {
	out   io.Writer
	limit uint

	mu      sync.Mutex
	printed uint
}

// printAll returns the reason why no more is printed.
func (p *tailPrinter) printAll(previews iter.Seq2[pipeline.Preview, error]) error {
	for preview, err := range previews {
		if err == nil {
			err = p.print(preview)
		}
		if err != nil {
			return err
		}
	}
	return errTailDone
}

func (p *tailPrinter) print(preview pipeline.Preview) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.limit > 0 && p.printed == p.limit {
		return errTailDone
	}
	encoder := json.NewEncoder(p.out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(newTailLine(preview))
	p.printed++
	if errors.Is(err, syscall.EPIPE) || (err == nil && p.printed == p.limit) {
		return errTailDone
	}
	return err
}
