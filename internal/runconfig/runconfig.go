// Package runconfig holds what a pipeline.Option sets. It is apart from pipeline so that package monitor can make
// an option whose hooks are not public.
package runconfig

import (
	"context"
	"log/slog"
	"time"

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
	// Attach is called as each stream starts to run. The context lasts at least as long as the stream runs here.
	Attach func(context.Context, hooks.Probe[Status]) hooks.Hooks[Status]
}
