package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// shownKeys is how many _ids of each kind the text output lists. The JSON output has all that the sink kept.
const shownKeys = 20

// verifyFlags holds the flags of verify.
type verifyFlags struct {
	repair  bool
	origins originFlag
	// id is nil without --id. The empty string is an id too.
	id *string
}

func (a *app) verifyCommand() *cobra.Command {
	var flags verifyFlags
	cmd := &cobra.Command{
		Use:   "verify [SINK[.TABLE]]",
		Short: "Compare the tables or topics with the source, while writes continue",
		Long: "Compare each table's rows, or the last record of each key in each topic, with the source, and list what is\n" +
			"missing, extra or different. The running process does the work. If there is none, this command brings the\n" +
			"stream up to date and does the work itself. A view is compared with its query.\n\n" +
			"If you name a table, each difference is shown with its column and both values. With --id, only that row is read.",
		Example: "  tidemark verify\n  tidemark verify readmodel --json\n  tidemark verify --repair\n  tidemark verify --origin acme\n" +
			"  tidemark verify readmodel.orders\n  tidemark verify readmodel.orders --id 665f1c2e8b3a4d0012345678",
		Args: cobra.MaximumNArgs(1),
		RunE: a.withSetup(true, func(ctx context.Context, env *setup, args []string) error {
			sinks, tables := splitTarget(env.streams, args)
			streams, err := a.selectStreams(env, env.streams, sinks)
			if err == nil && flags.id != nil && len(tables) == 0 {
				err = a.usageError(errors.New("--id needs a table; name it as SINK.TABLE"))
			}
			if err == nil {
				streams, err = flags.origins.limit(streams)
			}
			if err == nil && flags.repair {
				err = a.confirm(ctx, describeRepairs(streams, tables, flags)...)
			}
			switch {
			case err != nil:
				return err
			case flags.id != nil:
				return a.verifyRow(ctx, streams[0], tables[0], *flags.id, flags.repair)
			}
			return a.verifyTargets(ctx, streams, tables, flags)
		}),
	}
	cmd.Flags().BoolVar(&flags.repair, "repair", false, "fix the differences that are found")
	cmd.Flags().Func("id", "only the row with this `ID`, spelled as in the table's id column", func(id string) error {
		flags.id = &id
		return nil
	})
	return a.addYesFlag(a.addJSONFlag(flags.origins.addTo(cmd)))
}

// describeRepairs says what a repair of these tables, or of all, does to each stream.
func describeRepairs(streams []stream, tables []string, flags verifyFlags) (effects []string) {
	for _, s := range streams {
		what := cmp.Or(strings.Join(tables, ""), "everything") + ofOrigins(flags.origins)
		if flags.id != nil {
			what = "the row " + *flags.id + " of " + what
		}
		effects = append(effects, fmt.Sprintf("This repairs %s in %s. It writes what the sink lacks or has wrong, and deletes what the source does not have.", what, s.name))
	}
	return effects
}

// verifyTargets verifies the given tables of the streams, or all of their targets.
func (a *app) verifyTargets(ctx context.Context, streams []stream, tables []string, flags verifyFlags) error {
	compare := pipeline.Verify
	if flags.repair {
		compare = pipeline.Repair
	}
	results, failures := forEachStream(a, streams, func(s stream) (verifyResult, error) {
		v, err := compare(ctx, s.name, s.file.source(), s.sink, append(slices.Clone(s.options), pipeline.OnlyTargets(tables...))...)
		result := newVerifyResult(s, v, flags.repair)
		result.Origins, result.argument = flags.origins, strings.Join(append([]string{s.sinkName}, tables...), ".")
		if len(v.Findings) > 0 { // one view's query may have failed, and the other findings still count
			result.failure, err = err, nil
		}
		return result, err
	})
	for _, result := range results {
		failures = errors.Join(failures, result.failure)
	}
	writeErr, problems := writeResults(a, results)
	return errors.Join(failures, writeErr, problems)
}

type verifyResult struct {
	Name       string         `json:"name"`
	Repaired   bool           `json:"repaired"`
	Origins    originFlag     `json:"origins,omitempty"`
	Tables     []targetResult `json:"tables"`
	Unverified []string       `json:"unverified,omitempty"`

	stream  stream
	failure error
	// argument names what was verified, as SINK or SINK.TABLE.
	argument string
}

type targetResult struct {
	Table     string `json:"table"`
	View      bool   `json:"view,omitempty"`
	Checked   int64  `json:"checked"`
	Missing   idList `json:"missing"`
	Extra     idList `json:"extra"`
	Different idList `json:"different"`
	Duplicate idList `json:"duplicate"`
	Unfit     idList `json:"unfit"`
	// Unrepaired lists those of Missing, Extra and Different that are still wrong after a repair.
	Unrepaired idList   `json:"unrepaired"`
	Limits     []string `json:"limits,omitempty"`
	// Rows has the values of the first different rows, if the table was named.
	Rows []rowResult `json:"rows,omitempty"`
}

type idList struct {
	Count int64    `json:"count"`
	First []string `json:"ids,omitempty"`
}

