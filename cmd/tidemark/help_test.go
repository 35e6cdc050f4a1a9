package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func output(t *testing.T, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	if code := execute(t.Context(), args, strings.NewReader(""), &stdout, &stderr); code != 0 {
		t.Fatalf("tidemark %s: exit %d\n%s", args, code, &stderr)
	}
	return stdout.String()
}

func TestEveryCommandHasExamplesWithFlagsThatExist(t *testing.T) {
	var visit func(path ...string)
	visit = func(path ...string) {
		help := output(t, append(path, "--help")...)
		_, examples, _ := strings.Cut(help, "Examples:\n")
		examples, _, _ = strings.Cut(examples, "\n\n")
		if !strings.Contains(examples, strings.Join(append([]string{"tidemark"}, path...), " ")) {
			t.Errorf("%s has no example:\n%s", path, help)
		}
		for _, example := range regexp.MustCompile(`tidemark ([a-z][^|>)\n]*)`).FindAllStringSubmatch(examples, -1) {
			output(t, append(strings.Fields(example[1]), "--help")...)
		}
		_, commands, _ := strings.Cut(help, "Available Commands:\n")
		commands, _, _ = strings.Cut(commands, "\n\n")
		for line := range strings.Lines(commands) {
			if name := strings.Fields(line)[0]; name != "help" && !strings.Contains(line, "script for") || name == "completion" {
				visit(append(path[:len(path):len(path)], name)...)
			}
		}
	}
	visit()
}

func TestCompletion(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tidemark.yaml")
	if err := os.WriteFile(path, []byte(offline), 0o600); err != nil {
		t.Fatal(err)
	}
	for typed, want := range map[string]string{
		"ver":                               "verify version",
		"check -c FILE ":                    "readmodel",
		"check -c FILE readmodel ":          "",
		"check -c missing.yaml ":            "",
		"dlq retry -c FILE re":              "readmodel",
		"rebuild -c FILE ":                  "readmodel readmodel.orders",
		"checkpoint skip -c FILE elsewhere": "",
		"run --log-format ":                 "text json",
	} {
		args := strings.Split("__completeNoDesc "+strings.Replace(typed, "FILE", path, 1), " ")
		if offered, _, _ := strings.Cut(output(t, args...), ":"); strings.Join(strings.Fields(offered), " ") != want {
			t.Errorf("%q offers %q, want %q", typed, offered, want)
		}
	}
	for _, shell := range []string{"zsh", "fish", "powershell"} {
		if !strings.Contains(output(t, "completion", shell), "__complete") {
			t.Errorf("the script for %s does not call the binary", shell)
		}
	}
	if out, err := exec.Command("bash", "-ec", output(t, "completion", "bash")+"\ncomplete -p tidemark").CombinedOutput(); err != nil {
		t.Errorf("bash does not load its script: %v\n%s", err, out)
	}
}
