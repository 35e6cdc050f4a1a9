package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/statusjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func (a *app) statusCommand() *cobra.Command {
	return a.addLedgerFlags(a.addJSONFlag(&cobra.Command{
		Use:     "status [SINK]",
		Short:   "Show the state of each stream; this works without a running process",
		Example: "  tidemark status\n  tidemark status readmodel --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withSetup(false, func(ctx context.Context, env *setup, args []string) error {
			// The source is optional here. With it, the status also says how this configuration differs from the
			// stored one.
			env.connectMongoDBIfQuick()
			streams, err := a.selectLedgers(ctx, env, args)
			if err != nil {
				return err
			}
			statuses, failures := readStatuses(ctx, streams)
			if len(env.files) == 0 && len(statuses) > 0 && statuses[0].State == pipeline.StateNew {
				a.log.Warn("this ledger has no checkpoint under that name; with a Kafka source, a stream's name is NAME/PARTITION", "stream", a.ledger.stream)
			}
			if !a.asJSON {
				return errors.Join(failures, writeStatusText(a.out, statuses))
			}
			var list []statusjson.Stream
			for _, s := range statuses {
				list = append(list, statusjson.Of(s))
			}
			return errors.Join(failures, writeJSON(a.out, "streams", list))
		}),
	}))
}

// selectLedgers returns the ledgers that args names. If that is a sink, it lists no other sink's partitions, so that an
// outage of another source does not matter.
func (a *app) selectLedgers(ctx context.Context, env *setup, args []string) ([]stream, error) {
	chosen := *env
	if len(args) > 0 {
		if sinks, _ := findStreams(env.streams, args[0]); len(sinks) > 0 { // selectStreams reports an error
			chosen.streams = sinks
		}
	}
	streams, err := chosen.ledgers(ctx)
	if err != nil {
		return nil, err
	}
	return a.selectStreams(env, streams, args)
}

// readStatuses returns the statuses that could be read, and the errors of the others.
func readStatuses(ctx context.Context, streams []stream) (statuses []pipeline.Status, failures error) {
	for _, s := range streams {
		status, err := s.status(ctx)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("stream %s: %w", s.name, err))
		} else {
			statuses = append(statuses, status)
		}
	}
	return statuses, failures
}

// status reads a stream's status. If the source's settings are invalid, it reads the status without the source.
func (s stream) status(ctx context.Context) (pipeline.Status, error) {
	if s.source != nil {
		status, err := pipeline.ReadStatusFor(ctx, s.name, s.source, s.sink, s.options...)
		if !isMisconfigured(err) {
			return status, err
		}
	}
	return pipeline.ReadStatus(ctx, s.name, s.sink, s.options...)
}

func writeStatusText(out io.Writer, statuses []pipeline.Status) error {
	if len(statuses) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "STREAM\tSTATE\tOWNER\tMARK\tLAG\tAPPLIED\tCOPIED\tPARKED")
	var notes []string
	for _, s := range statuses {
		mark, lag := "-", "-"
		if !s.Mark.Position.IsZero() {
			mark, lag = s.Mark.Time.Wall().Format(time.RFC3339), s.Lag.Round(100*time.Millisecond).String()
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%d\t%d\t%d\n", s.Name, s.State, printable(cmp.Or(s.Owner, "-")), mark, lag, s.Applied, s.Copied, s.Parked)
		for _, w := range s.Walks {
			if w.View {
				notes = append(notes, fmt.Sprintf("%s: %s the view %s", s.Name, walkVerb(w), w.Target))
				continue
			}
			notes = append(notes, fmt.Sprintf("%s: %s %s: %d of about %s", s.Name, walkVerb(w), w.Target+ofOrigins(w.Origins.List()), w.Done, countOf(max(w.Done, w.Total), "document")))
		}
		if s.Runbook != "" {
			notes = append(notes, fmt.Sprintf("%s is %s: %s", s.Name, s.State, s.Runbook))
		}
		if s.Cause != "" && s.Cause != recovery.Starting {
			notes = append(notes, fmt.Sprintf("%s: %s", s.Name, explainHint(s.Cause)))
		}
		if s.Warning != "" {
			notes = append(notes, fmt.Sprintf("%s: warning: %s", s.Name, s.Warning))
		}
		notes = slices.Concat(notes, parkedNotes(s), viewNotes(s), eventLogNotes(s))
		if len(s.Gaps) > 0 {
			gap := s.Gaps[len(s.Gaps)-1]
			notes = append(notes, fmt.Sprintf("%s: last gap (%s, by %s, %s): %s", s.Name, gap.Cause, gap.By, gap.At.Format(time.RFC3339), gap.Effect))
		}
	}
	writeTargets(table, statuses)
	for _, note := range notes {
		fmt.Fprintf(table, "\n%s\n", printable(note))
	}
	return table.Flush()
}

// eventLogNotes lists the events of the stream's logs that were skipped, and counts those that were deleted.
func eventLogNotes(s pipeline.Status) (notes []string) {
	if deleted := s.Counters["deleted_events"]; deleted > 0 {
		notes = append(notes, fmt.Sprintf("%s: %s deleted from its logs", s.Name, countOf(deleted, "event")))
	}
	if unlisted := s.SkippedCount - int64(len(s.Skipped)); unlisted > 0 {
		notes = append(notes, fmt.Sprintf("%s: skipped: %s, too many to list", s.Name, countOf(unlisted, "earlier event")))
	}
	for _, e := range s.Skipped {
		notes = append(notes, fmt.Sprintf("%s: skipped: the event with _id %s in %s, for %s", s.Name, e.Key, e.Collection, cmp.Or(e.Target, "every target")))
	}
	return notes
}
