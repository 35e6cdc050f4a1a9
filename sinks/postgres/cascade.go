package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// A delete that cascades to mapped rows would remove them for good, although a later change may point them at
// another row. So such a delete is refused like one that a plain foreign key forbids, and waits.

var errReferred = errors.New("a foreign key would delete or change rows of documents whose own changes are not applied")

// findReferring takes the ids whose rows are to go, the referring table's ids that the same statement writes, and
// whether any other referring row counts. If not, only the spared ids count, and those that have a parked change.
const findReferring = `
select from %[1]s t join %[2]s r on %[3]s
where t.%[4]s = any((select $1)::%[5]s[]) and r.%[6]s <> all($2::%[7]s[]) %[8]s
  and ($3 or r.%[6]s = any($4::%[7]s[]) or %[9]s)
limit 1`

// Of a child, only the rows beyond its array's new length go.
const beyondLength = `and exists (select from unnest($1, $7) d (id, n) where t.%s = d.id::%s and t."position" not between 0 and d.n - 1)`

// mayCascade reports whether writing the change could delete or alter rows of other documents.
func (o *orderedWriter) mayCascade(c *change) bool {
	l := o.writerOf(c.mirror()).layout
	return l.cascades && (c.gone || slices.ContainsFunc(l.tables[1:], func(t *tableSQL) bool { return len(t.cascades) > 0 }))
}

// checkCascades returns errReferred if writing the rows would cascade to rows that must stay.
func (o *orderedWriter) checkCascades(ctx context.Context, out *outbox, all []encoded) error {
	for _, rows := range all {
		var checks []statement
		for i, t := range rows.layout.tables {
			if i == 0 && rows.piece.gone.length == 0 {
				continue
			}
			for _, key := range t.cascades {
				check, err := o.referringQuery(ctx, all, rows.piece, i, key)
				if err != nil {
					return err
				}
				checks = append(checks, check)
			}
		}
		if len(checks) == 0 {
			continue
		}
		if err := out.flush(ctx); err != nil {
			return err
		}
		results, err := o.run(ctx, checks...)
		if err == nil && slices.ContainsFunc(results, func(found result) bool { return len(found) > 0 }) {
			err = errReferred
		}
		if err != nil {
			return rows.m.failed(err)
		}
	}
	return nil
}

func (o *orderedWriter) referringQuery(ctx context.Context, all []encoded, p *piece, relation int, key cascade) (statement, error) {
	from, referring, err := o.mappedTable(ctx, key.from)
	if err != nil {
		return statement{}, err
	}
	written, spared := from.newIDs(), newTexts()
	if at := slices.IndexFunc(all, func(rows encoded) bool { return rows.m == from }); at >= 0 {
		written = all[at].ids
	}
	for _, c := range o.spared {
		if c.mirror() != from || c.gone {
			continue
		}
		if id, ok := from.rowID(c.event); ok {
			spared.addText(id)
		}
	}
	t, limit := o.writerOf(p.m).layout.tables[relation], ""
	params := []param{p.gone.param(), written.param(), boolean(!o.cascading), spared.param(), o.stream, text(from.target)}
	if relation > 0 {
		limit = fmt.Sprintf(beyondLength, t.id, t.idType)
		params[0] = p.lengths.ids.param()
		params = append(params, p.lengths.of[relation].param())
	}
	parked := from.isParked("r." + referring.id)
	return statement{fmt.Sprintf(findReferring, t.name, referring.name, key.join, t.id, t.idType, referring.id, referring.idType, limit, parked), params}, nil
}

// isParked returns the condition under which the document of the row with this id has a parked change. Such a change
// is stored under its event's Key, which is spelt as `id: any` is.
func (m *mirror) isParked(id string) string {
	const entry = "exists (select from tidemark.parked p where p.stream = $5 and p.target = $6 and %s)"
	switch m.mapping.ID() {
	case mapping.IDUUID:
		return fmt.Sprintf(entry, `p.key = '{"$binary":{"base64":"' || encode(uuid_send(`+id+`), 'base64') || '","subType":"04"}}'`)
	case mapping.IDBigint:
		return fmt.Sprintf(entry, "p.key = "+id+"::bigint::text")
	case mapping.IDString:
		// A string that could be taken for another type is quoted. One that is then escaped or cut is not spelt out
		// here: any parked key that is escaped or cut counts as its own.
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

// mappedTable returns the mirror that fills the table with this quoted name, and the table.
func (o *orderedWriter) mappedTable(ctx context.Context, name string) (*mirror, *tableSQL, error) {
	for _, m := range o.sink.mirrors {
		at := slices.IndexFunc(m.relations, func(r relation) bool { return r.name.String() == name })
		if at < 0 {
			continue
		}
		w, err := m.writer(ctx, o.work)
		if err != nil {
			return nil, nil, err
		}
		return m, w.layout.tables[at], nil
	}
	return nil, nil, fmt.Errorf("this sink does not fill the table %s", name)
}
