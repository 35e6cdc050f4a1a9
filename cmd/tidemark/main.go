// Command tidemark turns MongoDB's change stream into Postgres tables and Kafka topics.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	exitFailed   = 1
	exitUsage    = 2
	exitProblems = 3
	exitHalted   = 4
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once, which loses nothing
	os.Exit(execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// app holds what all commands share.
type app struct {
	in       io.Reader
	out, err io.Writer

	path      string
	logFormat string
	logLevel  string
	log       *slog.Logger
	bar       *progressBar // nil unless the log goes to a terminal
	// accepted is set once the command line and the file have been read, so that an error before it
	// is one of usage.
	accepted bool
}

func execute(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int {
	a := &app{in: in, out: out, err: errOut}
	root := &cobra.Command{
		Use:           "tidemark",
		Short:         "Turn MongoDB's change stream into Postgres tables and Kafka topics, exactly once",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE:          needsSubcommand,
	}
	root.SetArgs(args)
	root.SetOut(out)
	root.SetErr(errOut)
	root.PersistentFlags().StringVarP(&a.path, "config", "c", "tidemark.yaml", "the configuration `FILE`")
	root.PersistentFlags().StringVar(&a.logFormat, "log-format", "text", "text or json")
	root.PersistentFlags().StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	root.AddCommand(a.initCommand(), a.runCommand(), a.statusCommand(), a.waitCommand(), a.verifyCommand(), a.rebuildCommand(), a.dlqCommand())
	root.AddCommand(a.checkCommand(), a.migrateCommand(), a.checkpointCommand(), a.versionCommand())
	a.addHelp(root)

	err := root.ExecuteContext(ctx)
	a.bar.clear()
	if err == nil {
		return 0
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintln(errOut, "tidemark:", printable(strings.TrimSuffix(line, "\n")))
	}
	switch {
	case errors.Is(err, pipeline.ErrHalted):
		return exitHalted
	case errors.Is(err, errProblems):
		return exitProblems
	case !a.accepted || misconfigured(err):
		return exitUsage
	}
	return exitFailed
}

func needsSubcommand(cmd *cobra.Command, _ []string) error {
	cmd.PrintErr(cmd.UsageString())
	return errors.New("name a command")
}

func misconfigured(err error) bool {
	fault, ok := errors.AsType[*recovery.Fault](err)
	return ok && fault.Cause == recovery.Misconfigured
}

// load reads the configuration and sets up the log.
func (a *app) load() (*config.File, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(a.logLevel)) != nil {
		return nil, fmt.Errorf("--log-level is %q; it may be debug, info, warn or error", a.logLevel)
	}
	switch options := (&slog.HandlerOptions{Level: level}); strings.ToLower(a.logFormat) {
	case "text":
		a.bar = newProgressBar(a.err)
		if a.bar != nil {
			a.err = a.bar
		}
		a.log = slog.New(slog.NewTextHandler(a.err, options))
	case "json":
		a.log = slog.New(slog.NewJSONHandler(a.err, options))
	default:
		return nil, fmt.Errorf("--log-format is %q; it may be text or json", a.logFormat)
	}
	slog.SetDefault(a.log)
	return config.Load(a.path)
}

// writeJSON prints an object whose one field is the list.
func writeJSON[T any](out io.Writer, field string, list []T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(map[string][]T{field: append([]T{}, list...)})
}

// printable keeps the names and keys inside a message from steering a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
