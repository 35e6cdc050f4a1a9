package main

import (
	"fmt"
	"os"
	"runtime/debug"
	"syscall"

	"golang.org/x/sys/unix"
)

// abortOnCrash makes a panic or a fatal error of the runtime end the process with SIGABRT. By default Go exits with
// status 2, which is exitUsage, and a supervisor does not restart a process whose configuration is wrong.
func abortOnCrash() {
	// A core file would hold passwords and documents, so it is written only for someone who has asked Go for one.
	if os.Getenv("GOTRACEBACK") != "crash" {
		_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}) // lowering a limit does not fail
	}
	debug.SetTraceback("crash")
}

// logPanic must be deferred. Under --log-format json it logs a panic of its goroutine, and lets the process crash without
// the runtime's own text. That text cannot be replaced for a fatal error, or in a goroutine that a library has started.
func (a *app) logPanic() {
	if a.jsonLog == nil {
		return
	}
	value := recover()
	if value == nil {
		return
	}
	a.jsonLog.log.Error(fmt.Sprint("panic: ", value), "stack", string(debug.Stack()))
	if null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0); err == nil {
		_ = unix.Dup2(int(null.Fd()), unix.Stderr) // if this fails, the panic is printed as text too
	}
	panic(value)
}
