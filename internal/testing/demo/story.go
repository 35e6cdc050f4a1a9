package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

const configuration = `name: shop
source:
  mongodb:
    url: ${MONGODB_URL}
    database: shop
lease: 2s          # short, so that a killed process is replaced soon
sinks:
  readmodel:
    postgres:
      url: ${POSTGRES_URL}
      tables:
        customers:
          columns: {name: text, country: text}
        orders:
          columns:
            doc: {path: ., type: jsonb} # the whole document
            customer: id
            cents: {path: totalCents, type: bigint}
`

const (
	existing      = 500 // orders from before tidemark
	halfWay       = 600 // changes before the kill
	whileDown     = 100 // changes, at least, that no process sees when they are made
	afterTakeover = 100 // changes, at least, once the second process runs
)

type demo struct {
	out      io.Writer
	steps    int
	streams  int // two with the Kafka bridge
	rig      *rig.Rig
	shop     *shop
	tidemark *supervise.Process // the latest one
}

// step begins a numbered part of the story.
func (d *demo) step(title string) {
	d.steps++
	if d.steps > 1 {
		fmt.Fprintln(d.out)
	}
	fmt.Fprintf(d.out, "%d. %s\n", d.steps, title)
}

func (d *demo) say(format string, args ...any) {
	fmt.Fprintf(d.out, "   "+format+"\n", args...)
}

// quote shows a file, a command or its output.
func (d *demo) quote(text string) {
	for line := range strings.Lines(text) {
		fmt.Fprintln(d.out, strings.TrimRight("       "+line, " \n"))
	}
}

func (d *demo) tell(ctx context.Context) error {
	file := configuration + viewsConfiguration()
	d.streams = 1
	if d.startKafka(ctx) {
		file, d.streams = file+bridgeConfiguration, 2
	}
	if err := d.shop.stock(ctx, existing); err != nil {
		return err
	}
	d.step(fmt.Sprintf("MongoDB has %d orders of %d customers. Start `tidemark run` with this tidemark.yaml:", existing, customers))
	d.quote(file)
	if err := d.rig.Configure(file); err != nil {
		return err
	}
	if err := d.startTidemark(ctx); err != nil {
		return err
	}
	if err := d.awaitCopy(ctx); err != nil {
		return err
	}
	if _, err := d.rig.Tidemark(ctx, "wait"); err != nil {
		return err
	}
	if err := d.judgeViews(ctx); err != nil {
		return err
	}

	d.step("Write orders to MongoDB: inserts, updates, deletes and transactions. Some customers move to another country.")
	closing := make(chan struct{})
	group, trading := errgroup.WithContext(ctx)
	group.Go(func() error { return d.shop.trade(trading, closing) })
	group.Go(func() error {
		defer close(closing)
		if err := d.crash(trading); err != nil {
			return err
		}
		return d.resume(trading)
	})
	if err := group.Wait(); err != nil {
		return err
	}

	d.step("Stop writing, let tidemark catch up, and compare every document with its row.")
	if err := d.judge(ctx); err != nil {
		return err
	}
	if err := d.judgeViews(ctx); err != nil {
		return err
	}
	if d.streams > 1 {
		d.step("Read the topic cdc.shop.orders with another client, and isolation.level=read_committed.")
		if err := d.judgeBridge(ctx); err != nil {
			return err
		}
	}
	d.step("Ask Postgres for the revenue. It is an ordinary table.")
	return d.query(ctx)
}

// awaitCopy comes before the writes, because a change that is left to a copy makes no record of its
// own, and the story counts them.
func (d *demo) awaitCopy(ctx context.Context) error {
	var streams []rig.Status
	err := d.await(ctx, "the copy", func() (done bool, err error) {
		streams, err = d.rig.Statuses(ctx)
		return !slices.ContainsFunc(streams, func(s rig.Status) bool { return s.State != "running" }), err
	})
	if err != nil {
		return err
	}
	d.say("It has copied %d documents.", streams[0].Copied)
	return nil
}

func (d *demo) crash(ctx context.Context) error {
	if err := d.awaitChanges(ctx, halfWay); err != nil {
		return err
	}
	if _, err := d.awaitStatus(ctx, "the first rows", func(s rig.Status) bool { return s.Applied > 0 }); err != nil {
		return err
	}
	d.tidemark.Kill()
	atKill := d.shop.changes()
	d.step("Kill tidemark with SIGKILL, while the writes go on.")
	d.say("Process %d died after %d changes. When its lease has run out, `tidemark status` says:", d.tidemark.PID(), atKill)
	if err := d.awaitChanges(ctx, atKill+whileDown); err != nil {
		return err
	}
	status, err := d.awaitStatus(ctx, "the lease to run out", func(s rig.Status) bool { return s.State == "stopped" })
	if err != nil {
		return err
	}
	text, err := d.rig.Tidemark(ctx, "status")
	if err != nil {
		return err
	}
	d.quote(string(text))
	d.say("Postgres is now %d changes behind.", d.shop.changes()-status.Applied)
	return d.judgeViews(ctx)
}

func (d *demo) resume(ctx context.Context) error {
	d.step("Start `tidemark run` again. It goes on from the position that it committed with the rows.")
	if err := d.startTidemark(ctx); err != nil {
		return err
	}
	return d.awaitChanges(ctx, max(2*halfWay, d.shop.changes()+afterTakeover))
}

func (d *demo) close() error {
	if d.tidemark != nil {
		d.tidemark.Kill()
	}
	return d.rig.Close()
}
