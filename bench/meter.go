package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

// meterEnv makes this program the meter of the command in its arguments.
const meterEnv = "TIDEMARK_BENCH_METER"

// usage is what a process took, from before its start until after its exit.
type usage struct {
	Wall, CPU time.Duration
	PeakBytes int64 // resident
	Output    string
}

// meter runs a command and measures it. On Linux a child's ru_maxrss begins at the peak of the process
// that started it, and this one holds whole backlogs. So a fresh copy of this program, which is smaller
// than an idle tidemark, starts the command. Sampling /proc instead would miss a peak just before the exit.
func meter(ctx context.Context, r *rig.Rig, command ...string) (usage, error) {
	self, err := os.Executable()
	if err != nil {
		return usage{}, err
	}
	cmd := r.Command(self, command...)
	cmd.Env = append(cmd.Env, meterEnv+"=1")
	out, err := r.Output(ctx, cmd)
	if err != nil {
		return usage{}, err
	}
	var used usage
	if err := json.Unmarshal(out, &used); err != nil {
		return usage{}, fmt.Errorf("read the meter: %w", err)
	}
	return used, nil
}

// meterMain runs the command, prints its usage as JSON, and returns an exit code.
func meterMain(command []string) int {
	used, err := measureChild(command)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(used)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return exitFailed
	}
	return 0
}

func measureChild(command []string) (usage, error) {
	if len(command) == 0 {
		return usage{}, fmt.Errorf("%s is set, but there is no command to measure", meterEnv)
	}
	cmd := exec.Command(command[0], command[1:]...)
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, os.Stderr
	began := time.Now()
	if err := cmd.Run(); err != nil {
		fmt.Fprint(os.Stderr, &output)
		return usage{}, err
	}
	used := usage{Wall: time.Since(began), CPU: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), Output: output.String()}
	resources, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	if !ok {
		return usage{}, fmt.Errorf("%s does not report peak memory", runtime.GOOS)
	}
	unit := int64(1024)
	if runtime.GOOS == "darwin" {
		unit = 1
	}
	used.PeakBytes = unit * int64(resources.Maxrss) //nolint:unconvert // it has 32 bits on some systems
	return used, nil
}
