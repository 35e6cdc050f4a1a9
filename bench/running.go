package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var errExited = errors.New("tidemark exited before it was asked to")

// whileRunning does work beside `tidemark run`, which must last until the work is done and then stop cleanly.
func (r *round) whileRunning(ctx context.Context, work func(ctx context.Context, pid int) error, flags ...string) error {
	var log bytes.Buffer
	cmd := r.Command(r.Binary(), append([]string{"run"}, flags...)...)
	cmd.Stdout, cmd.Stderr = &log, &log
	process, err := r.Launch(cmd)
	if err != nil {
		return err
	}
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = process.Wait(running) // either way, the work is over
		cancel()
	}()
	if err = work(running, process.PID()); process.Exited() {
		err = errors.Join(errExited, err)
	}
	if err == nil {
		stopping, cancel := context.WithTimeout(ctx, waitLimit)
		defer cancel()
		var code int
		code, err = process.Stop(stopping, syscall.SIGTERM)
		if err == nil && code != 0 {
			err = fmt.Errorf("tidemark stopped with the exit code %d", code)
		}
	}
	process.Kill()
	if err != nil {
		return fmt.Errorf("%w\ntidemark's log:\n%s", err, &log)
	}
	return nil
}

// cpuTime returns what a running process has taken so far.
func cpuTime(ctx context.Context, pid int) (time.Duration, error) {
	if runtime.GOOS == "linux" {
		// The process's own clock, as clock_getcpuclockid names it. /proc counts only hundredths of a second.
		const schedulerClock = 2
		var now unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &now); err != nil {
			return 0, fmt.Errorf("read the CPU time of process %d: %w", pid, err)
		}
		return time.Duration(now.Nano()), nil
	}
	var minutes, seconds float64
	out, err := exec.CommandContext(ctx, "ps", "-o", "time=", "-p", strconv.Itoa(pid)).Output()
	if err == nil {
		_, err = fmt.Sscanf(string(out), "%f:%f", &minutes, &seconds)
	}
	if err != nil {
		return 0, fmt.Errorf("ask ps for the CPU time of process %d: %w", pid, err)
	}
	return time.Duration((60*minutes + seconds) * float64(time.Second)), nil
}

// residentBytes returns the memory that a running process has now.
func residentBytes(ctx context.Context, pid int) (int64, error) {
	var size, resident int64
	if runtime.GOOS == "linux" {
		pages, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
		if err == nil {
			_, err = fmt.Sscan(string(pages), &size, &resident)
		}
		return resident * int64(os.Getpagesize()), err
	}
	kibibytes, err := exec.CommandContext(ctx, "ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	if err == nil {
		_, err = fmt.Sscan(string(kibibytes), &resident)
	}
	return resident << 10, err
}
