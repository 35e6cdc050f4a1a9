package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func (a *app) pauseCommand() *cobra.Command {
	return a.addLedgerFlags(&cobra.Command{
		Use:   "pause [SINK]",
		Short: "Stop writing a stream until it is resumed; this works without a running process",
		Long: "Pause a sink's stream, or every stream. Once this command has returned, nothing more is written. The pause is\n" +
			"stored, so it outlasts a restart and a takeover. The source must keep the changes meanwhile, and\n" +
			"`tidemark status` warns before the oplog's window runs out.",
		Example: "  tidemark pause\n  tidemark pause readmodel",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withStreams(true, func(ctx context.Context, _ *setup, streams []stream) error {
			reports, failures := forEachStream(a, streams, func(s stream) (string, error) { return pause(ctx, s) })
			fmt.Fprint(a.out, strings.Join(reports, ""))
			return failures
		}),
	})
}

// pause pauses a stream, and returns the text to print.
func pause(ctx context.Context, s stream) (string, error) {
	s.source = s.wholeSource()
	if err := pipeline.Pause(ctx, s.name, s.source, s.sink, s.options...); err != nil {
		return "", err
	}
	status, err := s.status(ctx)
	report := fmt.Sprintf("%s is paused. %s\n", s.name, printable(status.Runbook))
	if status.Warning != "" {
		report += fmt.Sprintf("%s: warning: %s\n", s.name, printable(status.Warning))
	}
	return report, err
}

func (a *app) resumeCommand() *cobra.Command {
	return a.addLedgerFlags(&cobra.Command{
		Use:   "resume [SINK]",
		Short: "Continue a paused stream, or try a halted one again",
		Long: "End the pause of a sink's stream, or of every stream. A process that is still up also tries a halted stream\n" +
			"again. Nothing is skipped, so fix the cause of the halt first.",
		Example: "  tidemark resume\n  tidemark resume readmodel",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withStreams(true, func(ctx context.Context, _ *setup, streams []stream) error {
			reports, failures := forEachStream(a, streams, func(s stream) (string, error) {
				found, err := pipeline.Resume(ctx, s.name, s.wholeSource(), s.sink, s.options...)
				return s.name + " " + describeResumption(found) + "\n", err
			})
			fmt.Fprint(a.out, strings.Join(reports, ""))
			return failures
		}),
	})
}

func describeResumption(found pipeline.Resumption) string {
	switch {
	case found.StillHalted:
		return "is still halted: either no process is up to try it again, or the cause remains. Its status says what to do."
	case found.Halted:
		return "was halted, and a process has taken it up."
	case found.Paused:
		return "is resumed. A process that is up continues it within seconds; otherwise the next one does."
	}
	return "is neither paused nor halted."
}

// wholeSource returns the source of a sink's stream with all its partitions, or nil with --stream.
func (s stream) wholeSource() pipeline.Source {
	if s.file == nil {
		return nil
	}
	return s.file.source()
}
