// Command tidemark turns MongoDB's change stream into Postgres tables and Kafka topics.
//
// A command parses its flags, calls package pipeline and prints the result, in the file that is named after it.
// setup.go, source.go and sinks.go turn the configuration into the arguments of those calls.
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
	"slices"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/connect"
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
	abortOnCrash()
	limitGarbage()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once, which is safe
	os.Exit(execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// app holds what all commands share.
type app struct {
	in       io.Reader
	out, err io.Writer
	stderr   io.Writer // err without its wrappers, which only the log may use

	configPath string
	ledger     ledgerFlags
	logFormat  string
	logLevel   string
	asJSON     bool // the flag --json
	confirmed  bool // the flag --yes
	log        *slog.Logger
	jsonLog    *jsonNotes // what err is under --log-format json, and otherwise nil
	clients    clients
	bar        *progressBar // nil unless the log goes to a terminal
	// inputValid is set once the command line and the configuration have been accepted. Until then, any error is a
	// usage error.
	inputValid bool
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "tidemark",
		Short:         "Turn MongoDB's change stream into Postgres tables and Kafka topics, exactly once",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE:          needsSubcommand,
	}
	root.SetOut(a.out)
	root.SetErr(a.err)
	root.PersistentFlags().StringVarP(&a.configPath, "config", "c", "tidemark.yaml", "the configuration `FILE`, or a directory of them")
	root.PersistentFlags().StringVar(&a.logFormat, "log-format", "text", "text or json")
	root.PersistentFlags().StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	root.AddCommand(a.initCommand(), a.runCommand(), a.statusCommand(), a.waitCommand(), a.verifyCommand(), a.rebuildCommand(), a.dlqCommand())
	root.AddCommand(a.checkCommand(), a.planCommand(), a.migrateCommand(), a.checkpointCommand(), a.tailCommand(), a.explainCommand(), a.versionCommand())
	root.AddCommand(a.pauseCommand(), a.resumeCommand(), a.forgetCommand())
	a.addHelp(root)
	return root
}

func execute(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int {
	a := &app{in: in, out: out, err: errOut, stderr: errOut}
	if asksForJSONLog(args) {
		a.jsonLog = newJSONNotes(errOut)
		a.err = a.jsonLog
		slog.SetDefault(a.jsonLog.log) // package log writes there too
	}
	defer a.logPanic()
	root := a.rootCommand()
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	a.bar.clear()
	if err == nil {
		return 0
	}
	code := a.exitCode(err)
	a.printError(err, code)
	if code == exitHalted {
		for _, hint := range explainHints(err) {
			fmt.Fprintln(a.err, "tidemark:", hint)
		}
	}
	return code
}

func (a *app) exitCode(err error) int {
	switch {
	case errors.Is(err, pipeline.ErrHalted):
		return exitHalted
	case errors.Is(err, errProblems):
		return exitProblems
	case errors.Is(err, connect.ErrLookup): // the configuration may be right, so a supervisor should start the process again
		return exitFailed
	case !a.inputValid || isMisconfigured(err):
		return exitUsage
	}
	return exitFailed
}

// errProblems ends a command, such as check or verify, that has already printed the problems that it found.
var errProblems = errors.New("problems were found")

// usageError makes the process exit with exitUsage, for a mistake that is found after the configuration was accepted.
func (a *app) usageError(err error) error {
	a.inputValid = false
	return err
}

func needsSubcommand(cmd *cobra.Command, _ []string) error {
	cmd.PrintErr(cmd.UsageString())
	return errors.New("name a command")
}

func isMisconfigured(err error) bool {
	fault, ok := errors.AsType[*recovery.Fault](err)
	return ok && fault.Cause == recovery.Misconfigured
}

// loadConfig reads the configuration and sets up the log.
func (a *app) loadConfig() (*config.Set, error) {
	if err := a.setUpLog(); err != nil {
		return nil, err
	}
	return config.LoadSet(a.configPath)
}

func (a *app) setUpLog() error {
	var level slog.Level
	if level.UnmarshalText([]byte(a.logLevel)) != nil {
		return fmt.Errorf("--log-level is %q; expected debug, info, warn or error", a.logLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	switch strings.ToLower(a.logFormat) {
	case "text":
		a.bar = newProgressBar(a.err)
		if a.bar != nil {
			a.err = a.bar
		}
		a.log = slog.New(slog.NewTextHandler(a.err, options))
	case "json":
		a.log = slog.New(slog.NewJSONHandler(a.stderr, options))
	default:
		return fmt.Errorf("--log-format is %q; expected text or json", a.logFormat)
	}
	slog.SetDefault(a.log)
	return nil
}

func (a *app) addJSONFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.asJSON, "json", false, "print JSON")
	return cmd
}

// result is what check or verify has found for one stream.
type result interface {
	write(io.Writer)
	hasProblems() bool
}

// writeResults prints the results as text or as JSON. problems is errProblems if any of them has some.
func writeResults[R result](a *app, results []R) (writeErr, problems error) {
	if slices.ContainsFunc(results, R.hasProblems) {
		problems = errProblems
	}
	if a.asJSON {
		return writeJSON(a.out, "streams", results), problems
	}
	for _, r := range results {
		r.write(a.out)
	}
	return nil, problems
}

// writeJSON prints an object whose only field holds the list. An empty list is printed as [] and not as null.
func writeJSON[T any](out io.Writer, field string, list []T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(map[string][]T{field: append([]T{}, list...)})
}

// printable replaces control characters, so that a name or a key in a message cannot send commands to the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
