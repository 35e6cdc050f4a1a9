package table

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"math"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file shows encoded rows as JSON, without a server. Values are spelled as Postgres's to_jsonb spells them, except that
// a timestamptz is always in UTC.

// epochSeconds is the Unix time from which Postgres counts.
const epochSeconds = 946_684_800

// RowsJSON returns each of the encoded rows as a JSON object, whose members are in the order of the columns. It leaves out a
// history's version, which only Postgres can tell.
func (m *Mirror) RowsJSON(relation int, rows mapper.Rows) []json.RawMessage {
	r, objects := m.Relations[relation], make([]json.RawMessage, rows.Count)
	r.EachField(rows, func(row, column int, field []byte) {
		c, text := r.Columns[column], objects[row]
		switch {
		case column == 0:
			text = append(text, '{')
		case m.Mapping.IsHistory() && c.Name == mapper.VersionColumn:
			return
		default:
			text = append(text, ',')
		}
		objects[row] = appendFieldJSON(append(appendStringJSON(text, c.Name), ':'), c.OID, c.ElementOID, field)
	})
	for i := range objects {
		objects[i] = append(objects[i], '}')
	}
	return objects
}

func appendStringJSON(dst []byte, text string) []byte {
	return bsonjson.AppendJacksonString(dst, []byte(text))
}

// appendFieldJSON appends a field of the type oid. elementOID is 0 unless that is an array.
func appendFieldJSON(dst []byte, oid, elementOID uint32, field []byte) []byte {
	if wire.IsNull(field) {
		return append(dst, "null"...)
	}
	if elementOID != 0 {
		dst = append(dst, '[')
		start := len(dst)
		eachElement(field, func(element []byte) {
			if len(dst) > start {
				dst = append(dst, ',')
			}
			dst = appendFieldJSON(dst, elementOID, 0, element)
		})
		return append(dst, ']')
	}
	switch value := field[wire.LengthBytes:]; oid {
	case pgtype.BoolOID:
		return strconv.AppendBool(dst, value[0] != 0)
	case pgtype.Int2OID:
		return strconv.AppendInt(dst, int64(int16(binary.BigEndian.Uint16(value))), 10)
	case pgtype.Int4OID, pgtype.Int8OID:
		return append(dst, wire.FieldText(oid, field)...)
	case pgtype.Float4OID:
		return appendFloatJSON(dst, float64(math.Float32frombits(binary.BigEndian.Uint32(value))), 32)
	case pgtype.Float8OID:
		return appendFloatJSON(dst, math.Float64frombits(binary.BigEndian.Uint64(value)), 64)
	case pgtype.NumericOID:
		return appendNumericJSON(dst, value)
	case pgtype.DateOID:
		return appendStringJSON(dst, time.Unix(epochSeconds, 0).UTC().AddDate(0, 0, int(int32(binary.BigEndian.Uint32(value)))).Format(time.DateOnly))
	case pgtype.TimestampOID:
		return appendStringJSON(dst, timeOf(value).Format("2006-01-02T15:04:05.999999"))
	case pgtype.TimestamptzOID:
		return appendStringJSON(dst, timeOf(value).Format(time.RFC3339Nano))
	case pgtype.ByteaOID:
		return appendStringJSON(dst, `\x`+hex.EncodeToString(value))
	case pgtype.JSONBOID:
		return append(dst, value[1:]...) // the first byte is the format's version
	}
	return appendStringJSON(dst, wire.FieldText(oid, field))
}

func timeOf(value []byte) time.Time {
	micros := int64(binary.BigEndian.Uint64(value))
	return time.Unix(epochSeconds+micros/1e6, micros%1e6*1e3).UTC()
}

func appendFloatJSON(dst []byte, f float64, bits int) []byte {
	switch {
	case math.IsNaN(f):
		return append(dst, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-Infinity"`...)
	case f != 0 && (math.Abs(f) < 1e-6 || math.Abs(f) >= 1e21):
		return strconv.AppendFloat(dst, f, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, bits)
}

func appendNumericJSON(dst, value []byte) []byte {
	var n pgtype.Numeric
	// The mapper has encoded the value, so neither call can fail.
	_ = pgtype.NumericCodec{}.PlanScan(nil, pgtype.NumericOID, pgtype.BinaryFormatCode, &n).Scan(value, &n)
	if n.InfinityModifier != pgtype.Finite {
		return appendFloatJSON(dst, math.Inf(int(n.InfinityModifier)), 64)
	}
	text, _ := n.MarshalJSON()
	return append(dst, text...)
}
