package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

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
select from %s t join %s r on %s
where %s and not %s %s
  and ($3 or %s or %s)
limit 1`

// A child loses only the rows outside its document's new extent.
const outsideExtent = `and exists (select from unnest($1, $7) d (id, extent) where %s and %s)`

// mayCascade reports whether writing the change could delete or alter rows of other documents.
func (o *orderedWriter) mayCascade(c *Change) bool {
	l := o.writerOf(c.mirror).Layout
	if c.gone && c.mirror.KeepsPast() {
		return false
	}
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
	written, spared := from.NewIDs(), wire.NewTextArray()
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
		limit = fmt.Sprintf(outsideExtent, t.IDIs("t", "d.id"), t.OutsideExtent("d.extent"))
		ids, extents := buf.extents[relation].Params()
		params[0] = ids
		params = append(params, extents)
	}
	params = append(params, wire.Text(o.call.Tx.Group()))
	waiting := fmt.Sprintf(ledger.HasWaitingWrite, fmt.Sprint("$", len(params)), "$6", referring.IDText("r"))
	ofOrigin := "true"
	if from.HasOrigin() {
		origins, err := o.parkedOrigins(ctx, from)
		if err != nil {
			return wire.Statement{}, err
		}
		params = append(params, origins)
		ofOrigin = fmt.Sprintf("$%d::jsonb ->> p.collection = r.%s::text", len(params), referring.QuotedColumns[0])
	}
	ids := referring.IDNames()
	parked := isParked(from, "r."+ids[len(ids)-1], ofOrigin)
	query := fmt.Sprintf(findReferring, t.Name, referring.Name, key.Join, t.HasID("t", "(select $1)"), referring.HasID("r", "$2"), limit,
		referring.HasID("r", "$4"), parked+" or "+waiting)
	return wire.SQL(query, params...), nil
}

// parkedOrigins returns a JSON object with the origin of each collection that has a parked change to the mirror.
func (o *orderedWriter) parkedOrigins(ctx context.Context, m *table.Mirror) (wire.Param, error) {
	collections, err := o.call.Tx.ParkedCollections(ctx, m.Target)
	origins := map[string]string{}
	for _, collection := range collections {
		origins[collection] = m.OriginOf(collection)
	}
	return wire.Text(ledger.Encode(origins)), err
}

// isParked returns the SQL condition that the document of the row with this id column has a parked change. Such a change
// is stored under its event's Key, which has the form of `id: any`. ofOrigin is the condition that the change p is of the
// row's collection.
func isParked(m *table.Mirror, id, ofOrigin string) string {
	entry := func(hasKey string) string {
		return fmt.Sprintf("exists (select from tidemark.parked p where p.stream = $5 and p.target = $6 and %s and %s)", hasKey, ofOrigin)
	}
	switch m.Mapping.ID() {
	case mapping.IDUUID:
		return entry("p.key = " + uuidKey(id, m.Mapping.LegacyUUIDOrder()))
	case mapping.IDBigint:
		return entry("p.key = " + id + "::bigint::text")
	case mapping.IDString:
		// In a key, a string that could be taken for another type is quoted. This SQL cannot reproduce a key that is
		// also escaped or truncated, so for such an id, any parked key that is escaped or truncated counts as a match.
		quoted := "to_json(" + id + "::text)::text"
		irregular := func(key string) string {
			return fmt.Sprintf("(strpos(%s, chr(92)) > 0 or octet_length(%[1]s) >= %d)", key, bsonjson.MaxKeySize)
		}
		return entry("p.key in ("+id+"::text, "+quoted+")") +
			" or (" + irregular(quoted) + " and " + entry(irregular("p.key")) + ")"
	default:
		return entry("p.key = " + id + "::text")
	}
}

// uuidKey returns an SQL expression for the key of the document whose row has this id. legacyOrder is
// Mapping.LegacyUUIDOrder.
func uuidKey(id string, legacyOrder []byte) string {
	const key = `'{"$binary":{"base64":"' || encode(%s, 'base64') || '","subType":"%02x"}}'`
	if legacyOrder == nil {
		return fmt.Sprintf(key, "uuid_send("+id+")", bson.TypeBinaryUUID)
	}
	var stored []string
	for _, index := range legacyOrder {
		stored = append(stored, fmt.Sprintf("substr(uuid_send(%s), %d, 1)", id, index+1))
	}
	return fmt.Sprintf(key, strings.Join(stored, " || "), bson.TypeBinaryUUIDOld)
}
