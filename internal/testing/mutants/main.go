// Command mutants puts known ways to lose a change back into the code, one at a time, and shows that the tests
// catch each. It changes no file of the checkout.
//
//	go run ./internal/testing/mutants [PATTERN]
//
// PATTERN chooses mutants by name. To add one, add it to the list in mutants.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strings"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, args []string) error {
	pattern, err := regexp.Compile(strings.Join(args, "|"))
	if err != nil {
		return err
	}
	chosen := slices.DeleteFunc(slices.Clone(mutants), func(m mutant) bool { return !pattern.MatchString(m.name) })
	if len(chosen) == 0 {
		return fmt.Errorf("no mutant's name matches %q", pattern)
	}
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return fmt.Errorf("find the module's root: %w", err)
	}
	return tryAll(ctx, out, strings.TrimSpace(string(root)), chosen)
}

func tryAll(ctx context.Context, out io.Writer, root string, chosen []mutant) error {
	if err := passUnmutated(ctx, root, chosen); err != nil {
		return err
	}
	fmt.Fprintln(out, "unmutated: the tests pass")
	var failures []error
	for _, m := range chosen {
		fmt.Fprintln(out, m.name)
		if err := try(ctx, out, root, m); err != nil {
			fmt.Fprintln(out, "    NOT CAUGHT: see below")
			failures = append(failures, fmt.Errorf("%s: %w", m.name, err))
		}
	}
	return errors.Join(failures...)
}

// passUnmutated makes sure that a failure under a mutant is caused by the mutant.
func passUnmutated(ctx context.Context, root string, chosen []mutant) error {
	done := map[string]bool{}
	for _, m := range chosen {
		for _, s := range m.suites {
			if done[s.String()] {
				continue
			}
			done[s.String()] = true
			result, err := goTest(ctx, root, s)
			if err == nil && len(result.failed) > 0 {
				err = fmt.Errorf("%s fails:\n%s", s, result.output)
			}
			if err != nil {
				return fmt.Errorf("with no mutant: %w", err)
			}
		}
	}
	return nil
}

// try returns nil if each of the mutant's suites catches it.
func try(ctx context.Context, out io.Writer, root string, m mutant) error {
	if len(m.suites) == 0 {
		return errors.New("it names no tests")
	}
	dir, err := os.MkdirTemp("", "tidemark-mutant")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // a leftover in the temporary folder harms nothing
	overlay, err := writeOverlay(root, dir, m.edits)
	if err != nil {
		return err
	}
	var failures []error
	for _, s := range m.suites {
		evidence, err := regexp.Compile(s.evidence + ".*")
		if err != nil {
			return err
		}
		result, err := goTest(ctx, root, s, "-overlay", overlay)
		switch {
		case err != nil:
			return err
		case len(result.failed) == 0:
			failures = append(failures, fmt.Errorf("it survives %s", s))
		case !evidence.MatchString(result.output):
			failures = append(failures, fmt.Errorf("%s fails, but does not say %q:\n%s", s, s.evidence, result.output))
		default:
			fmt.Fprintf(out, "    caught by %s\n        %s\n", strings.Join(result.failed, ", "), evidence.FindString(result.output))
		}
	}
	return errors.Join(failures...)
}
