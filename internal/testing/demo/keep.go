package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

const thingsToTry = `mongosh "$MONGODB_URL" --eval 'db.getSiblingDB("shop").orders.insertOne({_id: "mine", customer: 1, totalCents: 500})'
psql "$POSTGRES_URL" -c "select * from order_list where id = 'mine'" -c "table revenue"
tidemark status`

// keep leaves everything running until ctx ends, and places an order for each line of input: the
// servers that are installed for the demo may come without a MongoDB shell.
func (d *demo) keep(ctx context.Context, in io.Reader) error {
	if err := d.writeEnv(ctx); err != nil {
		return err
	}
	d.step("Your turn. In another terminal:")
	d.quote("cd " + shellQuote(d.rig.Dir.Path()) + " && . ./env\n" + thingsToTry)
	d.say("Without mongosh, press Enter here to insert an order and see its row.")
	d.say("Ctrl-C stops everything and deletes the data.")

	entered := make(chan struct{})
	go func() { // a read cannot be interrupted, and Ctrl-C must work
		for lines := bufio.NewScanner(in); lines.Scan(); {
			select {
			case entered <- struct{}{}:
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-entered:
			if err := d.showNewOrder(ctx); err != nil {
				return err
			}
		}
	}
}

// writeEnv puts the URLs in a file for the shell, which keeps the password off the screen.
func (d *demo) writeEnv(ctx context.Context) error {
	postgres, err := servers.Find(ctx, "postgres", "")
	if err != nil {
		return err
	}
	var script strings.Builder
	for _, variable := range d.rig.Env {
		fmt.Fprintf(&script, "export %s\n", shellQuote(variable))
	}
	fmt.Fprintf(&script, "export PATH=%s:\"$PATH\":%s\n", shellQuote(d.rig.Dir.Path()), shellQuote(filepath.Dir(postgres)))
	return os.WriteFile(d.rig.Dir.Path("env"), []byte(script.String()), 0o600)
}

func shellQuote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func (d *demo) showNewOrder(ctx context.Context) error {
	n, err := d.shop.place(ctx)
	if err != nil {
		return fmt.Errorf("write an order: %w", err)
	}
	var doc string
	if err := d.await(ctx, "the order's row", func() (bool, error) {
		err := d.rig.Postgres.QueryRow(ctx, `select doc::text from orders where id = $1`, rig.OrderID(n).Hex()).Scan(&doc)
		if errors.Is(err, pgx.ErrNoRows) {
			return false, nil
		}
		return true, err
	}); err != nil {
		return err
	}
	d.say("Order %d is in Postgres:", n)
	d.quote(doc)
	return nil
}
