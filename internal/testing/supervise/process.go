package supervise

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// The ten seconds cover the five after which a quitting Postgres kills the
// children that do not answer.
const killScript = `
read -r pid
read -r _
if [ -n "$1" ] && [ -n "$pid" ]; then
	kill -s "$1" "$pid"
	kill -s CONT 0
	n=0
	while [ $n -lt 100 ] && kill -0 "$pid"; do sleep 0.1; n=$((n + 1)); done
fi
kill -s KILL 0
`

// outputGrace bounds the wait for a descendant that keeps the output pipe open
// after the process has exited.
const outputGrace = time.Second

// Options say how to clean up after a process whose parent has died.
type Options struct {
	// Dir is a folder that the process writes to. It is removed only after the
	// process has been killed.
	Dir *Dir
	// QuitFirst sends SIGQUIT and waits before SIGKILL, for a program whose
	// children leave its process group or that holds shared memory.
	QuitFirst bool
}

// Process is a running command in a process group of its own. The group is
// killed when the command exits, and when the calling program does.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}

	mu    sync.Mutex
	watch *watchdog // nil once the group is gone
}

// Start starts cmd. The caller must not call cmd.Wait.
func Start(cmd *exec.Cmd, opts Options) (*Process, error) {
	var first string
	if opts.QuitFirst {
		first = "QUIT"
	}
	var hold *os.File
	if opts.Dir != nil {
		hold = opts.Dir.watch.lifeline
	}
	// The command joins the group of a watchdog that is already running, so
	// there is no moment at which it is unguarded.
	watch, err := startWatchdog(killScript, first, hold)
	if err != nil {
		return nil, err
	}
	var attr syscall.SysProcAttr
	if cmd.SysProcAttr != nil {
		attr = *cmd.SysProcAttr
	}
	attr.Setpgid, attr.Pgid = true, watch.group()
	cmd.SysProcAttr = &attr
	if cmd.WaitDelay == 0 {
		cmd.WaitDelay = outputGrace
	}
	if err := cmd.Start(); err != nil {
		watch.dismiss()
		return nil, err
	}
	fmt.Fprintln(watch.lifeline, cmd.Process.Pid)

	p := &Process{cmd: cmd, done: make(chan struct{}), watch: watch}
	go p.reap()
	return p, nil
}

func (p *Process) reap() {
	_ = p.cmd.Wait() // the outcome is in ProcessState
	p.mu.Lock()
	p.watch.dismiss()
	p.watch = nil
	p.mu.Unlock()
	close(p.done)
}

// PID returns the id of the process.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Exited reports whether the process has ended and its output is complete.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait returns the exit code. As in a shell, death by signal n gives 128+n.
func (p *Process) Wait(ctx context.Context) (int, error) {
	select {
	case <-p.done:
	case <-ctx.Done():
		return 0, fmt.Errorf("wait for process %d to exit: %w", p.PID(), context.Cause(ctx))
	}
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return p.cmd.ProcessState.ExitCode(), nil
}

// Stop sends sig, thaws the process so that it can act on it, and waits for
// the exit code.
func (p *Process) Stop(ctx context.Context, sig syscall.Signal) (int, error) {
	// Both fail only if the process has already exited.
	_ = p.cmd.Process.Signal(sig)
	_ = p.Thaw()
	return p.Wait(ctx)
}

// Kill sends SIGKILL to the process group and waits for the process to exit.
func (p *Process) Kill() {
	_ = p.signalGroup(syscall.SIGKILL)
	_ = p.cmd.Process.Kill() // it may have left the group
	<-p.done
}

// Freeze sends SIGSTOP to the process group and waits until the process has
// stopped.
func (p *Process) Freeze(ctx context.Context) error {
	// The process goes first: inside vfork it cannot stop until its child has run.
	if err := p.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	if err := awaitStatus(ctx, p.PID(), func(s status) bool { return s.stopped() || s.dead() }); err != nil {
		return err
	}
	return p.signalGroup(syscall.SIGSTOP)
}

// Thaw lets a frozen process group run again.
func (p *Process) Thaw() error { return p.signalGroup(syscall.SIGCONT) }

func (p *Process) signalGroup(sig syscall.Signal) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.watch == nil {
		return os.ErrProcessDone
	}
	if err := syscall.Kill(-p.watch.group(), sig); err != nil {
		return fmt.Errorf("signal process %d: %w", p.PID(), err)
	}
	if sig == syscall.SIGSTOP {
		return p.watch.cmd.Process.Signal(syscall.SIGCONT) // a frozen watchdog guards nothing
	}
	return nil
}

// KillWithChildren is Kill for a program whose children leave its process
// group, as those of Postgres do. None of them gets to react to another's death.
func (p *Process) KillWithChildren(ctx context.Context) error {
	// While frozen it can neither fork nor reap, so the list stays true.
	if err := p.Freeze(ctx); err != nil {
		return err
	}
	children, err := childrenOf(ctx, p.PID())
	if err != nil {
		_ = p.Thaw()
		return err
	}
	signalEach(children, syscall.SIGSTOP)
	signalEach(children, syscall.SIGKILL)
	p.Kill()
	for _, pid := range children {
		if err := awaitStatus(ctx, pid, status.dead); err != nil {
			return err
		}
	}
	return nil
}
