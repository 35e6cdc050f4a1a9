package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

// failureOutputBytes is how much of a process's output a failed test logs.
const failureOutputBytes = 8 << 10

// Process is a program that a test can freeze and kill. A method that cannot do
// its job fails that test, so call them from the test's goroutine. Waits give
// up after a minute.
type Process struct {
	t      testing.TB
	proc   *supervise.Process
	output *processOutput
}

// StartProcess starts cmd in a process group of its own. The group is killed
// when the test ends, even if the test binary is itself killed, and a failed
// test logs the end of the output. Writers already set on cmd still get theirs.
// Do not call cmd.Wait.
func StartProcess(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	output := new(processOutput)
	if cmd.Stdout == nil && cmd.Stderr == nil {
		// One pipe for both keeps their order.
		both := output.tee(nil)
		cmd.Stdout, cmd.Stderr = both, both
	} else {
		cmd.Stdout, cmd.Stderr = output.tee(cmd.Stdout), output.tee(cmd.Stderr)
	}
	proc, err := supervise.Start(cmd, supervise.Options{})
	if err != nil {
		t.Fatalf("start %s: %v", cmd.Path, err)
	}
	t.Cleanup(func() {
		proc.Kill()
		if text := output.String(); t.Failed() && text != "" {
			t.Logf("the output of %s (process %d) ends:\n%s", cmd.Path, proc.PID(), text[max(0, len(text)-failureOutputBytes):])
		}
	})
	return &Process{t: t, proc: proc, output: output}
}

// Freeze stops the process with SIGSTOP. Its connections stay open.
func (p *Process) Freeze() {
	p.t.Helper()
	must(p.t, "freeze the process", p.proc.Freeze)
}

// Thaw lets a frozen process go on.
func (p *Process) Thaw() {
	p.t.Helper()
	must(p.t, "thaw the process", func(context.Context) error { return p.proc.Thaw() })
}

// Hangup sends SIGHUP.
func (p *Process) Hangup() {
	p.t.Helper()
	must(p.t, "send SIGHUP", func(context.Context) error { return syscall.Kill(p.proc.PID(), syscall.SIGHUP) })
}

// Kill sends SIGKILL and waits until the process is gone. It cannot fail.
func (p *Process) Kill() { p.proc.Kill() }

// Stop sends SIGTERM, thaws the process if it is frozen, and returns as Wait does.
func (p *Process) Stop() int {
	p.t.Helper()
	return p.exitCode(func(ctx context.Context) (int, error) { return p.proc.Stop(ctx, syscall.SIGTERM) })
}

// Wait waits for the process to exit and returns its exit code. As in a shell,
// death by signal n gives 128+n.
func (p *Process) Wait() int {
	p.t.Helper()
	return p.exitCode(p.proc.Wait)
}

// Output returns what the process has written so far to stdout and stderr.
func (p *Process) Output() string { return p.output.String() }

// WaitForOutput waits until Output contains text. It fails the test at once if
// the process exits without having written it.
func (p *Process) WaitForOutput(text string) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	if err := p.waitForOutput(ctx, text); err != nil {
		p.t.Fatal(err)
	}
}

func (p *Process) exitCode(wait func(context.Context) (int, error)) int {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	code, err := wait(ctx)
	if err != nil {
		p.t.Fatal(err)
	}
	return code
}

func (p *Process) waitForOutput(ctx context.Context, text string) error {
	err := eventually(ctx, fmt.Sprintf("the output %q", text), func() error {
		if p.proc.Exited() || strings.Contains(p.Output(), text) {
			return nil
		}
		return errors.New("the process has not written it")
	})
	if err != nil || strings.Contains(p.Output(), text) {
		return err
	}
	code, _ := p.proc.Wait(context.WithoutCancel(ctx))
	return fmt.Errorf("the process exited with code %d before writing %q", code, text)
}

// processOutput collects stdout and stderr while the test reads them.
type processOutput struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *processOutput) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// tee returns a writer to o that also writes to also, if that is not nil.
func (o *processOutput) tee(also io.Writer) io.Writer { return &outputTee{o, also} }

type outputTee struct {
	output *processOutput
	also   io.Writer
}

// Write holds the lock for both, as stdout and stderr may share the caller's writer.
func (w *outputTee) Write(data []byte) (int, error) {
	w.output.mu.Lock()
	defer w.output.mu.Unlock()
	w.output.text.Write(data)
	if w.also == nil {
		return len(data), nil
	}
	return w.also.Write(data)
}
