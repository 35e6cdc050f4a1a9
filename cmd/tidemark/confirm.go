package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

var errNotConfirmed = errors.New("nothing was changed; answer yes, or pass --yes")

func (a *app) addYesFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVarP(&a.confirmed, "yes", "y", false, "do not ask for confirmation")
	return cmd
}

// confirm prints what a command is about to do, a line for each effect. If standard input is a terminal, it then asks,
// unless --yes was given. A script is never asked.
func (a *app) confirm(ctx context.Context, effects ...string) error {
	for _, effect := range effects {
		fmt.Fprintln(a.err, printable(effect))
	}
	if len(effects) == 0 || !a.asks() {
		return nil
	}
	return a.askToContinue(ctx)
}

// asks reports whether confirm waits for an answer.
func (a *app) asks() bool {
	file, isFile := a.in.(*os.File)
	return !a.confirmed && isFile && term.IsTerminal(int(file.Fd()))
}

// askToContinue returns nil if the next line of standard input says yes.
func (a *app) askToContinue(ctx context.Context) error {
	question := "Continue? [y/N] "
	if strings.EqualFold(a.logFormat, "json") { // a record is written when its line ends
		question = "Continue? [y/N]\n"
	}
	fmt.Fprint(a.err, question)
	answer := make(chan string, 1)
	go func() { answer <- readLine(a.in) }() // a read cannot be interrupted, and Ctrl-C must work
	select {
	case line := <-answer:
		if word := strings.ToLower(strings.TrimSpace(line)); word == "y" || word == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	if !strings.HasSuffix(question, "\n") {
		fmt.Fprintln(a.err)
	}
	return errNotConfirmed
}

// readLine reads no further than the end of the line, so that the answer to the next question stays in the input.
func readLine(in io.Reader) string {
	var line []byte
	next := make([]byte, 1)
	for {
		if _, err := io.ReadFull(in, next); err != nil || next[0] == '\n' {
			return string(line)
		}
		line = append(line, next[0])
	}
}
