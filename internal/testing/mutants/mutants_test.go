package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// This fails at once when someone moves the code that a mutant edits. A full run would take minutes to show that.
func TestEveryPatchApplies(t *testing.T) {
	for _, m := range mutants {
		if _, err := writeOverlay("../../..", t.TempDir(), m.edits); err != nil {
			t.Errorf("%s: %v", m.name, err)
		}
	}
}

func TestOnlyAFailureForTheRightReasonCounts(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"go.mod": "module toy\n",
		"toy.go": "package toy\n\nvar answer, spare = 42, 7\n",
		"toy_test.go": `package toy
			import "testing"
			func TestAnswer(t *testing.T) { if answer != 42 { t.Error("wrong answer") } }
			func TestBroken(t *testing.T) { t.Error("wrong answer") }`,
	} {
		if err := os.WriteFile(filepath.Join(root, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct{ old, new, run, evidence, want string }{
		{"42", "41", "TestAnswer", "wrong answer", ""},
		{"42", "41", "TestAnswer", "lost", "does not say"},
		{"7", "8", "TestAnswer", "", "survives"},
		{"43", "41", "TestAnswer", "", "no longer applies"},
		{"42", "(", "TestAnswer", "", "does not compile"},
		{"42", "41", "TestBroken", "", "with no mutant"},
		{"42", "41", "TestRenamed", "", "runs no test"},
	} {
		m := mutant{name: "toy", edits: []edit{{"toy.go", c.old, c.new}}, suites: []suite{{[]string{"."}, c.run, c.evidence}}}
		err := tryAll(t.Context(), io.Discard, root, []mutant{m})
		if (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
