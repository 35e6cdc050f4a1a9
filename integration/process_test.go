package integration

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestFrozenProcessDoesNothingUntilThawed(t *testing.T) {
	cmd := exec.Command("cat")
	input, err := cmd.StdinPipe()
	noError(t, err)
	p := StartProcess(t, cmd)

	p.Freeze()
	fmt.Fprintln(input, "hello")
	ctx, cancel := context.WithTimeout(t.Context(), silence)
	defer cancel()
	wantErrorText(t, p.waitForOutput(ctx, "hello"), "gave up")
	p.Thaw()
	p.WaitForOutput("hello")
}

func TestProcessExitCodes(t *testing.T) {
	const script = `trap 'echo stopping >&2; exit 3' TERM; echo ready; while :; do sleep 0.05; done`
	for name, c := range map[string]struct {
		end    func(*Process) int
		code   int
		output string
	}{
		"stopped":             {(*Process).Stop, 3, "ready\nstopping\n"},
		"stopped when frozen": {func(p *Process) int { p.Freeze(); return p.Stop() }, 3, "ready\nstopping\n"},
		"killed when frozen":  {func(p *Process) int { p.Freeze(); p.Kill(); return p.Wait() }, 137, "ready\n"},
	} {
		t.Run(name, func(t *testing.T) {
			p := StartProcess(t, exec.Command("sh", "-c", script))
			p.WaitForOutput("ready")
			if code := c.end(p); code != c.code || p.Output() != c.output {
				t.Errorf("got code %d and %q, want %d and %q", code, p.Output(), c.code, c.output)
			}
		})
	}
}

func TestWaitForOutputEndsWhenTheProcessDoes(t *testing.T) {
	var stdout strings.Builder
	cmd := exec.Command("sh", "-c", "echo out; echo err >&2; exit 2")
	cmd.Stdout = &stdout
	p := StartProcess(t, cmd)
	wantErrorText(t, p.waitForOutput(t.Context(), "ready"), "exited with code 2")
	if stdout.String() != "out\n" || len(p.Output()) != len("out\nerr\n") {
		t.Errorf("the caller's writer got %q and Output is %q", stdout.String(), p.Output())
	}
}

func TestProcessEndsWithItsTest(t *testing.T) {
	cmd := exec.Command("sleep", "600")
	t.Run("owner", func(t *testing.T) { StartProcess(t, cmd).Freeze() })
	if cmd.Process.Signal(syscall.Signal(0)) == nil {
		t.Error("the process outlived its test")
	}
}

func TestEventuallyReportsTheLastError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tries := 0
	err := eventually(ctx, "rain", func() error {
		tries++
		if tries < 3 {
			return errors.New("sunny")
		}
		cancel()
		return errors.New("cloudy")
	})
	wantErrorText(t, err, "waiting for rain: cloudy")
}
