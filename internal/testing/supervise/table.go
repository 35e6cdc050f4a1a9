package supervise

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

const statusInterval = 2 * time.Millisecond

// status is a row of the process table. The zero value is a process that does
// not exist.
type status struct {
	parent int
	state  byte
}

func (s status) stopped() bool { return s.state == 'T' || s.state == 't' }

// A zombie counts as dead: in a container, nothing may ever reap it.
func (s status) dead() bool { return s.state == 0 || s.state == 'Z' || s.state == 'X' }

func awaitStatus(ctx context.Context, pid int, want func(status) bool) error {
	for {
		table, err := processTable(ctx)
		if err != nil || want(table[pid]) {
			return err
		}
		if sleep.For(ctx, statusInterval) != nil {
			return fmt.Errorf("wait for process %d to obey a signal: %w", pid, context.Cause(ctx))
		}
	}
}

func childrenOf(ctx context.Context, parent int) ([]int, error) {
	table, err := processTable(ctx)
	var children []int
	for pid, s := range table {
		if s.parent == parent {
			children = append(children, pid)
		}
	}
	return children, err
}

// macOS has no /proc, and small Linux images have no ps.
func processTable(ctx context.Context) (map[int]status, error) {
	if runtime.GOOS == "linux" {
		return tableFromProc()
	}
	return tableFromPS(ctx)
}

func tableFromProc() (map[int]status, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, fmt.Errorf("list processes: %w", err)
	}
	table := map[int]status{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, err := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if err != nil {
			continue // it has just exited
		}
		// The line is "pid (name) state parent ...", and the name may hold anything.
		var s status
		if _, err := fmt.Sscanf(string(stat[bytes.LastIndexByte(stat, ')')+1:]), " %c %d", &s.state, &s.parent); err == nil {
			table[pid] = s
		}
	}
	return table, nil
}

func tableFromPS(ctx context.Context) (map[int]status, error) {
	out, err := exec.CommandContext(ctx, "ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "state=").Output()
	if err != nil {
		return nil, fmt.Errorf("list processes with ps: %w", err)
	}
	table := map[int]status{}
	for line := range strings.Lines(string(out)) {
		var pid int
		var s status
		if _, err := fmt.Sscanf(line, "%d %d %c", &pid, &s.parent, &s.state); err == nil {
			table[pid] = s
		}
	}
	return table, nil
}
