package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestExplainPrintsEachRunbookOfTheManualWithoutAFile(t *testing.T) {
	page, err := os.ReadFile("../../docs/runbooks.md")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	list := output(t, "explain")
	sections := strings.Split(string(page), "\n### ")[1:]
	if len(sections) < 30 {
		t.Fatalf("the manual has only %d runbooks", len(sections))
	}
	for _, section := range sections {
		cause, text, _ := strings.Cut(section, "\n")
		text, _, _ = strings.Cut(text, "\n## ")
		if !strings.Contains(list, "  "+cause+"\n") {
			t.Errorf("the list lacks %s", cause)
		}
		// The command is taken from the hint, which shows that the hint works as it is printed.
		command := regexp.MustCompile("`tidemark (.*)`").FindStringSubmatch(explainHint(recovery.Cause(cause)))[1]
		if printed := output(t, strings.Fields(command)...); !strings.Contains(printed, strings.TrimSpace(text)) || strings.Contains(printed, "## ") {
			t.Errorf("explain %s prints:\n%s", cause, printed)
		}
	}
	for _, spelling := range []string{"History_Lost", "history lost", "(docs/runbooks.md#history-lost)"} {
		if output(t, "explain", spelling) != output(t, "explain", "history-lost") {
			t.Errorf("%q is not taken for history-lost", spelling)
		}
	}
	if halted := output(t, "explain", "halted"); !strings.Contains(halted, "bad-event") || strings.Contains(halted, "sink-failed") {
		t.Errorf("explain halted prints:\n%s", halted)
	}
}

func TestExplainSuggestsSimilarCauses(t *testing.T) {
	for typed, want := range map[string]string{
		"histroy-lost": "did you mean history-lost?",
		"unreachable":  "source-unreachable or sink-unreachable or registry-unreachable",
		"weather":      `"weather"; ` + "`tidemark explain` lists",
		"":             `""; ` + "`tidemark explain` lists",
	} {
		var stdout, stderr strings.Builder
		code := execute(t.Context(), []string{"explain", typed}, strings.NewReader(""), &stdout, &stderr)
		if code != exitUsage || stdout.Len() > 0 || !strings.Contains(stderr.String(), want) {
			t.Errorf("explain %q: exit %d, and %q; want %q", typed, code, &stderr, want)
		}
	}
}

func TestEachCauseOfAHaltGetsOneHint(t *testing.T) {
	halt := func(cause recovery.Cause) error {
		return fmt.Errorf("stream a: %w", fmt.Errorf("%w: %w", pipeline.ErrHalted, &recovery.Fault{Cause: cause, Err: errors.New("no")}))
	}
	got := explainHints(errors.Join(halt(recovery.HistoryLost), halt(recovery.BadEvent), halt(recovery.HistoryLost), errors.New("other")))
	if want := []string{explainHint(recovery.BadEvent), explainHint(recovery.HistoryLost)}; !slices.Equal(got, want) {
		t.Errorf("the hints are %q", got)
	}
}
