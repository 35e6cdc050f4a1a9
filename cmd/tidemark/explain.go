package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/docs"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// maxTypos is how many letters a name may differ by from a cause that is suggested for it.
const maxTypos = 3

func (a *app) explainCommand() *cobra.Command {
	var causes []string
	for _, r := range docs.Runbooks() {
		causes = append(causes, string(r.Cause))
	}
	return &cobra.Command{
		Use:   "explain [CAUSE]",
		Short: "Print the runbook for the cause of an error or a halt",
		Long: "Print what a cause means and what to do about it. Errors and `tidemark status` name the cause. Without one, list\n" +
			"all causes. This needs no configuration file and no server.",
		Example:   "  tidemark explain history-lost\n  tidemark explain",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: causes,
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				listCauses(a.out, docs.Runbooks())
				return nil
			}
			return explain(a.out, args[0])
		},
	}
}

// explain prints the runbook of a cause. It also takes the link at the end of an error, and a state such as halted.
func explain(out io.Writer, typed string) error {
	name := strings.Trim(typed[strings.LastIndex(typed, "#")+1:], "() ")
	name = strings.NewReplacer("_", "-", " ", "-").Replace(strings.ToLower(name))
	var inGroup []docs.Runbook
	var similar []string
	for _, r := range docs.Runbooks() {
		cause := string(r.Cause)
		switch {
		case cause == name:
			fmt.Fprintf(out, "%s (%s)\n\n%s\n\n%s\n\nThis is docs/runbooks.md#%[1]s in the manual.\n", cause, strings.ToLower(r.Group), r.GroupText, r.Text)
			return nil
		case strings.EqualFold(r.Group, name):
			inGroup = append(inGroup, r)
		case name != "" && (strings.Contains(cause, name) || levenshtein.ComputeDistance(cause, name) <= min(maxTypos, len(name)/3)):
			similar = append(similar, cause)
		}
	}
	switch {
	case len(inGroup) > 0:
		listCauses(out, inGroup)
		return nil
	case len(similar) > 0:
		return fmt.Errorf("there is no cause called %q; did you mean %s? `tidemark explain` lists all causes", typed, strings.Join(similar, " or "))
	}
	return fmt.Errorf("there is no cause called %q; `tidemark explain` lists all causes", typed)
}

func listCauses(out io.Writer, runbooks []docs.Runbook) {
	for i, r := range runbooks {
		if i == 0 || r.Group != runbooks[i-1].Group {
			fmt.Fprintf(out, "%s\n%s\n\n", r.Group, r.GroupText)
		}
		fmt.Fprintf(out, "  %s\n", r.Cause)
		if i+1 == len(runbooks) || r.Group != runbooks[i+1].Group {
			fmt.Fprintln(out)
		}
	}
	fmt.Fprintln(out, "`tidemark explain CAUSE` prints the runbook of one.")
}

// explainHint returns the sentence that leads an operator from a cause to its runbook.
func explainHint(cause recovery.Cause) string {
	return fmt.Sprintf("`tidemark explain %s` prints the whole runbook", cause)
}

// explainHints returns a hint for each distinct cause in an error, which may join the errors of several streams.
func explainHints(err error) (hints []string) {
	switch err := err.(type) { //nolint:errorlint // this visits every branch of the chain, and errors.As stops at the first
	case *recovery.Fault:
		return []string{explainHint(err.Cause)}
	case interface{ Unwrap() error }:
		return explainHints(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			hints = append(hints, explainHints(inner)...)
		}
	}
	slices.Sort(hints)
	return slices.Compact(hints)
}
