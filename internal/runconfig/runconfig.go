// Package runconfig holds what a pipeline.Option sets. It is apart from pipeline so that package monitor and the
// binary can make options that are not public.
package runconfig

import (
	"context"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Settings are the options of one run. Status is always pipeline.Status.
type Settings[Status any] struct {
	Lanes    int
	Lease    time.Duration
	Policy   recovery.Policy
	Once     bool
	CopyRate int
	Owner    string
	Logger   *slog.Logger
	Observer func(Status)
	// OnHalt is set if a run stays after a halt. See pipeline.Stay.
	OnHalt func(halt error)
	// Middleware runs around the projectors. The first is the outermost.
	Middleware []message.HandlerMiddleware
	// FromFile says that the binary runs the stream from a configuration file, so messages advise commands for that file.
	FromFile bool
	// InDirectory says that the file is one of a directory's. Messages then name the pipeline with the sink, and the stream
	// polls less often, since the process may have dozens.
	InDirectory bool
	// Awaited names the targets that a wait is for. If it is empty, the wait is for all of them.
	Awaited []string
	// Targets limits a verify, a repair or a tail to the targets with these names.
	Targets []string
	// Origins limits a verify, a repair or a rebuild to the documents with these origins. It is sorted.
	Origins []string
	// Attach is called as each stream starts to run. The context lasts at least as long as the stream runs here.
	Attach func(context.Context, hooks.Probe[Status]) hooks.Hooks[Status]
}
