package pipeline

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// Decision says what a start does. Later releases may add decisions.
type Decision string

// These are the decisions, from the least to the most serious.
const (
	DecisionGoOn    Decision = "go on"
	DecisionAlter   Decision = "alter"   // it runs SQL, and copies nothing
	DecisionCopy    Decision = "copy"    // it fills a new target
	DecisionRebuild Decision = "rebuild" // it fills a target, or some of its origins, again
	DecisionGap     Decision = "gap"     // it goes on, and records that changes are missing
	DecisionHalt    Decision = "halt"    // the stream stops until an operator decides what to do
	DecisionRefuse  Decision = "refuse"  // this process does not start, and others can still run the stream
)

var decisionsBySeverity = []Decision{DecisionGoOn, DecisionAlter, DecisionCopy, DecisionRebuild, DecisionGap, DecisionHalt, DecisionRefuse}

// Stops reports whether the decision is DecisionHalt or DecisionRefuse.
func (d Decision) Stops() bool { return d == DecisionHalt || d == DecisionRefuse }

func moreSerious(a, b Decision) Decision {
	return decisionsBySeverity[max(0, slices.Index(decisionsBySeverity, a), slices.Index(decisionsBySeverity, b))]
}

// Outcome says how a start would end.
type Outcome struct {
	// Decision is the most serious one among those about the stream and its targets.
	Decision Decision `json:"decision"`
	// Cause and Runbook are set if the Decision Stops.
	Cause   recovery.Cause `json:"cause,omitempty"`
	Runbook string         `json:"runbook,omitempty"`
	// Gap says what would be recorded as missing, if anything.
	Gap string `json:"gap,omitempty"`
}

// StreamPlan says what the start of one stream would do.
type StreamPlan struct {
	Name string `json:"name"`
	Outcome
	// Rebuild is set if Run would stop and advise a rebuild. Targets then describes that rebuild.
	Rebuild *RebuildPlan `json:"rebuild,omitempty"`
	// Differences holds those that are not about one target, such as a topic prefix, a route or the number of lanes.
	Differences []SettingDifference `json:"differences,omitempty"`
	// Notes has a sentence for each other effect, such as an upgrade of the ledger.
	Notes   []string     `json:"notes,omitempty"`
	Targets []TargetPlan `json:"targets"`
	// Warnings names the mapped fields that no sampled document has, and whatever else may be a mistake or delay the start.
	Warnings []string `json:"warnings,omitempty"`
}

// RebuildPlan is the outcome of the rebuild that a runbook advises.
type RebuildPlan struct {
	Command string `json:"command"`
	Outcome
}

// TargetPlan says what a start would do about one target, which may be one that the configuration no longer has.
type TargetPlan struct {
	Name     string   `json:"name"`
	View     bool     `json:"view,omitempty"`
	Decision Decision `json:"decision"`
	// Why says, as a clause, how the target differs from what is stored.
	Why         string              `json:"why,omitempty"`
	Differences []SettingDifference `json:"differences,omitempty"`
	// SQL holds the statements that would create or alter its tables and indexes.
	SQL []string `json:"sql,omitempty"`
	// Copy is nil unless documents would be read for the target.
	Copy  *CopyPlan `json:"copy,omitempty"`
	Notes []string  `json:"notes,omitempty"`
}

// SettingDifference is a setting in which the configuration differs from the one that the stream last ran with.
type SettingDifference struct {
	// Setting is a key of the configuration file, or words such as "the column total".
	Setting string `json:"setting"`
	// Change is "added", "removed" or "changed".
	Change string `json:"change"`
	// Was and Now are empty if the value may be private, as that of a filter, a default or a key is.
	Was string `json:"was,omitempty"`
	Now string `json:"now,omitempty"`
}

