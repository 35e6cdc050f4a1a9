package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

var views = []struct{ name, query string }{
	{"order_list", `select o.id, o.cents, c.name, c.country
from orders o left join customers c on c.id = o.customer`},
	{"revenue", `select country, count(*) as orders, sum(cents) as cents
from order_list group by country`},
}

const sampleQuery = `select country, orders, round(cents / 100, 2) as total from revenue order by cents desc;`

// viewsConfiguration continues the Postgres sink's part of the file.
func viewsConfiguration() string {
	const indent = "\n            "
	text := "      views:\n"
	for _, view := range views {
		text += fmt.Sprintf("        %s:\n          sql: |%s%s\n", view.name, indent, strings.ReplaceAll(view.query, "\n", indent))
	}
	return text
}

// judgeViews fails unless each view has exactly the rows that Postgres finds for its query.
func (d *demo) judgeViews(ctx context.Context) error {
	for _, view := range views {
		if err := d.rig.CompareView(ctx, view.name, view.query); err != nil {
			return err
		}
	}
	var orders, groups int
	if err := d.rig.Postgres.QueryRow(ctx, `select (select count(*) from order_list), count(*) from revenue`).Scan(&orders, &groups); err != nil {
		return fmt.Errorf("count the views' rows: %w", err)
	}
	d.say("The join (%d rows) and the rollup (%d rows) equal their queries.", orders, groups)
	return nil
}

func (d *demo) query(ctx context.Context) error {
	rows, err := d.rig.Postgres.Query(ctx, sampleQuery)
	if err != nil {
		return fmt.Errorf("query the revenue: %w", err)
	}
	const layout = "%-8s  %6s  %10s\n"
	var table strings.Builder
	fmt.Fprintf(&table, layout, "country", "orders", "total")
	var country, orders, total string
	if _, err := pgx.ForEachRow(rows, []any{&country, &orders, &total}, func() error {
		fmt.Fprintf(&table, layout, country, orders, total)
		return nil
	}); err != nil {
		return fmt.Errorf("query the revenue: %w", err)
	}
	d.quote(sampleQuery + "\n\n" + table.String())
	return nil
}
