// Command bench measures the tidemark binary on real servers, beside baselines in the same run. It
// reports a figure only after checking every row that the measured work wrote. A wrong row makes it
// exit with 1; a missed goal does not, since that depends on the machine and its load.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

// cases are run in this order. Each has a file of its own.
var cases = []benchCase{
	insertsCase, updatesCase, discardCase, kafkaCase, routesCase, avroCase, readersCase, copyCase, foldCase, columnsCase, conversionsCase, parkCase,
	tenantsCase, viewsCase, latencyCase, delayCase, copyDelayCase, idleCase, pipelinesCase,
	wideCase, largeCase, longBacklogCase, longWalksCase, hugeDocumentsCase, largeRowsCase, largeRecordsCase, viewMemoryCase,
	collectionsCase, smallTablesCase, // last, because they leave the broker with many topics
}

type settings struct {
	cases  []benchCase
	events int
	rounds int // 0 leaves it to each case
}

func main() {
	runAsChild()
	s, err := parseFlags(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		os.Exit(exitUsage)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process, and the watchdogs clean up
	if err := run(ctx, s, os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(exitFailed)
	}
}

// runAsChild does not return if a case has started this program, to measure a command or to be measured.
func runAsChild() {
	if len(os.Args) == 3 && programs[os.Args[1]] != nil {
		os.Exit(programs[os.Args[1]].main(os.Args[2]))
	}
	if os.Getenv(meterEnv) != "" {
		os.Exit(meterMain(os.Args[1:]))
	}
}

// parseFlags has explained its error on errOut.
func parseFlags(args []string, errOut io.Writer) (settings, error) {
	var s settings
	known := append(slices.Clone(cases), peersCase)
	names := make([]string, len(known))
	for i, c := range known {
		names[i] = c.name
	}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(errOut)
	flags.IntVar(&s.events, "events", defaultEvents, "changes in a backlog; every other count and duration scales with it")
	flags.IntVar(&s.rounds, "rounds", 0, "rounds of each case (default from 1 to 3, by the case)")
	flags.Func("case", "run only these `cases`, separated by commas: "+strings.Join(names, ", "), func(list string) error {
		for name := range strings.SplitSeq(list, ",") {
			i := slices.Index(names, name)
			if i < 0 {
				return fmt.Errorf("there is no case %q", name)
			}
			s.cases = append(s.cases, known[i])
		}
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	if s.events < 1 || s.rounds < 0 || flags.NArg() > 0 {
		err := errors.New("expected only flags, with -events at least 1 and -rounds not negative")
		fmt.Fprintln(errOut, err)
		flags.Usage()
		return s, err
	}
	if s.cases == nil {
		s.cases = cases
	}
	return s, nil
}
