package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func output(t *testing.T, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	if code := execute(t.Context(), args, strings.NewReader(""), &stdout, &stderr); code != 0 {
		t.Fatalf("tidemark %s: exit %d\n%s", args, code, &stderr)
	}
	return stdout.String()
}

// eachCommand calls visit for a command and for all those below it.
func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		eachCommand(child, visit)
	}
}

// parse checks a command line as the binary does, with its flags and the number of its arguments, and runs nothing.
func parse(args []string) (*cobra.Command, error) {
	root := (&app{out: io.Discard, err: io.Discard}).rootCommand()
	eachCommand(root, func(cmd *cobra.Command) {
		cmd.Run, cmd.RunE = nil, func(cmd *cobra.Command, _ []string) error {
			if cmd.HasSubCommands() {
				return errors.New("it names no subcommand")
			}
			return nil
		}
	})
	root.SetArgs(args)
	return root.ExecuteC()
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	calls := regexp.MustCompile(`(?m)(?:^ +|[(|&] ?)tidemark ((?:"[^"]*"|'[^']*'|[^|<>)&#\n])*)`)
	words := regexp.MustCompile(`"[^"]*"|'[^']*'|\S+`)
	eachCommand((&app{}).rootCommand(), func(cmd *cobra.Command) {
		path := cmd.CommandPath()
		help := output(t, append(strings.Fields(path)[1:], "--help")...)
		_, examples, _ := strings.Cut(help, "Examples:\n")
		examples, _, _ = strings.Cut(examples, "\n\n")
		shown := false
		for _, call := range calls.FindAllStringSubmatch(examples, -1) {
			args := words.FindAllString(call[1], -1)
			for i := range args {
				args[i] = strings.Trim(args[i], `"'`)
			}
			called, err := parse(args)
			if err != nil {
				t.Errorf("the example `tidemark %s` of %s: %v", call[1], path, err)
			}
			shown = shown || strings.HasPrefix(called.CommandPath(), path)
		}
		if !shown {
			t.Errorf("%s has no example of itself:\n%s", path, help)
		}
	})
	for _, wrong := range []string{"status --jsno", "version 2", "dlq", "wait --timeout soon"} {
		if _, err := parse(strings.Fields(wrong)); err == nil {
			t.Errorf("`tidemark %s` would pass as an example", wrong)
		}
	}
}

func TestCompletion(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tidemark.yaml")
	if err := os.WriteFile(path, []byte(offline), 0o600); err != nil {
		t.Fatal(err)
	}
	for typed, want := range map[string]string{
		"ver":                               "verify version",
		"explain hist":                      "history-lost",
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