// CopyPlan says what a copy or a rebuild would read.
type CopyPlan struct {
	// Collections are spelled as in a Need. Origins is set if only some of the target's origins are covered.
	Collections []string `json:"collections"`
	Origins     []string `json:"origins,omitempty"`
	// Documents is the source's estimate of their number. It is 0 if Replays is set.
	Documents int64 `json:"documents"`
	// Replays says that the changes in a log are read again, and not the documents that exist.
	Replays bool `json:"replays,omitempty"`
	// Resumes says that an earlier run began the copy, and has read Done documents.
	Resumes bool  `json:"resumes,omitempty"`
	Done    int64 `json:"done,omitempty"`
	// Sample is nil if the source or the sink cannot tell the effect.
	Sample *Sample `json:"sample,omitempty"`
}

// Sample says what a copy or a rebuild would do with the documents.
type Sample struct {
	// Size is the number of documents that were sampled, and Exact says that there are no others.
	Size  int64 `json:"size"`
	Exact bool  `json:"exact"`
	// Effect is scaled to CopyPlan.Documents, if the sample is not Exact and that number is known.
	Effect
	// Rejection says why the first of the rejected documents is a bad event, and Parks says that those are parked.
	Rejection string `json:"rejection,omitempty"`
	Parks     bool   `json:"parks,omitempty"`
}

// Plan says what Run, with the same arguments, would do at its start. If Run would stop and advise a rebuild, Plan also
// says what that would do. It returns one StreamPlan, or for a Splitter one for each partition.
//
// Plan makes its decisions with the code that Run uses. It writes nothing, takes no lease and calls no projector, so it can
// be called before the first run and while the stream runs. It does not check privileges; Check does.
func Plan(ctx context.Context, name string, source Source, sink Sink, options ...Option) ([]StreamPlan, error) {
	return planStreams(ctx, name, source, sink, options, func(p *streamPlanner) (StreamPlan, error) { return p.planRun(ctx) })
}

// PlanRebuild is like Plan, for a call of Rebuild with the same arguments.
func PlanRebuild(ctx context.Context, name string, source Source, sink Sink, names []string, options ...Option) ([]StreamPlan, error) {
	whole, err := newStreamWithoutFeed(name, source, sink, options)
	if err != nil {
		return nil, err
	}
	chosen, err := whole.targets.Choose(names)
	if err != nil {
		return nil, invalidArgument(name, err)
	}
	return planStreams(ctx, name, source, sink, options, func(p *streamPlanner) (StreamPlan, error) { return p.planRebuild(ctx, chosen) })
}

func planStreams(ctx context.Context, name string, source Source, sink Sink, options []Option, planOne func(*streamPlanner) (StreamPlan, error)) ([]StreamPlan, error) {
	// The code that decides also logs what it is about to do, which would not be true here.
	r, err := newRunner(name, source, sink, append(slices.Clone(options), WithLogger(slog.New(slog.DiscardHandler))))
	if err != nil {
		return nil, err
	}
	streams, shared := []*stream{r.wholeStream()}, newSharedPlanning()
	group, partitioned := r.(*partitionGroup)
	if partitioned {
		streams, err = group.streamsToPlan(ctx, shared)
		if err != nil {
			return nil, err
		}
	}
	var plans []StreamPlan
	for _, s := range streams {
		planner, err := newStreamPlanner(ctx, s, shared)
		if err != nil {
			return nil, fmt.Errorf("stream %s: %w", s.name, err)
		}
		one, err := planOne(planner)
		if err != nil {
			return nil, fmt.Errorf("stream %s: %w", s.name, err)
		}
		plans = append(plans, one)
	}
	return plans, nil
}

// streamsToPlan returns the partitions' streams, or the whole stream if there is no partition yet. It also makes the checks
// of the source as a whole.
func (g *partitionGroup) streamsToPlan(ctx context.Context, shared *sharedPlanning) (streams []*stream, err error) {
	partitions, err := g.list(ctx)
	if err != nil {
		return nil, err
	}
	shared.warnings, err = g.auditRequest(ctx, g.whole.checkRequest())
	if err == nil {
		err = g.checkOrigins(partitions)
	}
	if err != nil {
		return nil, fmt.Errorf("stream %s cannot start: %w", g.whole.name, err)
	}
	for _, p := range partitions {
		s, err := g.newStream(p)
		if err != nil {
			return nil, err
		}
		streams = append(streams, s)
	}
	if len(streams) == 0 {
		streams = append(streams, g.whole)
	}
	return streams, nil
}
