package table

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file turns encoded rows into the parameters of statements.

// Source returns the column expressions and the FROM list that turn Params back into rows, and the number of parameters.
// Each column is one array of its values. Postgres has no arrays of arrays, so an array column takes three parameters:
// which rows have a value, the row of each element, and the elements.
func (r Relation) Source() (values []string, from string, params int) {
	var columns, joins strings.Builder
	for i, c := range r.Columns {
		params++
		fmt.Fprintf(&columns, "unnest($%d) c%d, ", params, i)
		if c.ArrayOID != 0 {
			values = append(values, fmt.Sprintf("r.c%d", i)+r.casts[i])
			continue
		}
		values = append(values, fmt.Sprintf("(case when r.c%d then coalesce(a%[1]d.v, '{}') end)", i)+r.casts[i])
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

// Params turns encoded rows into the parameters that Source reads. The rows must stay as they are until the statement has
// been sent.
func (r Relation) Params(rows mapper.Rows) []wire.Param {
	if len(rows.Data) > wire.MaxCopiedBytes {
		return r.streamedParams(rows)
	}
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
		eachElement(field, func(element []byte) {
			into[1].AddBigint(int64(row + 1))
			into[2].AddField(element)
		})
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

// eachElement calls visit for every element in the field of an array column, which is not NULL.
func eachElement(field []byte, visit func(element []byte)) {
	value := field[wire.LengthBytes:]
	if binary.BigEndian.Uint32(value) == 0 { // an empty array has no dimension
		return
	}
	for rest := value[wire.ArrayHeaderBytes:]; len(rest) > 0; {
		field, rest = wire.CutField(rest)
		visit(field)
	}
}

// Statements returns the query with the Params of each n of the rows.
func (r Relation) Statements(query string, rows mapper.Rows, n int) (statements []wire.Statement) {
	params := r.Params
	if len(rows.Data) > wire.MaxCopiedBytes {
		params = r.streamedParams
	}
	for part := range split(rows, n) {
		statements = append(statements, wire.SQL(query, params(part)...))
	}
	return statements
}

// split yields the rows n at a time.
func split(rows mapper.Rows, n int) iter.Seq[mapper.Rows] {
	return func(yield func(mapper.Rows) bool) {
		for rows.Count > n {
			rest := rows.Data
			for range n {
				_, rest = wire.CutRow(rest)
			}
			if !yield(mapper.Rows{Data: rows.Data[:len(rows.Data)-len(rest)], Count: n}) {
				return
			}
			rows = mapper.Rows{Data: rest, Count: rows.Count - n}
		}
		if rows.Count > 0 {
			yield(rows)
		}
	}
}

const (
	trueField        = "\x00\x00\x00\x01\x01"
	bigintFieldBytes = wire.LengthBytes + 8
)

// streamedParams is Params without a copy of the rows.
func (r Relation) streamedParams(rows mapper.Rows) (params []wire.Param) {
	type columnSize struct{ bytes, elements, nulls int }
	sizes := make([]columnSize, len(r.Columns))
	r.EachField(rows, func(_, column int, field []byte) {
		switch size := &sizes[column]; {
		case r.Columns[column].ArrayOID != 0:
			size.bytes += len(field)
		case wire.IsNull(field):
			size.nulls++
		default:
			eachElement(field, func(element []byte) { size.bytes, size.elements = size.bytes+len(element), size.elements+1 })
		}
	})
	reader := &columnReader{rows: rows}
	for i, c := range r.Columns {
		add := func(arrayOID, elementOID uint32, count, size int, write func(w *bufio.Writer, row int, field []byte)) {
			params = append(params, wire.StreamedArray(arrayOID, elementOID, count, size, func(w *bufio.Writer) {
				reader.each(i, func(row int, field []byte) { write(w, row, field) })
			}))
		}
		size := sizes[i]
		if c.ArrayOID != 0 {
			add(c.ArrayOID, c.OID, rows.Count, size.bytes, writeField)
			continue
		}
		add(pgtype.BoolArrayOID, pgtype.BoolOID, rows.Count, rows.Count*len(trueField)-size.nulls, writePresence)
		add(pgtype.Int8ArrayOID, pgtype.Int8OID, size.elements, size.elements*bigintFieldBytes, writeRowNumbers)
		add(c.OID, c.ElementOID, size.elements, size.bytes, writeElements)
	}
	return params
}

// These write one row's part of a parameter. The writer keeps its first error until it is flushed.

func writeField(w *bufio.Writer, _ int, field []byte) { _, _ = w.Write(field) }

func writePresence(w *bufio.Writer, _ int, field []byte) {
	if wire.IsNull(field) {
		_, _ = w.Write(field)
	} else {
		_, _ = w.WriteString(trueField)
	}
}

func writeRowNumbers(w *bufio.Writer, row int, field []byte) {
	if !wire.IsNull(field) {
		number := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, 8), uint64(row+1))
		eachElement(field, func([]byte) { _, _ = w.Write(number) })
	}
}

func writeElements(w *bufio.Writer, _ int, field []byte) {
	if !wire.IsNull(field) {
		eachElement(field, func(element []byte) { _, _ = w.Write(element) })
	}
}

// columnReader reads encoded rows column by column. It remembers its place in each row, so that reading all the columns
// in order takes no longer than reading the rows.
type columnReader struct {
	rows mapper.Rows
	// offsets says where each row has its field of the column current.
	offsets []int32
	current int
}

func (c *columnReader) each(column int, visit func(row int, field []byte)) {
	data := c.rows.Data
	if c.offsets == nil || column < c.current {
		c.offsets, c.current = make([]int32, 0, c.rows.Count), 0
		for rest := data; len(rest) > 0; _, rest = wire.CutRow(rest) {
			c.offsets = append(c.offsets, int32(len(data)-len(rest)+wire.CountBytes))
		}
	}
	for row, at := range c.offsets {
		field, rest := wire.CutField(data[at:])
		for range column - c.current {
			field, rest = wire.CutField(rest)
		}
		c.offsets[row] = int32(len(data) - len(rest) - len(field))
		visit(row, field)
	}
	c.current = column
}
