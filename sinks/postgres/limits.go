package postgres

import (
	"context"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
)

// Each column is followed through domains and arrays, in any order, to the type of its single values. An array
// passes its modifier on to its elements, and a domain has its own.
const inspectLimits = `
with recursive typed as (
    select attname, atttypid as type, atttypmod as modifier
    from pg_attribute where attrelid = to_regclass($1) and attnum > 0 and not attisdropped
  union all
    select attname, case when typtype = 'd' then typbasetype else typelem end, case when typtype = 'd' then typtypmod else modifier end
    from typed, lateral (select * from pg_type where oid = type and (typtype = 'd' or typcategory = 'A') limit 1) t
)
select attname, type, modifier, format_type(type, modifier)
from typed, lateral (select from pg_type where oid = type and typtype <> 'd' and typcategory <> 'A' limit 1) t`

// readLimits tells the mapping which of the tables' columns would round or cut a value without an error.
func (m *mirror) readLimits(ctx context.Context, s *session) error {
	var statements []statement
	for _, r := range m.relations {
		statements = append(statements, sql(inspectLimits, text(r.name.String())))
	}
	results, err := s.run(ctx, statements...)
	if err != nil {
		return err
	}
	tables := make([][]mapper.Limit, len(m.relations))
	for i, r := range m.relations {
		byName := map[string]mapper.Limit{}
		for _, row := range results[i] {
			byName[string(row[0])] = limitOf(uint32(integer(row[1])), int(integer(row[2])), string(row[3]))
		}
		for _, c := range r.columns {
			tables[i] = append(tables[i], byName[c.Name])
		}
	}
	m.mapping.SetLimits(tables)
	return nil
}

const (
	// modifierOffset is added to the modifiers of varchar and numeric.
	modifierOffset = 4
	// A numeric's scale is the low 11 bits of its modifier, in two's complement.
	scaleBits, scaleSign = 1<<11 - 1, 1 << 10

	nameBytes = 63
)

// limitOf reads a type's modifier, which is negative if there is none.
func limitOf(oid uint32, modifier int, declared string) mapper.Limit {
	limit := mapper.Limit{Declared: declared}
	switch {
	case oid == pgtype.BPCharOID:
		limit.Kind = mapper.LimitPadded
	case oid == pgtype.NameOID:
		limit.Kind, limit.Size = mapper.LimitBytes, nameBytes
	case oid == pgtype.QCharOID:
		limit.Kind, limit.Size = mapper.LimitBytes, 1
	case modifier < 0:
	case oid == pgtype.VarcharOID:
		limit.Kind, limit.Size = mapper.LimitCharacters, modifier-modifierOffset
	case oid == pgtype.NumericOID:
		limit.Kind, limit.Size = mapper.LimitDecimals, ((modifier-modifierOffset)&scaleBits^scaleSign)-scaleSign
	case oid == pgtype.TimestamptzOID:
		limit.Kind, limit.Size = mapper.LimitSecondDigits, modifier
	}
	return limit
}
