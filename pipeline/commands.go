package pipeline

import (
	"regexp"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file spells the commands that messages advise, so that each works as printed and acts on its own stream alone.

// actingCommand matches a command that changes a stream, and names none.
var actingCommand = regexp.MustCompile("`tidemark (rebuild|checkpoint skip|checkpoint set|dlq retry|dlq drop)( --[^`]*)?`")

// addressed returns the fault with a stream named in the commands that it advises. The binary calls its streams
// NAME/SINK, or NAME/SINK/PARTITION.
func addressed(stream string, fault *recovery.Fault) *recovery.Fault {
	names := strings.SplitN(stream, "/", 3)
	if len(names) < 2 {
		return fault
	}
	named := *fault
	named.Remedy = actingCommand.ReplaceAllStringFunc(fault.Advice(), func(command string) string {
		parts, which := actingCommand.FindStringSubmatch(command), names[1]
		if len(names) == 3 && parts[1] != "rebuild" { // only a rebuild needs all of a log's partitions
			which = stream
		}
		return "`tidemark " + parts[1] + " " + shell.Quote(which) + parts[2] + "`"
	})
	return &named
}

// rebuildCommand names what rebuilds the targets, or all of them.
func (s *stream) rebuildCommand(ts targets) string {
	_, sink, ok := strings.Cut(s.given, "/")
	switch {
	case !ok:
		return "pipeline.Rebuild"
	case len(ts) == 1 && ts[0].name != patternTarget:
		sink += "." + ts[0].name
	}
	return "`tidemark rebuild " + shell.Quote(sink) + "`"
}
