package main

import (
	"os"
	"runtime/debug"
	"syscall"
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
