package view

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file compares a view's tables with their queries, as multisets.

const (
	// readComparisons returns a template for the form in which each column is compared. That is the value itself if its type
	// has an equality, since 2.00 is as right a sum as 2. The last digits of a sum of floats depend on the order of its terms.
	readComparisons = `
select case when atttypid = 'float8'::regtype then 'to_char(%s + 0, ''9.99999999999EEEE'')'
            when atttypid = 'float4'::regtype then 'to_char(%s + 0, ''9.9999EEEE'')'
            when exists (select from pg_opclass join pg_am a on a.oid = opcmethod
                         where opcdefault and amname = 'btree' and opcintype in (atttypid, typelem)) then '%s'
            else '%s::text' end
from pg_attribute join pg_type t on t.oid = atttypid where attrelid = to_regclass($1) and attnum > 0 and not attisdropped order by attnum`

	// compareRows returns the first names with each verdict, and how many rows have that verdict. A row with a NULL verdict
	// has the number of the query's rows. Its arguments are the table, the query, the columns' aliases, the compared forms,
	// a row's name, and how many names to return.
	compareRows = `
with counted as materialized (
    select count(*) filter (where side = 1) as wanted, sum(side) as lacking, case when sum(side) <> 0 then min(%[5]s) end as name
    from (select 1 as side, * from (%[2]s) query (%[3]s) union all select -1, * from %[1]s stored (%[3]s)) sides group by %[4]s
), verdicts as (
    select name, case when min(lacking) > 0 then 'missing' when max(lacking) < 0 then 'extra' else 'different' end as verdict,
           greatest(sum(lacking) filter (where lacking > 0), -sum(lacking) filter (where lacking < 0)) as n
    from counted where lacking <> 0 group by name
)
select verdict, name, total from (
    select verdict, name, sum(n) over (partition by verdict) as total, row_number() over (partition by verdict order by name) as place
    from verdicts) numbered where place <= %[6]d
union all select null, null, coalesce(sum(wanted), 0) from counted`

	maxNameLength = 200
)

// Compare compares a kept view with its query. A full view that is behind is refreshed first.
func (st Step) Compare(ctx context.Context, v *View) (*ledger.Result, error) {
	result, err := st.compare(ctx, v)
	return result, explain(v.Name, err)
}

func (st Step) compare(ctx context.Context, v *View) (*ledger.Result, error) {
	s := st.Session
	stored, err := st.start(ctx)
	if err != nil {
		return nil, err
	}
	r, result := stored.of(v), new(ledger.Result)
	if r == nil || !r.kept {
		result.Add(ledger.Missing, 1, "the whole view, which has not been filled")
		return result, nil
	}
	if err := s.Exec(ctx, wire.SQL(lockView, wire.Text(r.key()))); err != nil {
		return nil, err
	}
	if damage, err := r.findDamage(ctx, s); err != nil || damage != "" {
		result.Add(ledger.Different, 1, "the whole view, because "+damage)
		return result, err
	}
	c, err := r.plan(ctx, s)
	if err != nil {
		return nil, err
	}
	if r.Full {
		return st.compareFull(ctx, r, c)
	}
	if err := c.compare(ctx, s, c.visible(), c.Key, result); err != nil {
		return nil, err
	}
	for _, h := range c.Hidden {
		own := new(ledger.Result)
		if err := c.compare(ctx, s, hidden(h), nil, own); err != nil {
			return nil, err
		}
		if !own.IsClean() {
			result.Add(ledger.Different, 1, "the hidden table "+ledgerSchema+"."+h.Name)
		}
	}
	return result, nil
}

// compareFull discards the differences if another partition has changed an input meanwhile. It refreshes the view instead,
// which makes it right whatever it has held.
func (st Step) compareFull(ctx context.Context, r *record, c *compiled) (*ledger.Result, error) {
	refreshIfDue := func() (bool, error) {
		due, err := r.isDue(ctx, st.Session, 0)
		if err != nil || !due {
			return false, err
		}
		return true, st.Set.refresh(ctx, st.Session, r)
	}
	if _, err := refreshIfDue(); err != nil {
		return nil, err
	}
	result := new(ledger.Result)
	if err := c.compare(ctx, st.Session, c.visible(), c.Key, result); err != nil || result.IsClean() {
		return result, err
	}
	refreshed, err := refreshIfDue()
	if refreshed {
		result = &ledger.Result{Checked: result.Checked}
	}
	return result, err
}

// compare adds the differences of one table to the result. It names a row by its key, or by all its columns if there is none.
func (c *compiled) compare(ctx context.Context, s *wire.Session, r relation, key []string, result *ledger.Result) error {
	templates, err := s.Query(ctx, readComparisons, wire.Text(r.name.Sanitize()))
	if err != nil {
		return err
	}
	forms := templates.Strings()
	for i, template := range forms {
		forms[i] = fmt.Sprintf(template, alias(i))
	}
	name := fmt.Sprintf("row(%s)::text", r.aliasesOf(key))
	if len(key) == 1 {
		name = fmt.Sprintf("coalesce(%s::text, 'NULL')", r.aliasesOf(key))
	}
	name = fmt.Sprintf(`left(%s, %d) collate "C"`, name, maxNameLength)
	query := fmt.Sprintf(compareRows, r.name.Sanitize(), r.query, r.aliases(), strings.Join(forms, ", "), name, ledger.MaxNamed)
	var rows wire.Result
	if err := c.exec(ctx, s, wire.SQL(query).Into(&rows)); err != nil {
		return err
	}
	names, totals := map[ledger.Verdict][]string{}, map[ledger.Verdict]int64{}
	for _, row := range rows {
		if verdict := ledger.Verdict(row[0]); verdict == ledger.Correct {
			result.Checked = wire.Int(row[2])
		} else {
			names[verdict], totals[verdict] = append(names[verdict], string(row[1])), wire.Int(row[2])
		}
	}
	for verdict, total := range totals {
		result.Add(verdict, total, names[verdict]...)
	}
	return nil
}

// aliasesOf lists the aliases of some columns, or of all if there are none.
func (r relation) aliasesOf(columns []string) string {
	if len(columns) == 0 {
		return r.aliases()
	}
	aliases := make([]string, len(columns))
	for i, name := range columns {
		aliases[i] = alias(slices.Index(namesOf(r.columns), name))
	}
	return strings.Join(aliases, ", ")
}
