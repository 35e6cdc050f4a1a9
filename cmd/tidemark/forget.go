package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func (a *app) forgetCommand() *cobra.Command {
	cmd := a.addYesFlag(a.addLedgerFlags(&cobra.Command{
		Use:   "forget SINK",
		Short: "Remove a stream's ledger, and so its claim on its tables or topics; the data stays",
		Long: "Remove a stream's checkpoint, gaps, parked events and pause, with those of all its partitions. Its tables or\n" +
			"topics keep their data, and its views become ordinary tables. Stop or pause the stream first.\n" +
			"A sink that has been removed from the file is found if another sink of the file uses the same server.",
		Example: "  tidemark forget\n  tidemark forget readmodel --yes",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withSetup(false, func(ctx context.Context, env *setup, args []string) error {
			if len(env.files) == 0 {
				return a.forgetByName(ctx, env.streams, a.ledger.stream)
			}
			if len(args) == 0 {
				return a.sinkRequired(env.streams)
			}
			streams, err := findStreams(env.streams, args[0])
			switch {
			case err != nil:
				return a.usageError(err)
			case len(streams) == 0:
				return a.forgetByName(ctx, possibleLedgers(env.streams, args[0]), args[0])
			case len(streams) > 1:
				return a.sinkRequired(streams)
			}
			found, err := a.forget(ctx, streams[0])
			if err == nil && !found {
				fmt.Fprintf(a.out, "%s has no ledger, so there is nothing to forget.\n", streams[0].name)
			}
			return err
		}),
	}))
	// addLedgerFlags builds its example from the first one, which therefore has no sink.
	cmd.Example = strings.Replace(cmd.Example, "forget\n", "forget readmodel\n", 1)
	return cmd
}

// possibleLedgers returns a stream for each place where the ledger may be of a sink that the configuration no longer has.
// The name is SINK or PIPELINE/SINK.
func possibleLedgers(streams []stream, name string) (possible []stream) {
	for _, s := range streams {
		if k := s.config.Kafka; k != nil && (k.Config.CheckpointTopic != "" || k.Config.TransactionalID != "") {
			continue // these belong to that sink's own stream
		}
		s.name = name
		if !strings.Contains(name, "/") {
			if s.file.inDirectory {
				continue // it could be a sink of any of the pipelines
			}
			s.name = s.file.config.Name + "/" + name
		}
		possible = append(possible, s)
	}
	return possible
}

// forgetByName forgets the first of the streams that has a ledger.
func (a *app) forgetByName(ctx context.Context, possible []stream, name string) error {
	var failures error
	for _, s := range possible {
		found, err := a.forget(ctx, s)
		if found {
			return err
		}
		failures = errors.Join(failures, err)
	}
	if failures != nil {
		return failures
	}
	return a.usageError(fmt.Errorf("no ledger was found for %s. Name a sink of the configuration, or a stream as PIPELINE/SINK. "+
		"For a ledger on another server, give --stream PIPELINE/SINK with --postgres or --kafka", name))
}

// forget asks, and removes the stream's ledgers. It reports whether there were any.
func (a *app) forget(ctx context.Context, s stream) (found bool, err error) {
	err = pipeline.Forget(ctx, s.name, nil, s.sink, func(statuses []pipeline.Status) error {
		found = true
		return a.confirm(ctx, describeForget(statuses)...)
	}, s.options...)
	if err == nil && found {
		fmt.Fprintf(a.out, "%s is forgotten. Its data stays.\n", printable(s.name))
	}
	return found, err
}

func describeForget(statuses []pipeline.Status) (effects []string) {
	for _, s := range statuses {
		position := "no checkpoint"
		if !s.Mark.Position.IsZero() {
			position = "its checkpoint at " + s.Mark.Time.Wall().Format(time.RFC3339)
		}
		effects = append(effects, fmt.Sprintf("This removes the ledger of %s: %s, %s and %s.",
			s.Name, position, countOf(s.Parked, "parked event"), countOf(int64(len(s.Gaps)), "recorded gap")))
	}
	return append(effects, "Its tables or topics keep their data, and another stream may then fill them. Its views are no longer kept up to date. "+
		"Parked events are never applied. If the stream runs again, it starts as a new one.")
}
