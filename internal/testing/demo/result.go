package main

import (
	"context"
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

// judge fails unless the rows equal the documents and the ledger has counted each change once. The
// rows alone would hide a change that was applied twice.
func (d *demo) judge(ctx context.Context) error {
	s, made := d.shop, d.shop.changes()
	d.say("Changes made:    %d (%d inserts, %d updates, %d deletes; %d transactions)",
		made, s.inserts.Load(), s.updates.Load()+s.moves.Load(), s.deletes.Load(), s.transactions.Load())
	status, err := d.awaitStatus(ctx, "tidemark to catch up", func(s rig.Status) bool { return s.Applied >= made })
	d.say("Changes applied: %d, by tidemark's ledger", status.Applied)
	if err != nil {
		return err
	}
	c, err := d.rig.Compare(ctx, s.orders, "orders")
	if err != nil {
		return err
	}
	d.say("Documents:       %d", c.Documents)
	d.say("Rows:            %d (%d damaged, %d missing, %d extra)", c.Rows, len(c.Damaged), len(c.Missing), len(c.Extra))
	if err := c.Err(); err != nil {
		return err
	}
	if status.Applied != made {
		return fmt.Errorf("the ledger counts %d changes, but %d were made", status.Applied, made)
	}
	d.say("Both sides are equal, and each change was applied once.")
	return nil
}