func newVerifyResult(s stream, v pipeline.Verification, repaired bool) verifyResult {
	all := verifyResult{Name: s.name, Repaired: repaired, Tables: []targetResult{}, Unverified: v.Unverified, stream: s}
	for _, f := range v.Findings {
		var rows []rowResult
		for _, row := range v.Rows {
			if row.Target == f.Target {
				rows = append(rows, newRowResult(row))
			}
		}
		all.Tables = append(all.Tables, targetResult{
			Table: f.Target, View: s.hasView(f.Target), Checked: f.Checked, Limits: f.Limits, Rows: rows,
			Missing: idList(f.Missing), Extra: idList(f.Extra), Different: idList(f.Different),
			Duplicate: idList(f.Duplicate), Unfit: idList(f.Unfit), Unrepaired: idList(f.Unrepaired),
		})
	}
	return all
}

// wrong counts the rows or keys that a repair can fix.
func (t targetResult) wrong() int64 { return t.Missing.Count + t.Extra.Count + t.Different.Count }

func (v verifyResult) hasProblems() bool {
	return slices.ContainsFunc(v.Tables, func(t targetResult) bool {
		return t.Duplicate.Count+t.Unfit.Count+t.Unrepaired.Count > 0 || (t.wrong() > 0 && !v.Repaired)
	})
}

// summary returns the outcome for one target, as the end of a sentence.
func (v verifyResult) summary(t targetResult) string {
	unit := "row"
	if v.stream.toKafka {
		unit = "key"
	}
	var parts []string
	repair := "`tidemark verify " + shell.Quote(cmp.Or(v.argument, v.stream.sinkName)) + v.Origins.asFlags() + " --repair`"
	switch {
	case t.Unrepaired.Count > 0:
		parts = append(parts, fmt.Sprintf("%s repaired, and %d still wrong", countOf(t.wrong()-t.Unrepaired.Count, unit), t.Unrepaired.Count))
	case t.wrong() > 0 && v.Repaired:
		parts = append(parts, countOf(t.wrong(), unit)+" repaired")
	case t.wrong() == 1:
		parts = append(parts, fmt.Sprintf("1 %s is wrong (%s fixes it)", unit, repair))
	case t.wrong() > 1:
		parts = append(parts, fmt.Sprintf("%d %ss are wrong (%s fixes them)", t.wrong(), unit, repair))
	}
	if t.Unfit.Count > 0 {
		parts = append(parts, fmt.Sprintf("%d cannot be converted", t.Unfit.Count))
	}
	if t.Duplicate.Count > 0 {
		parts = append(parts, fmt.Sprintf("%d with a duplicate _id", t.Duplicate.Count))
	}
	if len(parts) == 0 && len(t.Limits) > 0 {
		return "no difference in what can be compared"
	}
	if len(parts) == 0 && t.View {
		return "equal to its query"
	}
	return cmp.Or(strings.Join(parts, ", "), "equal to the source")
}

func (v verifyResult) write(out io.Writer) {
	if len(v.Unverified) > 0 {
		what := "this sink"
		if len(v.Tables) > 0 {
			what = printable(strings.Join(v.Unverified, ", "))
		}
		fmt.Fprintf(out, "%s: cannot verify %s: only tables and topics that are filled directly from MongoDB can be compared with it\n", v.Name, what)
		if v.stream.toKafka {
			fmt.Fprintf(out, "%s: an outbox, or a route without a copy, is never compared, since its topics need not match the documents\n", v.Name)
		}
	}
	for _, t := range v.Tables {
		name, unfit := t.Table, "unfit (the document cannot be converted to a row; fix it or the mapping)"
		unrepaired := "still wrong (a trigger or a row-level security policy undoes the repair; see `tidemark check`)"
		if v.stream.toKafka {
			unrepaired = "still wrong (only a rebuild publishes the events of a log again)"
			unfit = "unfit (the document cannot be converted to a record that its topic accepts, or has a parked event)"
			if name == "*" {
				name = "the collections that match a pattern"
			}
		}
		checked := countOf(t.Checked, "document")
		if t.View {
			checked = countOf(t.Checked, "row")
		}
		fmt.Fprintf(out, "%s: %s: %s checked, %s\n", v.Name, printable(name)+ofOrigins(v.Origins), checked, v.summary(t))
		t.Missing.write(out, "missing")
		t.Extra.write(out, "extra")
		t.Different.write(out, "different")
		for _, row := range t.Rows {
			row.writeDifferences(out, "    id "+row.ID+": ")
		}
		t.Duplicate.write(out, "duplicate (two shards each have a document with this _id; change one of the _ids, or set id: document_key)")
		t.Unfit.write(out, unfit)
		t.Unrepaired.write(out, unrepaired)
		for _, limit := range t.Limits {
			fmt.Fprintf(out, "  not compared: %s\n", printable(limit))
		}
	}
}

func (k idList) write(out io.Writer, kind string) {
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

// countOf returns, for example, "1 row" or "2 rows".
func countOf(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
