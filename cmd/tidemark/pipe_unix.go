//go:build unix

package main

import (
	"context"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

const checkPipeEvery = 200 * time.Millisecond

// awaitClosedPipe returns true once out is a pipe whose reader has gone, and false if ctx ends first or out is no pipe. A
// write would tell that too, but the next one may be hours away.
func awaitClosedPipe(ctx context.Context, out io.Writer) bool {
	file, ok := out.(*os.File)
	if !ok {
		return false
	}
	if info, err := file.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return false
	}
	polled := []unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLOUT}}
	for sleep.For(ctx, checkPipeEvery) == nil {
		if _, err := unix.Poll(polled, 0); err == nil && polled[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0 {
			return true
		}
	}
	return false
}
