package main

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func (a *app) planCommand() *cobra.Command {
	var ofRebuild bool
	cmd := &cobra.Command{
		Use:   "plan [SINK]",
		Short: "Say what run or rebuild would do with this file, and write nothing",
		Long: "Compare the file with what the streams last ran with. Print what differs, the decision, the SQL that would run, what\n" +
			"would be copied, and from a sample how many documents would be added, changed, removed or rejected.\n" +
			"If run would halt until a rebuild, it also says what that rebuild would do. It is safe while a stream is running.\n" +
			"It exits 0 if run can go on, by itself or after the rebuild of a changed mapping, 2 if run would reject the file,\n" +
			"and 3 if anything else would stop a stream.",
		Example: "  tidemark plan\n  tidemark plan readmodel --json\n  tidemark plan --rebuild readmodel.orders",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withSetup(true, func(ctx context.Context, env *setup, args []string) error {
			sinks, tables := splitTarget(env.streams, args)
			if len(tables) > 0 && !ofRebuild {
				return a.usageError(errors.New("a run starts all the tables of a sink together; name only the sink, or add --rebuild"))
			}
			streams, err := a.selectStreams(env, env.streams, sinks)
			if err != nil {
				return err
			}
			bySink, failures := forEachStream(a, streams, func(s stream) ([]planResult, error) { return planSink(ctx, s, ofRebuild, tables) })
			results := slices.Concat(bySink...)
			refuseSharedTables(results)
			writeErr, problems := writeResults(a, results)
			if slices.ContainsFunc(results, planResult.rejectsFile) {
				problems = a.usageError(errors.New("the configuration would be rejected"))
			}
			return cmp.Or(failures, writeErr, problems)
		}),
	}
	cmd.Flags().BoolVar(&ofRebuild, "rebuild", false, "say what rebuild would do, even if run needs none; the argument may then be SINK.TABLE")
	return a.addJSONFlag(cmd)
}

// planResult is the plan of one stream.
type planResult struct {
	pipeline.StreamPlan
	// Command is run or rebuild.
	Command string `json:"command"`
	stream  stream
}

func planSink(ctx context.Context, s stream, ofRebuild bool, tables []string) (results []planResult, err error) {
	var plans []pipeline.StreamPlan
	command := "run"
	if ofRebuild {
		command = "rebuild"
		plans, err = pipeline.PlanRebuild(ctx, s.name, s.file.source(), s.sink, tables, s.options...)
	} else {
		plans, err = pipeline.Plan(ctx, s.name, s.file.source(), s.sink, s.options...)
	}
	for _, p := range plans {
		results = append(results, planResult{StreamPlan: p, Command: command, stream: s})
	}
	return results, err
}

// hasProblems does not count the halt for a changed mapping if a rebuild ends it, because that is how a mapping is changed.
func (r planResult) hasProblems() bool {
	if r.Rebuild != nil && r.Cause == recovery.MappingChanged {
		return r.Rebuild.Decision.Stops()
	}
	return r.Decision.Stops()
}

func (r planResult) rejectsFile() bool {
	return r.Cause == recovery.Misconfigured || (r.Rebuild != nil && r.Rebuild.Cause == recovery.Misconfigured)
}
