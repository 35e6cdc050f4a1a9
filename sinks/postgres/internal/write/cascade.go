package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// A delete that cascades to mapped rows would remove them for good, although a later change may point them at another
// row. So such a delete is rejected as if a plain foreign key forbade it, and waits. If the rows still refer to it at the
// end of the span, the cascade runs. But if one of them has a bad or a parked change, the delete is a bad event too.

var errWouldCascade = errors.New("a foreign key would delete or change rows of documents whose own changes are not applied")

// findReferring takes the ids whose rows are to be deleted, the referring table's ids that the same statement writes, and
// whether every other referring row counts. If not, only the spared ids in $4 count, and those that have a parked or a
// waiting change.
const findReferring = `
select from %[1]s t join %[2]s r on %[3]s
where t.%[4]s = any((select $1)::%[5]s[]) and r.%[6]s <> all($2::%[7]s[]) %[8]s
  and ($3 or r.%[6]s = any($4::%[7]s[]) or %[9]s)
limit 1`

// A child loses only the rows beyond its array's new length.
const beyondLength = `and exists (select from unnest($1, $7) d (id, n) where t.%s = d.id::%s and t."position" not between 0 and d.n - 1)`

// mayCascade reports whether writing the change could delete or alter rows of other documents.
func (o *orderedWriter) mayCascade(c *Change) bool {
	l := o.writerOf(c.mirror).Layout
	return l.Cascades && (c.gone || slices.ContainsFunc(l.Tables[1:], func(t *table.Table) bool { return len(t.Cascades) > 0 }))
}

// checkCascades returns errWouldCascade if writing the rows would cascade to rows that must stay.
func (o *orderedWriter) checkCascades(ctx context.Context, all []mirrorRows) error {
	for _, rows := range all {
		var checks []wire.Statement
		var referred error
		for i, t := range rows.writer.Layout.Tables {
			if i == 0 && rows.buf.gone.Len() == 0 {
				continue
			}
			for _, key := range t.Cascades {
				check, err := o.referringQuery(ctx, all, rows.buf, i, key)
				if err != nil {
					return err
				}
				checks = append(checks, check.Each(func(wire.Row) { referred = errWouldCascade }))
			}
		}
		if len(checks) == 0 {
			continue
		}
		err := o.session.Exec(ctx, checks...)
		if err := cmp.Or(err, referred); err != nil {
			return rows.writer.mirror.WriteError(err)
		}
	}
	return nil
}

func (o *orderedWriter) referringQuery(ctx context.Context, all []mirrorRows, buf *Buffer, relation int, key table.Cascade) (wire.Statement, error) {
	from := key.From
	l, err := o.call.Layouts.Of(ctx, from)
	if err != nil {
		return wire.Statement{}, err
	}
	referring := l.Tables[key.Relation]
	written, spared := from.NewIDArray(), wire.NewTextArray()
	if at := slices.IndexFunc(all, func(rows mirrorRows) bool { return rows.writer.mirror == from }); at >= 0 {
		written = all[at].ids
	}
	for _, c := range o.spared {
		if c.mirror != from || c.gone {
			continue
		}
		if id, ok := from.RowID(c.event); ok {
			spared.AddText(id)
		}
	}
	t, limit := o.writerOf(buf.mirror).Layout.Tables[relation], ""
	params := []wire.Param{buf.gone.Param(), written.Param(), wire.Bool(!o.cascading), spared.Param(), wire.Text(o.call.Tx.Stream), wire.Text(from.Target)}
	if relation > 0 {
		limit = fmt.Sprintf(beyondLength, t.ID, t.IDType)
		params[0] = buf.lengths[relation].ids.Param()
		params = append(params, buf.lengths[relation].numbers.Param())
	}
	params = append(params, wire.Text(o.call.Tx.Group()))
	parked := isParked(from, "r."+referring.ID) + " or " + fmt.Sprintf(ledger.HasWaitingWrite, fmt.Sprint("$", len(params)), "$6", "r."+referring.ID)
	query := fmt.Sprintf(findReferring, t.Name, referring.Name, key.Join, t.ID, t.IDType, referring.ID, referring.IDType, limit, parked)
	return wire.SQL(query, params...), nil
}

// isParked returns the SQL condition that the document of the row with this id has a parked change. Such a change is
// stored under its event's Key, which has the form of `id: any`.
func isParked(m *table.Mirror, id string) string {
	const entry = "exists (select from tidemark.parked p where p.stream = $5 and p.target = $6 and %s)"
	switch m.Mapping.ID() {
	case mapping.IDUUID:
		return fmt.Sprintf(entry, `p.key = '{"$binary":{"base64":"' || encode(uuid_send(`+id+`), 'base64') || '","subType":"04"}}'`)
	case mapping.IDBigint:
		return fmt.Sprintf(entry, "p.key = "+id+"::bigint::text")
	case mapping.IDString:
		// In a key, a string that could be taken for another type is quoted. This SQL cannot reproduce a key that is
		// also escaped or truncated, so for such an id, any parked key that is escaped or truncated counts as a match.
		quoted := "to_json(" + id + "::text)::text"
		irregular := func(key string) string {
			return fmt.Sprintf("(strpos(%s, chr(92)) > 0 or octet_length(%[1]s) >= %d)", key, bsonjson.MaxKeySize)
		}
		return fmt.Sprintf(entry, "p.key in ("+id+"::text, "+quoted+")") +
			" or (" + irregular(quoted) + " and " + fmt.Sprintf(entry, irregular("p.key")) + ")"
	default:
		return fmt.Sprintf(entry, "p.key = "+id+"::text")
	}
}
