package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func (a *app) checkCommand() *cobra.Command {
	return a.addJSONFlag(&cobra.Command{
		Use:   "check [SINK]",
		Short: "Find problems that would stop the streams from running",
		Long: "Test the configuration, connections, versions, privileges, collections, tables and topics, and\n" +
			"each checkpoint against the oplog. It writes nothing, and is safe while a stream is running.\n" +
			"It exits 3 if there are problems, and 0 if there are only warnings.",
		Example: "  tidemark check\n  tidemark check readmodel --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withStreams(true, func(ctx context.Context, _ *setup, streams []stream) error {
			results, failures := forEachStream(a, streams, func(s stream) (checkResult, error) {
				remarks, err := pipeline.Check(ctx, s.name, s.file.source(), s.sink, s.options...)
				return checkResult{Name: s.name, Findings: remarks}, err
			})
			writeErr, problems := writeResults(a, results)
			return cmp.Or(failures, writeErr, problems)
		}),
	})
}

type checkResult struct {
	Name     string            `json:"name"`
	Findings []pipeline.Remark `json:"findings"`
}

func (c checkResult) hasProblems() bool {
	return slices.ContainsFunc(c.Findings, func(r pipeline.Remark) bool { return r.Severity == pipeline.SeverityProblem })
}

func (c checkResult) write(out io.Writer) {
	fmt.Fprintln(out, printable(c.Name))
	for _, r := range c.Findings {
		fmt.Fprintf(out, "  %-7s  %-6s  %s\n", r.Severity, r.Subject, printable(r.Text))
		if r.Remedy != "" {
			fmt.Fprintf(out, "%19s%s\n", "", printable(r.Remedy))
		}
	}
}
