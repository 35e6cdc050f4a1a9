package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func wantOnlyJSON(t *testing.T, stderr, part string) {
	t.Helper()
	for line := range strings.Lines(stderr) {
		var record struct{ Time, Level, Msg string }
		if err := json.Unmarshal([]byte(line), &record); err != nil || record.Time == "" || record.Level == "" || record.Msg == "" {
			t.Errorf("this line is not a log record: %s", line)
		}
	}
	if !strings.Contains(stderr, part) {
		t.Errorf("%q is missing from:\n%s", part, stderr)
	}
}

func TestMistakesAreLoggedAsJSON(t *testing.T) {
	wrong := filepath.Join(t.TempDir(), "wrong.yaml")
	if err := os.WriteFile(wrong, []byte("name: shop\ncolour: red\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for part, args := range map[string][]string{
		"unknown flag":       {"run", "--colour", "--log-format", "json"},
		"unknown command":    {"--log-format=JSON", "rum"},
		"name a command":     {"dlq", "--log-format=json"},
		"--log-level is":     {"status", "--log-format=json", "--log-level=loud"},
		"cannot be combined": {"run", "--once", "--stay", "--log-format=json"},
		"wrong.yaml:2":       {"check", "--log-format=json", "--log-level=error", "-c", wrong},
	} {
		var out, stderr strings.Builder
		if code := execute(t.Context(), args, strings.NewReader(""), &out, &stderr); code != exitUsage {
			t.Errorf("%q exits with %d", args, code)
		}
		wantOnlyJSON(t, stderr.String(), part)
		wantOnlyJSON(t, stderr.String(), `"exit_code":2`)
	}
}

func TestPanicIsLoggedAsJSON(t *testing.T) {
	const childVariable = "TIDEMARK_TEST_PANIC"
	if os.Getenv(childVariable) != "" {
		abortOnCrash()
		a := &app{jsonLog: newJSONNotes(os.Stderr)}
		go func() {
			defer a.logPanic()
			panic("a bug")
		}()
		select {}
	}
	var stderr strings.Builder
	cmd := exec.Command(os.Args[0], "-test.run=^TestPanicIsLoggedAsJSON$")
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"=1", "GOTRACEBACK="), &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGABRT {
		t.Errorf("the process ended with %v", err)
	}
	wantOnlyJSON(t, stderr.String(), `"msg":"panic: a bug","stack":"goroutine`)
}
