package table

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Source returns the column expressions and the FROM list that turn Params back into rows, and the number of parameters.
// Each column is one array of its values. Postgres has no arrays of arrays, so an array column takes three parameters:
// which rows have a value, the row of each element, and the elements.
func (r Relation) Source() (values []string, from string, params int) {
	var columns, joins strings.Builder
	for i, c := range r.Columns {
		params++
		fmt.Fprintf(&columns, "unnest($%d) c%d, ", params, i)
		if c.ArrayOID != 0 {
			values = append(values, fmt.Sprintf("r.c%d", i))
			continue
		}
		values = append(values, fmt.Sprintf("(case when r.c%d then coalesce(a%[1]d.v, '{}') end)", i))
		fmt.Fprintf(&joins, `
left join (select n, array_agg(v order by i) v from unnest($%d, $%d) with ordinality e (n, v, i) group by n) a%d on a%[3]d.n = r.n`,
			params+1, params+2, i)
		params += 2
	}
	if joins.Len() > 0 {
		columns.WriteString("generate_series(1, cardinality($1)) n")
	}
	return values, "(select " + strings.TrimSuffix(columns.String(), ", ") + ") r" + joins.String(), params
}

// Params turns encoded rows into the parameters that Source reads.
func (r Relation) Params(rows mapper.Rows) []wire.Param {
	sizes := make([]int, len(r.Columns))
	r.EachField(rows, func(_, column int, field []byte) { sizes[column] += len(field) })
	arrays := make([][]*wire.Array, len(r.Columns))
	for i, c := range r.Columns {
		if c.ArrayOID != 0 {
			arrays[i] = []*wire.Array{wire.NewArray(c.ArrayOID, c.OID, sizes[i])}
		} else {
			arrays[i] = []*wire.Array{wire.NewArray(pgtype.BoolArrayOID, pgtype.BoolOID, 0), wire.NewBigintArray(), wire.NewArray(c.OID, c.ElementOID, sizes[i])}
		}
	}
	r.EachField(rows, func(row, column int, field []byte) {
		into := arrays[column]
		if len(into) == 1 || wire.IsNull(field) {
			into[0].AddField(field)
			return
		}
		into[0].AddText("\x01")
		if value := field[wire.LengthBytes:]; binary.BigEndian.Uint32(value) > 0 { // an empty array has no dimension
			for rest := value[wire.ArrayHeaderBytes:]; len(rest) > 0; {
				field, rest = wire.CutField(rest)
				into[1].AddBigint(int64(row + 1))
				into[2].AddField(field)
			}
		}
	})
	var params []wire.Param
	for _, a := range slices.Concat(arrays...) {
		params = append(params, a.Param())
	}
	return params
}

// EachField calls visit for every field of the encoded rows.
func (r Relation) EachField(rows mapper.Rows, visit func(row, column int, field []byte)) {
	rest := rows.Data
	for row := range rows.Count {
		rest = rest[wire.CountBytes:]
		for column := range r.Columns {
			var field []byte
			field, rest = wire.CutField(rest)
			visit(row, column, field)
		}
	}
}
