package supervise

import (
	"context"
	"syscall"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

// A starved process runs for a tenth of the time. Its pauses are too short to look like its death.
const (
	starvedPause = 450 * time.Millisecond
	starvedRun   = 50 * time.Millisecond
)

// Starve pauses the process and its children again and again until ctx ends or the process
// exits, as on a machine that is short of processors. They are running when it returns.
func (p *Process) Starve(ctx context.Context) {
	for ctx.Err() == nil && !p.Exited() {
		p.pause(ctx)
		_ = sleep.For(ctx, starvedRun) // the loop notices
	}
}

func (p *Process) pause(ctx context.Context) {
	defer p.Thaw() //nolint:errcheck // it fails only if the process has exited
	// A frozen process cannot reap its children, so their ids stay theirs.
	if err := p.Freeze(ctx); err != nil {
		return
	}
	children, _ := childrenOf(ctx, p.PID()) // without the list, only the process itself pauses
	signalEach(children, syscall.SIGSTOP)
	_ = sleep.For(ctx, starvedPause) // the pause ends either way
	signalEach(children, syscall.SIGCONT)
}

func signalEach(pids []int, sig syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, sig) // it fails only if that process has exited
	}
}
