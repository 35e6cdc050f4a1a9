// Command demo mirrors sample orders from a real MongoDB into a real Postgres, with a join and a rollup as views. It
// kills tidemark half-way, and shows that both sides are equal and the views are right. It exits with 1 if they are not.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

func main() {
	keep := flag.Bool("keep", false, "keep the servers and tidemark running until Ctrl-C")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(exitUsage)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process, and the watchdogs clean up
	switch err := run(ctx, os.Stdin, os.Stdout, *keep); {
	case err == nil:
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "demo: interrupted")
		os.Exit(exitInterrupted)
	default:
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(exitFailed)
	}
}

func run(ctx context.Context, in io.Reader, out io.Writer, keep bool) (err error) {
	d := &demo{out: out}
	d.step("Build tidemark, and start MongoDB and Postgres on loopback ports.")
	d.say("The first run may have to install the servers, which takes a few minutes.")
	d.rig, err = rig.Start(ctx, rig.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.close()) }()
	d.shop = newShop(d.rig.MongoDB)
	if err := d.tell(ctx); err != nil {
		return err
	}
	if keep {
		return d.keep(ctx, in)
	}
	fmt.Fprintln(out, "\nDone. To try writes of your own: go run ./internal/testing/demo -keep")
	return nil
}
