package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"
)

// figure is one number from one round.
type figure struct {
	name     string
	value    float64
	decimals int
	goal     goal
}

// goal judges a figure's sorted values from all rounds. The zero value is no goal.
type goal struct {
	text string
	met  func(sorted []float64) bool
	// shared, if set, names the one row that all figures with this goal have in the summary.
	shared string
}

func (g goal) sharedAs(row string) goal {
	g.shared = row
	return g
}

// atLeast is for speed, and judges the median, since one round can be unlucky.
func atLeast(limit float64) goal {
	return goal{text: fmt.Sprint("at least ", limit), met: func(sorted []float64) bool { return median(sorted) >= limit }}
}

// atMost is for memory, and judges the worst round, since one peak is enough to be killed for.
func atMost(limit float64) goal {
	return goal{text: fmt.Sprint("at most ", limit), met: func(sorted []float64) bool { return slices.Max(sorted) <= limit }}
}

// usuallyAtMost is for times, and judges the median.
func usuallyAtMost(limit float64) goal {
	return goal{text: fmt.Sprint("at most ", limit), met: func(sorted []float64) bool { return median(sorted) <= limit }}
}

func median(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

func rate(who string, events int, took time.Duration) figure {
	return figure{name: "events/s, " + who, value: float64(events) / took.Seconds()}
}

func seconds(name string, used usage) figure {
	return figure{name: name, value: used.Wall.Seconds(), decimals: 1}
}

func milliseconds(name string, took time.Duration) figure {
	return figure{name: name, value: took.Seconds() * 1000, decimals: 1}
}

func peakMemory(name string, used usage, g goal) figure {
	return figure{name: name, value: float64(used.PeakBytes) / (1 << 20), decimals: 1, goal: g}
}

// peakRatio is for two sizes of the same work, which should take the same memory.
func peakRatio(name string, long, short usage) figure {
	return figure{name: name, value: float64(long.PeakBytes) / float64(short.PeakBytes), decimals: 2, goal: sameMemoryGoal}
}

func cpuPerMillion(prefix string, events int, used usage) figure {
	return figure{name: prefix + "CPU s per million events", value: used.CPU.Seconds() * 1e6 / float64(events), decimals: 1}
}

// speedFigures take the ratio within a round, so that a slow minute of the machine falls on both sides.
func speedFigures(events int, used usage, baselineName string, baseline time.Duration, ratioGoal goal) []figure {
	return []figure{
		rate("tidemark", events, used.Wall),
		rate(baselineName, events, baseline),
		{name: "ratio", value: baseline.Seconds() / used.Wall.Seconds(), decimals: 2, goal: ratioGoal},
		cpuPerMillion("", events, used),
		peakMemory("peak MiB", used, memoryGoal),
	}
}

// result is a figure with its values from all rounds, sorted.
type result struct {
	figure
	values []float64
}

func resultsOf(rounds [][]figure) []result {
	results := make([]result, len(rounds[0]))
	for i := range results {
		results[i].figure = rounds[0][i]
		for _, figures := range rounds {
			results[i].values = append(results[i].values, figures[i].value)
		}
		slices.Sort(results[i].values)
	}
	return results
}

// summary collects the results that have a goal, from all cases.
type summary struct{ own, shared []result }

func (s *summary) add(caseName string, results []result) {
	for _, r := range results {
		i := slices.IndexFunc(s.shared, func(other result) bool { return other.name == r.goal.shared })
		switch {
		case r.goal.met == nil:
		case r.goal.shared == "":
			r.name = caseName + ": " + r.name
			s.own = append(s.own, r)
		case i < 0:
			r.name = r.goal.shared
			s.shared = append(s.shared, r)
		default:
			s.shared[i].values = slices.Sorted(slices.Values(slices.Concat(s.shared[i].values, r.values)))
		}
	}
}

func (s *summary) results() []result { return slices.Concat(s.own, s.shared) }

// report prints each result's median and range.
func report(out io.Writer, results []result) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\t\tmedian\tleast\tmost")
	for _, r := range results {
		fmt.Fprintf(table, "\t%s", r.name)
		for _, value := range []float64{median(r.values), r.values[0], r.values[len(r.values)-1]} {
			fmt.Fprintf(table, "\t%.*f", r.decimals, value)
		}
		if r.goal.met != nil {
			verdict := "missed"
			if r.goal.met(r.values) {
				verdict = "met"
			}
			fmt.Fprintf(table, " (goal %s: %s)", r.goal.text, verdict)
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}
