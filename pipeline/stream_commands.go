package pipeline

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file completes the commands that messages advise, so that each works as printed and changes no other stream.

// Locator is a Sink whose ledger the tidemark binary can reach without a configuration file. For any other sink of a
// Go program, messages advise the functions of this package instead of commands.
type Locator interface {
	// Locate says how the binary reaches a stream's ledger. It does no I/O.
	Locate(stream string) Location
}

// Location says where a ledger is. It contains no secret. The zero Location says that the binary cannot reach it.
type Location struct {
	// Flags follow --stream NAME in a command, and are quoted for a POSIX shell.
	Flags string
	// Note, if set, is a sentence that says what else the command needs, such as a password in the environment.
	Note string
}

// commands spells the commands for one stream.
type commands struct {
	stream string
	// group is the name that Run was given, if that is known.
	group string
	// fromFile says that the binary runs the stream. It names its streams NAME/SINK or NAME/SINK/PARTITION.
	fromFile bool
	// inDirectory says that other pipelines may have a sink of the same name.
	inDirectory bool
	location    Location
}

func newCommands(stream string, sink Sink, fromFile bool) commands {
	c := commands{stream: stream, fromFile: fromFile}
	if locator, ok := sink.(Locator); ok && !fromFile {
		c.location = locator.Locate(stream)
	}
	return c
}

func (s *stream) commands() commands {
	c := newCommands(s.name, s.sink, s.settings.FromFile)
	c.group, c.inDirectory = s.group, s.settings.InDirectory
	return c
}

// commandWithoutStream matches an advised command that does not name a stream.
var commandWithoutStream = regexp.MustCompile(
	"`tidemark (rebuild|verify|checkpoint skip|checkpoint set|dlq list|dlq retry|dlq drop)( --time T| --repair| --number [^`]*)?`")

// goFunctions has the function that a program calls in place of each command.
var goFunctions = map[string]string{
	"rebuild": "Rebuild", "verify": "Verify", "checkpoint skip": "Skip", "checkpoint set": "Seek",
	"dlq list": "ReadParked", "dlq retry": "RetryParked", "dlq drop": "DropParked",
}

// inFault returns the fault with the commands in its advice completed.
func (c commands) inFault(fault *recovery.Fault) *recovery.Fault {
	advice := c.inText(fault.Advice())
	if advice == fault.Advice() {
		return fault
	}
	completed := *fault
	completed.Remedy = advice
	return &completed
}

// inText completes the commands in a text. Doing that twice changes nothing more.
func (c commands) inText(text string) string {
	completed := commandWithoutStream.ReplaceAllStringFunc(text, func(match string) string {
		parts := commandWithoutStream.FindStringSubmatch(match)
		if c.fromFile {
			return c.forFile(parts[1], parts[2])
		}
		return c.forProgram(parts[1], parts[2])
	})
	if note := c.location.Note; note != "" && strings.Contains(completed, c.location.Flags) && !strings.Contains(completed, note) {
		completed = strings.TrimSuffix(completed, ".") + ". " + note
	}
	return completed
}

func (c commands) forFile(command, flags string) string {
	switch names := strings.SplitN(c.stream, "/", 3); {
	case len(names) < 2, command == "dlq list", command == "verify": // without an argument, these two do no harm
	case len(names) == 3 && command != "rebuild": // only a rebuild works on all partitions together
		command += " " + shell.Quote(c.stream)
	default:
		command += " " + shell.Quote(c.sinkArgument())
	}
	return "`tidemark " + command + flags + "`"
}

// sinkArgument returns what names the stream's sink on the command line.
func (c commands) sinkArgument() string {
	pipeline, rest, _ := strings.Cut(c.stream, "/")
	sink, _, _ := strings.Cut(rest, "/")
	if c.inDirectory {
		return pipeline + "/" + sink
	}
	return sink
}

// forProgram advises a function for whatever needs the program's source or its projectors.
func (c commands) forProgram(command, flags string) string {
	needsOnlyLedger := command == "checkpoint skip" || command == "dlq list" || command == "dlq drop"
	switch {
	case needsOnlyLedger && c.location.Flags != "":
		return "`tidemark " + command + flags + " --stream " + shell.Quote(c.stream) + " " + c.location.Flags + "`"
	case flags == " --repair":
		return "pipeline.Repair"
	}
	return "pipeline." + goFunctions[command]
}

func (c commands) pause() string { return c.forAllPartitions("pause", "Pause") }

func (c commands) resume() string { return c.forAllPartitions("resume", "Resume") }

// forAllPartitions spells a command that needs only the ledger, and that works on all partitions of a source together.
func (c commands) forAllPartitions(command, function string) string {
	if names := strings.SplitN(c.stream, "/", 3); c.fromFile && len(names) > 1 {
		return "`tidemark " + command + " " + shell.Quote(names[0]+"/"+names[1]) + "`"
	}
	if c.location.Flags == "" {
		return "pipeline." + function
	}
	return "`tidemark " + command + " --stream " + shell.Quote(cmp.Or(c.group, c.stream)) + " " + c.location.Flags + "`"
}

// rebuildCommand returns the command that rebuilds the targets. It rebuilds all of them unless exactly one is given.
func (s *stream) rebuildCommand(targets plan.Targets) string {
	sink := s.commands().sinkArgument()
	switch {
	case !s.settings.FromFile:
		return "pipeline.Rebuild"
	case len(targets) == 1 && targets[0].Name != reconcile.PatternTarget:
		sink += "." + targets[0].Name
	}
	return "`tidemark rebuild " + shell.Quote(sink) + "`"
}

// explainCommand returns the command that prints the runbook for a halt.
func explainCommand(halt error) string { return "tidemark explain " + string(sinkFault(halt).Cause) }
