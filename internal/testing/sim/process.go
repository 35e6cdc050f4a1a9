package sim

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Quiet is the option that discards a stream's log.
var Quiet = pipeline.WithLogger(slog.New(slog.DiscardHandler))

// Process is one program's connection to the World. It can run the stream once.
type Process struct {
	w       *World
	name    string
	targets []Target
	file    *File

	ctx     context.Context
	cancel  context.CancelFunc
	killed  chan struct{}
	done    chan struct{}
	running sync.WaitGroup
	err     error

	// Guarded by w.mu.
	calls       map[callKind]int
	dead, once  bool
	asks        bool // it is an operator's, and not a Run
	frozenUntil time.Time
	justFenced  bool
	// projected holds the entries that an attempt has taken as a piece, since the reader last gave them.
	projected map[*entry]bool
	// mark is the real mark at the time of the process's last Read, whatever that Read returned.
	mark checkpoint.Checkpoint
	// checked holds the same for each Read since its last reader was built. Not all of them are for that reader.
	checked []checkpoint.Checkpoint
}

// Process returns a process that runs nothing yet. Its name is the owner of its leases.
func (w *World) Process(name string, targets ...Target) *Process {
	p := &Process{w: w, name: name, targets: targets, killed: make(chan struct{}), done: make(chan struct{}), calls: map[callKind]int{}}
	p.projected = map[*entry]bool{}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	w.mu.Lock()
	defer w.mu.Unlock()
	w.processes = append(w.processes, p)
	for _, t := range targets {
		w.targets[t.Target] = t
	}
	return p
}

// Run starts pipeline.Run in a new process.
func (w *World) Run(name string, options ...pipeline.Option) *Process {
	return w.Process(name).Run(options...)
}

// Run starts pipeline.Run.
func (p *Process) Run(options ...pipeline.Option) *Process {
	return p.start(false, func(ctx context.Context) error {
		return pipeline.Run(ctx, Stream, p.Source(), p.Sink(), append([]pipeline.Option{Quiet}, options...)...)
	})
}

// RunCommand starts an operator's command in place of Run.
func (p *Process) RunCommand(command func(context.Context, pipeline.Source, pipeline.Sink) error) *Process {
	return p.start(true, func(ctx context.Context) error { return command(ctx, p.Source(), p.Sink()) })
}

func (p *Process) start(asks bool, run func(context.Context) error) *Process {
	w := p.w
	w.mu.Lock()
	w.note("%s starts", p.name)
	p.asks = asks
	committed := w.log.entries
	w.mu.Unlock()
	p.running.Go(func() {
		defer close(p.done)
		p.err = run(p.ctx)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.note("%s returns %v", p.name, p.err)
		if p.err == nil && !asks {
			w.checkCleanReturn(p, committed)
		}
	})
	return p
}

// Name returns the name that the process was given.
func (p *Process) Name() string { return p.name }

// Source returns the source as this process reaches it.
func (p *Process) Source() pipeline.Source { return feed{p} }

// Sink returns the sink as this process reaches it.
func (p *Process) Sink() pipeline.Sink {
	switch withMailbox := (mailboxSink{sink{p}}); {
	case p.file != nil:
		return fileSink{targetSink{withMailbox}}
	case p.w.copies:
		return targetSink{withMailbox}
	case p.w.mailbox:
		return withMailbox
	}
	return sink{p}
}

// Stop asks Run to return.
func (p *Process) Stop() {
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	p.w.note("%s is asked to stop", p.name)
	p.cancel()
}

// Stopped reports whether the process was stopped or killed.
func (p *Process) Stopped() bool { return p.ctx.Err() != nil }

// Done is closed when Run has returned.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns what Run returned.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Kill is SIGKILL: nothing more that the process does has any effect, and its transactions roll back,
// except for commits that are on their way.
func (p *Process) Kill() {
	w := p.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if p.dead {
		return
	}
	w.note("%s is killed", p.name)
	p.dead = true
	close(p.killed)
	p.cancel()
	for _, tx := range w.db.locks {
		if tx.process == p && !tx.inFlight {
			w.db.end(tx)
		}
	}
}

// Freeze is SIGSTOP, with SIGCONT after d: until then no call of the process begins or returns, and
// its transactions keep their locks.
func (p *Process) Freeze(d time.Duration) {
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	p.w.note("%s freezes for %s", p.name, d)
	p.frozenUntil = time.Now().Add(d)
}

// thaw waits while the process is frozen.
func (p *Process) thaw() {
	for {
		p.w.mu.Lock()
		left := time.Until(p.frozenUntil)
		p.w.mu.Unlock()
		if left <= 0 {
			return
		}
		select {
		case <-p.killed:
			return
		case <-time.After(left):
		}
	}
}
