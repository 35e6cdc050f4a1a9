package main

import (
	"io"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestJudgeNoticesEveryKindOfDifference(t *testing.T) {
	ctx := t.Context()
	r, err := rig.Start(ctx, rig.Options{})
	must(t, err)
	d := &demo{out: io.Discard, rig: r, shop: newShop(r.MongoDB)}
	t.Cleanup(func() { must(t, d.close()) })
	must(t, r.Configure(configuration))
	must(t, d.startTidemark(ctx))
	must(t, d.awaitCopy(ctx))
	for range 20 {
		must(t, d.shop.serve(ctx))
	}
	must(t, d.judge(ctx))
	_, err = r.Postgres.Exec(ctx, `create table intact as table orders`)
	must(t, err)

	id := rig.OrderID(15).Hex()
	where := ` where id = '` + id + `'`
	for name, c := range map[string]struct{ sql, want string }{
		"a nested value": {`update orders set doc = jsonb_set(doc, '{items,1,quantity}', '99')` + where, "1 damaged (such as " + id + ")"},
		"a type":         {`update orders set doc = doc || '{"number": "15"}'` + where, "1 damaged (such as " + id + ")"},
		"a lost field":   {`update orders set doc = doc - 'gift'` + where, "1 damaged (such as " + id + ")"},
		"an added field": {`update orders set doc = doc || '{"x": null}'` + where, "1 damaged (such as " + id + ")"},
		"a missing row":  {`delete from orders` + where, "1 missing (such as " + id + ")"},
		"an extra row":   {`insert into orders values ('stray', '{}')`, "1 extra (such as stray)"},
		"equal counts":   {`update orders set id = 'stray'` + where, "1 missing (such as " + id + "), 1 extra (such as stray)"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := r.Postgres.Exec(ctx, c.sql)
			must(t, err)
			if err := d.judge(ctx); err == nil || !strings.HasSuffix(err.Error(), ": "+c.want) {
				t.Errorf("got %v, want %s", err, c.want)
			}
			_, err = r.Postgres.Exec(ctx, `delete from orders; insert into orders table intact`)
			must(t, err)
		})
	}
	t.Run("a view with a row twice", func(t *testing.T) {
		must(t, r.CompareView(ctx, "intact", "table orders"))
		_, err := r.Postgres.Exec(ctx, `insert into intact table orders limit 1`)
		must(t, err)
		if err := r.CompareView(ctx, "intact", "table orders"); err == nil || !strings.Contains(err.Error(), "1 are extra") {
			t.Errorf("got %v, want a complaint about one row", err)
		}
	})
	t.Run("a change counted twice", func(t *testing.T) {
		d.shop.updates.Add(-1)
		if err := d.judge(ctx); err == nil || !strings.Contains(err.Error(), "the ledger counts") {
			t.Errorf("got %v, want a complaint about the ledger", err)
		}
	})
}
