package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// shownKeys is how many rows of a kind the text names. The JSON has all that were kept.
const shownKeys = 20

// errProblems ends a command that has printed the problems which it was asked to look for.
var errProblems = errors.New("problems were found")

func (a *app) verifyCommand() *cobra.Command {
	var repair, asJSON bool
	cmd := &cobra.Command{
		Use:   "verify [SINK]",
		Short: "Compare the tables or topics with the source, while writes go on",
		Long: "Compare each mapped table, or each topic's last record for each key, with the source, and name what is missing, " +
			"extra or different. " +
			"The running process does the work; if there is none, this one brings the stream up to date and does it.",
		Example: "  tidemark verify\n  tidemark verify readmodel --json\n  tidemark verify --repair",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			compare := pipeline.Verify
			if repair {
				compare = pipeline.Repair
			}
			return a.onStreams(cmd.Context(), args, func(w *wiring, streams []stream) error {
				results, failures := each(a, streams, func(s stream) (verdict, error) {
					v, err := compare(cmd.Context(), s.name, w.source(), s.sink, s.options...)
					return newVerdict(s, v, repair), err
				})
				var problems error
				for _, v := range results {
					if !asJSON {
						v.write(a.out)
					}
					if v.hasProblems() {
						problems = errProblems
					}
				}
				if asJSON {
					failures = errors.Join(failures, writeJSON(a.out, "streams", results))
				}
				return errors.Join(failures, problems)
			})
		},
	}
	cmd.Flags().BoolVar(&repair, "repair", false, "mend what is found")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

type verdict struct {
	Name       string         `json:"name"`
	Repaired   bool           `json:"repaired"`
	Tables     []tableVerdict `json:"tables"`
	Unverified []string       `json:"unverified,omitempty"`
	// units is what the sink holds for each document: rows or keys.
	units string
	// sink is its name as a command takes it.
	sink string
}

type tableVerdict struct {
	Table     string `json:"table"`
	Checked   int64  `json:"checked"`
	Missing   keys   `json:"missing"`
	Extra     keys   `json:"extra"`
	Different keys   `json:"different"`
	Duplicate keys   `json:"duplicate"`
	Unfit     keys   `json:"unfit"`
	// Unrepaired are those of Missing, Extra and Different that a repair has left wrong.
	Unrepaired keys     `json:"unrepaired"`
	Limits     []string `json:"limits,omitempty"`
}

type keys struct {
	Count int64    `json:"count"`
	First []string `json:"ids,omitempty"`
}

func newVerdict(s stream, v pipeline.Verification, repaired bool) verdict {
	all := verdict{Name: s.name, Repaired: repaired, Tables: []tableVerdict{}, Unverified: v.Unverified, units: "rows", sink: shell.Quote(s.sinkName)}
	if s.publishes {
		all.units = "keys"
	}
	for _, f := range v.Findings {
		all.Tables = append(all.Tables, tableVerdict{
			f.Target, f.Checked, keys(f.Missing), keys(f.Extra), keys(f.Different), keys(f.Duplicate), keys(f.Unfit), keys(f.Unrepaired), f.Limits,
		})
	}
	return all
}

func (t tableVerdict) mendable() int64 { return t.Missing.Count + t.Extra.Count + t.Different.Count }

func (v verdict) hasProblems() bool {
	for _, t := range v.Tables {
		if t.Duplicate.Count+t.Unfit.Count+t.Unrepaired.Count > 0 || (t.mendable() > 0 && !v.Repaired) {
			return true
		}
	}
	return false
}

func (v verdict) write(out io.Writer) {
	if len(v.Unverified) > 0 {
		fmt.Fprintf(out, "%s: cannot verify this sink: only tables and topics that are filled from MongoDB itself can be compared with it\n", v.Name)
	}
	for _, t := range v.Tables {
		outcome := "equal to the source"
		switch {
		case t.Unrepaired.Count > 0:
			outcome = fmt.Sprintf("%d %s repaired, and %d still wrong", t.mendable()-t.Unrepaired.Count, v.units, t.Unrepaired.Count)
		case t.mendable() > 0 && v.Repaired:
			outcome = fmt.Sprintf("%d %s repaired", t.mendable(), v.units)
		case t.mendable() > 0:
			outcome = fmt.Sprintf("%d %s are wrong; `tidemark verify %s --repair` mends them", t.mendable(), v.units, v.sink)
		case t.Duplicate.Count+t.Unfit.Count > 0:
			outcome = "some have no " + strings.TrimSuffix(v.units, "s") + " of their own"
		case len(t.Limits) > 0:
			outcome = "no difference in what can be compared"
		}
		name := t.Table
		if name == "*" && v.units == "keys" {
			name = "the collections that patterns select"
		}
		fmt.Fprintf(out, "%s: %s: %d documents checked, %s\n", v.Name, printable(name), t.Checked, outcome)
		t.Missing.write(out, "missing")
		t.Extra.write(out, "extra")
		t.Different.write(out, "different")
		t.Duplicate.write(out, "duplicate (two shards each hold a document with this _id; give one of them another, or set id: document_key)")
		t.Unfit.write(out, "unfit (the document does not convert; correct it or the mapping)")
		t.Unrepaired.write(out, "still wrong (a trigger or a row-level security policy undoes the repair; see `tidemark check`)")
		for _, limit := range t.Limits {
			fmt.Fprintf(out, "  not compared: %s\n", printable(limit))
		}
	}
}

func (k keys) write(out io.Writer, kind string) {
	if k.Count == 0 {
		return
	}
	shown := k.First[:min(len(k.First), shownKeys)]
	list := strings.Join(shown, ", ")
	if rest := k.Count - int64(len(shown)); rest > 0 {
		list += fmt.Sprintf(" and %d more", rest)
	}
	fmt.Fprintf(out, "  %d %s: %s\n", k.Count, kind, printable(list))
}
