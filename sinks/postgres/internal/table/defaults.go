package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// checkDefaults returns a fault if an existing column, such as a varchar(3) or an enum, cannot take its mapped default.
// Otherwise every document without the field would be a bad event. tables has an entry for each relation.
func (m *Mirror) checkDefaults(ctx context.Context, s *wire.Session, tables []*storedTable) error {
	for i, t := range tables {
		for _, d := range m.Mapping.Defaults(i, t.limits()) {
			c := t.relation.Columns[d.Column]
			if stored, exists := t.columns[c.Name]; !exists || !stored.holds(c) && !stored.parsesText(c) {
				continue // The column is yet to be added, or its type is a fault of its own.
			}
			rejection := d.Rejection
			if rejection == nil {
				var err error
				rejection, err = t.checkValue(ctx, s, d.Column, d.Field)
				if err != nil {
					return err
				}
			}
			if rejection != nil {
				return &recovery.Fault{
					Cause:  recovery.Misconfigured,
					Err:    fmt.Errorf("the column %s of %s cannot take its default: %w", wire.Quote(c.Name), t.relation.Name, rejection),
					Remedy: "Change the default in the mapping, or the column's type",
				}
			}
		}
	}
	return nil
}

// checkValue returns why the type of the column with this index rejects a value, if only Postgres can tell that.
func (t *storedTable) checkValue(ctx context.Context, s *wire.Session, column int, field []byte) (rejection, err error) {
	checks := t.valueChecks()
	at := slices.IndexFunc(checks, func(check ValueCheck) bool { return check.Column == column })
	if at < 0 {
		return nil, nil
	}
	if !s.InTransaction() {
		s.RunWithNext("begin")
		defer func() { err = cmp.Or(err, s.Exec(ctx, wire.SQL("rollback"))) }()
	}
	reasons, err := checks[at].Run(ctx, s, []string{string(field)})
	if reason, rejected := reasons[0]; rejected {
		rejection = errors.New(reason)
	}
	return rejection, err
}
