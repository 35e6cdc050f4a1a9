// Package supervise runs processes and makes folders that do not outlive the
// calling program, however it ends. Each has a watchdog: a shell that reads a
// pipe from the caller and cleans up when the kernel closes it. That works on
// Linux and macOS alike, and after a SIGKILL, when no deferred call runs.
package supervise

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

type watchdog struct {
	cmd      *exec.Cmd
	lifeline *os.File
}

// startWatchdog runs script as the leader of a new process group, out of reach
// of the terminal's Ctrl-C. It keeps hold, if any, open until it exits.
func startWatchdog(script, arg string, hold *os.File) (*watchdog, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("start a watchdog: %w", err)
	}
	defer func() { _ = r.Close() }()

	const preamble = "trap '' HUP INT QUIT TERM\n"
	cmd := exec.Command("/bin/sh", "-c", preamble+script, "tidemark-watchdog", arg)
	cmd.Stdin = r
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if hold != nil {
		cmd.ExtraFiles = []*os.File{hold}
	}
	if err := cmd.Start(); err != nil {
		_ = w.Close()
		return nil, fmt.Errorf("start a watchdog: %w", err)
	}
	return &watchdog{cmd: cmd, lifeline: w}, nil
}

// group is the id of the watchdog's process group. No other process can be
// given that id before dismiss.
func (w *watchdog) group() int { return w.cmd.Process.Pid }

// dismiss kills the watchdog and whatever is left in its group.
func (w *watchdog) dismiss() {
	_ = syscall.Kill(-w.group(), syscall.SIGKILL)
	_ = w.cmd.Wait()
	_ = w.lifeline.Close()
}
