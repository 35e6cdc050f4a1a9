package pipeline

import (
	"regexp"
	"strings"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file spells the commands that messages advise, so that each works as printed and acts on its own stream alone.

// actingCommand matches a command that changes a stream, and names none.
var actingCommand = regexp.MustCompile("`tidemark (rebuild|checkpoint skip|checkpoint set|dlq retry|dlq drop)( --[^`]*)?`")

// addressed returns the fault with this stream named in the commands that it advises.
func (s *stream) addressed(fault *recovery.Fault) *recovery.Fault {
	_, sink, ok := strings.Cut(s.given, "/")
	if !ok {
		return fault
	}
	named := *fault
	named.Remedy = actingCommand.ReplaceAllStringFunc(fault.Advice(), func(command string) string {
		parts, which := actingCommand.FindStringSubmatch(command), sink
		if s.given != s.name && parts[1] != "rebuild" { // only a rebuild needs all of a log's partitions
			which = s.name
		}
		return "`tidemark " + parts[1] + " " + shellWord(which) + parts[2] + "`"
	})
	return &named
}

// rebuildCommand names what rebuilds the targets, or all of them. The binary calls its streams NAME/SINK.
func (s *stream) rebuildCommand(ts targets) string { return rebuildCommand(s.given, ts) }

func rebuildCommand(stream string, ts targets) string {
	_, sink, ok := strings.Cut(stream, "/")
	switch {
	case !ok:
		return "pipeline.Rebuild"
	case len(ts) == 1 && ts[0].name != patternTarget:
		sink += "." + ts[0].name
	}
	return "`tidemark rebuild " + shellWord(sink) + "`"
}

var plainWord = regexp.MustCompile(`^\w[\w./-]*$`)

// shellWord quotes a name, so that a shell passes it on as it is.
func shellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}
