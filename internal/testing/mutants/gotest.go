package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

const suiteTimeout = "3m"

func (s suite) String() string { return strings.Join(s.packages, " ") + " -run " + s.run }

type result struct {
	failed []string // top-level tests
	output string
}

// goTest runs a suite. It returns an error unless tests ran and either passed or failed: a build that
// breaks or a run that hangs has caught nothing.
func goTest(ctx context.Context, root string, s suite, flags ...string) (result, error) {
	args := slices.Concat([]string{"test", "-json", "-count=1", "-vet=off", "-timeout", suiteTimeout, "-run", s.run}, flags, s.packages)
	cmd := exec.CommandContext(ctx, "go", args...)
	var output bytes.Buffer
	cmd.Dir, cmd.Stderr = root, &output
	events, exit := cmd.Output()

	var r result
	passed, built := false, true
	for line := range bytes.Lines(events) {
		var event struct{ Action, Test, Output string }
		if err := json.Unmarshal(line, &event); err != nil {
			event.Output = string(line)
		}
		output.WriteString(event.Output)
		switch {
		case event.Action == "build-fail":
			built = false
		case event.Test == "" || strings.Contains(event.Test, "/"):
		case event.Action == "pass":
			passed = true
		case event.Action == "fail":
			r.failed = append(r.failed, event.Test)
		}
	}
	r.output = output.String()
	switch {
	case !built:
		return r, fmt.Errorf("%s does not compile:\n%s", s, r.output)
	case len(r.failed) > 0:
	case exit != nil:
		return r, fmt.Errorf("%s ended with no verdict: %w\n%s", s, exit, r.output)
	case !passed:
		return r, fmt.Errorf("%s runs no test", s)
	}
	return r, nil
}
