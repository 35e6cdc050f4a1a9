package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// asksForJSONLog looks for --log-format json before the command line is parsed, so that a mistake in any other argument
// is reported as JSON too.
func asksForJSONLog(args []string) bool {
	var format string
	for i, arg := range args {
		if arg == "--" {
			break
		}
		if value, found := strings.CutPrefix(arg, "--log-format="); found {
			format = value
		} else if arg == "--log-format" && i+1 < len(args) {
			format = args[i+1]
		}
	}
	return strings.EqualFold(format, "json")
}

// jsonNotes stands in for standard error under --log-format json. It turns the text of each Write into a log record,
// whatever --log-level is.
type jsonNotes struct{ log *slog.Logger }

func newJSONNotes(stderr io.Writer) *jsonNotes {
	return &jsonNotes{log: slog.New(slog.NewJSONHandler(stderr, nil))}
}

func (n *jsonNotes) Write(text []byte) (int, error) {
	if note := strings.TrimSpace(string(text)); note != "" {
		n.log.Info(note)
	}
	return len(text), nil
}

// printError prints the error that a command has ended with, one line or one record for each of its lines.
func (a *app) printError(err error, exitCode int) {
	attributes := []slog.Attr{slog.Int("exit_code", exitCode)}
	// Several lines may come from several streams, each with its own cause.
	if fault, ok := errors.AsType[*recovery.Fault](err); ok && !strings.Contains(err.Error(), "\n") {
		attributes = append(attributes, slog.String("cause", string(fault.Cause)))
	}
	for line := range strings.Lines(err.Error()) {
		line = printable(strings.TrimSuffix(line, "\n"))
		if a.jsonLog == nil {
			fmt.Fprintln(a.err, "tidemark:", line)
		} else if line != "" {
			a.jsonLog.log.LogAttrs(context.Background(), slog.LevelError, line, attributes...)
		}
	}
}
