package table

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Only Postgres knows which values an enum, inet or a domain accepts. An insert that fails over such a value does not say
// which row or which column it is in, and some types report it with the code of a syntax error or an internal error. So the
// values of such a column are checked before they are written, by a block of PL/pgSQL that catches each error. A DO block
// has neither parameters nor a result. It reads the values from a cursor, and leaves its result in a setting.

const (
	declareValues = `declare tidemark_values no scroll cursor for select %s, %s from %s`

	// checkValues takes the mapped type, the type that reads it, the column, and the condition under which a value loses
	// digits. An assignment in PL/pgSQL applies a length and a domain's constraints as an insert does. A block that
	// catches errors is a subtransaction, so a new one begins only after an error.
	checkValues = `
declare
    source refcursor := 'tidemark_values';
    place integer; given %[1]s; parsed %[2]s; parsing boolean;
    places text[] := '{}'; reasons text[] := '{}';
begin
    <<all_values>> loop
        begin
            loop
                parsing := null;
                fetch source into place, given;
                exit all_values when not found;
                parsing := true;
                parsed := given::%[2]s;
                parsing := false;
                declare stored %[3]s%%type := parsed;
                begin
                    if (%[4]s) then
                        raise data_exception using message = 'it would lose digits; round: true on the column allows rounding';
                    end if;
                end;
            end loop;
        exception when others then
            if parsing is null or not (left(sqlstate, 2) in ('22', '23', '54', 'P0')
                or (parsing and sqlstate <> '42501' and (left(sqlstate, 2) in ('0A', '3F', '42') or sqlstate = 'XX000'))) then
                raise;
            end if;
            places := array_append(places, place::text);
            reasons := array_append(reasons, left(sqlerrm, 200));
        end;
    end loop;
    close source;
    perform set_config('tidemark.rejected_values', json_object(places, reasons)::text, true);
end;
`
	readRejectedValues = `select current_setting('tidemark.rejected_values')`
)

// ValueCheck asks Postgres which values one column's type rejects.
type ValueCheck struct {
	// Column is the column's index in its relation.
	Column int
	// Declared is the column's type in the table.
	Declared string

	// pairs describes the rows that are sent: a value's place in its list, and the value.
	pairs          Relation
	declare, block string
}

// valueChecks returns a check for each mapped column that needs one.
func (t *storedTable) valueChecks() (checks []ValueCheck) {
	r := t.relation
	for i, c := range r.Columns {
		stored := t.columns[c.Name]
		// An insert would reject a number that is too large for numeric(p, s), but to become NULL it must be found earlier.
		mayOverflow := c.NullInvalid && stored.scalar == pgtype.NumericOID && stored.modifier >= 0
		mayReject := stored.parsesText(c) || stored.domain || mayOverflow
		if i < r.Keys || !mayReject {
			continue
		}
		place := mapper.SQLColumn{OID: pgtype.Int4OID, ArrayOID: pgtype.Int4ArrayOID}
		check := ValueCheck{Column: i, Declared: stored.declared, pairs: Relation{Columns: []mapper.SQLColumn{place, c}}}
		values, from, _ := check.pairs.Source()
		check.declare = fmt.Sprintf(declareValues, values[0], values[1], from)
		parsedAs, losesDigits := c.SQLType, "false"
		if stored.parsesText(c) {
			parsedAs = stored.parsedType()
		}
		if stored.parsesText(c) && !c.Round {
			losesDigits = stored.losesDigits()
		}
		check.block = wire.DoBlock(fmt.Sprintf(checkValues, c.SQLType, parsedAs, r.Name.String()+"."+wire.Quote(c.Name), losesDigits))
		checks = append(checks, check)
	}
	return checks
}

const (
	finerThanMicroseconds = `given_value ~ ':\d+\.\d{6}\d*[1-9]'`
	otherNumber           = `case when given_value ~ '^\s*[-+]?\d*\.?\d+\s*$' then given_value::numeric <> %s end`
)

// lossyParsers has the built-in types that drop digits while they read text. For each, it has the condition that they
// have done so in reading given_value as parsed_value.
var lossyParsers = map[uint32]string{
	pgtype.TimeOID:        finerThanMicroseconds,
	pgtype.TimetzOID:      finerThanMicroseconds,
	pgtype.TimestampOID:   finerThanMicroseconds,
	pgtype.TimestamptzOID: finerThanMicroseconds,
	pgtype.IntervalOID:    finerThanMicroseconds,
	pgtype.DateOID:        `given_value ~ ':' and given_value::timestamp <> parsed_value`,
	pgtype.Float4OID:      fmt.Sprintf(otherNumber, "parsed_value::text::numeric"),
	pgtype.Float8OID:      fmt.Sprintf(otherNumber, "parsed_value::text::numeric"),
	moneyOID:              fmt.Sprintf(otherNumber, "parsed_value::numeric"),
}

const moneyOID = 790

// losesDigits returns the condition, on the variables of checkValues, that the column would round a text.
func (s storedColumn) losesDigits() string {
	conditions := []string{"false"}
	lossy := lossyParsers[s.scalar]
	if s.modifier >= 0 && (lossy != "" || s.scalar == pgtype.NumericOID) { // these types round to their precision, and others reject
		conditions = append(conditions, "stored::"+s.parsedType()+" <> parsed")
	}
	switch {
	case lossy == "":
	case s.array:
		conditions = append(conditions, "exists (select from unnest(given, parsed) e (given_value, parsed_value) where "+lossy+")")
	default:
		conditions = append(conditions, strings.NewReplacer("given_value", "given", "parsed_value", "parsed").Replace(lossy))
	}
	return strings.Join(conditions, " or ")
}

// Run checks values of the column, each encoded as a field. It returns Postgres's reason for each that is rejected, by
// its index. The session must be in a transaction.
func (c ValueCheck) Run(ctx context.Context, s *wire.Session, fields []string) (reasons map[int]string, err error) {
	const pairFields, placeBytes = 2, 4
	rows := mapper.Rows{Count: len(fields)}
	for place, field := range fields {
		rows.Data = binary.BigEndian.AppendUint16(rows.Data, pairFields)
		rows.Data = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(rows.Data, placeBytes), uint32(place))
		rows.Data = append(rows.Data, field...)
	}
	var result wire.Result
	err = s.Exec(ctx, wire.SQL(c.declare, c.pairs.Params(rows)...), wire.SQL(c.block), wire.SQL(readRejectedValues).Into(&result))
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(result[0][0], &reasons)
	return reasons, err
}
