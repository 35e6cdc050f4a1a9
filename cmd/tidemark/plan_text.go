package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file prints a plan for people.

var decisionPhrases = map[pipeline.Decision]string{
	pipeline.DecisionGoOn:    "go on, and copy nothing",
	pipeline.DecisionAlter:   "alter the sink and go on, and copy nothing",
	pipeline.DecisionCopy:    "copy and go on",
	pipeline.DecisionRebuild: "rebuild and go on",
	pipeline.DecisionGap:     "record a gap and go on",
	pipeline.DecisionHalt:    "halt",
	pipeline.DecisionRefuse:  "refuse to start",
}

func (r planResult) write(out io.Writer) {
	writeOutcome(out, fmt.Sprintf("%s: %s", r.Name, r.Command), r.Outcome)
	if r.Rebuild != nil {
		writeOutcome(out, fmt.Sprintf("%s: `%s`", r.Name, r.Rebuild.Command), r.Rebuild.Outcome)
	}
	writeLines(out, 1, describeDifferences(r.Differences)...)
	writeLines(out, 1, r.Notes...)
	var unchanged []string
	for _, t := range r.Targets {
		if t.Decision == pipeline.DecisionGoOn && t.Why == "" && len(t.Differences)+len(t.Notes) == 0 {
			unchanged = append(unchanged, t.Name)
		} else {
			r.writeTarget(out, t)
		}
	}
	if len(unchanged) > 0 {
		writeLines(out, 1, "unchanged: "+namelist.Join(unchanged))
	}
	for _, warning := range r.Warnings {
		writeLines(out, 1, "warning: "+warning)
	}
}

func writeLines(out io.Writer, depth int, lines ...string) {
	for _, line := range lines {
		fmt.Fprintln(out, strings.Repeat("  ", depth)+printable(line))
	}
}

func writeOutcome(out io.Writer, subject string, o pipeline.Outcome) {
	writeLines(out, 0, subject+" would "+decisionPhrases[o.Decision])
	if o.Runbook != "" {
		writeLines(out, 1, o.Runbook)
	}
	if o.Gap != "" {
		writeLines(out, 1, "gap: "+o.Gap)
	}
}

func (r planResult) writeTarget(out io.Writer, t pipeline.TargetPlan) {
	heading := fmt.Sprintf("%s: %s", t.Name, t.Decision)
	if t.Why != "" {
		heading += " (" + t.Why + ")"
	}
	writeLines(out, 1, heading)
	writeLines(out, 2, describeDifferences(t.Differences)...)
	writeLines(out, 2, t.SQL...)
	if t.View && (t.Decision == pipeline.DecisionCopy || t.Decision == pipeline.DecisionRebuild) {
		writeLines(out, 2, "The view is filled from its tables.")
	}
	if t.Copy != nil {
		writeLines(out, 2, describeCopy(t.Copy))
	}
	if t.Copy != nil && t.Copy.Sample != nil {
		writeLines(out, 2, r.describeSample(t.Copy.Sample)...)
	}
	writeLines(out, 2, t.Notes...)
}

func describeDifferences(differences []pipeline.SettingDifference) (lines []string) {
	for _, d := range differences {
		line := d.Setting + " is " + d.Change
		switch {
		case d.Was != "" && d.Now != "":
			line += fmt.Sprintf(": %s -> %s", d.Was, d.Now)
		case d.Was != "" || d.Now != "":
			line += ": " + d.Was + d.Now
		}
		lines = append(lines, line)
	}
	return lines
}

func describeCopy(c *pipeline.CopyPlan) string {
	var text string
	switch {
	case c.Replays:
		text = "It replays the changes of " + namelist.Join(c.Collections)
	case len(c.Collections) == 0:
		text = "It reads no collection"
	default:
		text = fmt.Sprintf("It reads about %s from %s", countOf(c.Documents, "document"), namelist.Join(c.Collections))
	}
	if len(c.Origins) > 0 {
		text += ", and covers only the origins " + namelist.Join(c.Origins)
	}
	if c.Resumes {
		text += fmt.Sprintf(". An earlier run began this, and has read %d", c.Done)
	}
	return text + "."
}

func (r planResult) describeSample(s *pipeline.Sample) (lines []string) {
	rejected, unit := "rejected", "row"
	if s.Parks {
		rejected = "parked"
	}
	counts := fmt.Sprintf("%d added, %d changed, %d removed, %d unchanged", s.Added, s.Changed, s.Removed, s.Unchanged)
	if r.stream.toKafka {
		counts, unit = fmt.Sprintf("%d published", s.Added), "record"
	}
	counts += fmt.Sprintf(", %d filtered out, %d %s.", s.Omitted, s.Rejected, rejected)
	if s.Exact {
		lines = append(lines, "Documents: "+counts)
	} else {
		lines = append(lines, fmt.Sprintf("Documents, estimated from a sample of %d: %s", s.Size, counts))
	}
	var output []string
	for _, name := range slices.Sorted(maps.Keys(s.Output)) {
		output = append(output, fmt.Sprintf("%s in %s", countOf(s.Output[name], unit), name))
	}
	if len(output) > 0 {
		lines = append(lines, "They give "+namelist.Join(output)+".")
	}
	if s.Rejection != "" {
		lines = append(lines, fmt.Sprintf("The first that is %s: %s", rejected, s.Rejection))
	}
	return lines
}
