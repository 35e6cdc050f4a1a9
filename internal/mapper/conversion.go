package mapper

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// These are the valid values of Column.Unit, Column.OnInvalid and Spec.LegacyUUID.
var (
	Units       = []mapping.Unit{mapping.UnitSeconds, mapping.UnitMilliseconds, mapping.UnitMicroseconds, mapping.UnitNanoseconds}
	OnInvalids  = []mapping.OnInvalid{mapping.OnInvalidFail, mapping.OnInvalidNull}
	LegacyUUIDs = []mapping.LegacyUUID{mapping.LegacyUUIDJava, mapping.LegacyUUIDCSharp, mapping.LegacyUUIDPython}
)

var uuidOrders = map[mapping.LegacyUUID]bsonjson.UUIDOrder{
	mapping.LegacyUUIDJava: bsonjson.JavaOrder, mapping.LegacyUUIDCSharp: bsonjson.CSharpOrder, mapping.LegacyUUIDPython: bsonjson.PythonOrder,
}

// unitDigits returns the power of ten of the units in a second. Each of Units is a thousandth of the one before it.
func unitDigits(unit mapping.Unit) int { return 3 * slices.Index(Units, unit) }

// conversion holds the settings that say how a column reads its values.
type conversion struct {
	round, wrap bool
	nullInvalid bool // whether a value that cannot be converted gives NULL, and not an error

	unit   mapping.Unit
	zone   *time.Location // nil without Column.Zone
	layout *layout        // nil without Column.Format

	defaultValue *defaultValue // nil without Column.Default
}

// compileConversion validates a column's settings, apart from its default. With an error, key names the one that is wrong.
func (c *column) compileConversion(given mapping.Column) (key string, err error) {
	c.round, c.wrap = given.Round, given.Wrap
	if c.round && !c.element.canRound {
		return "round", fmt.Errorf("the type %s cannot be rounded; expected round only on a number, a timestamptz, a timestamp or text", c.typ)
	}
	if c.wrap && !c.array {
		return "wrap", fmt.Errorf("the type %s is not an array; expected wrap only on an array type such as %[1]s[]", c.typ)
	}
	onInvalid, err := parseWord(cmp.Or(given.OnInvalid, mapping.OnInvalidFail), "value", OnInvalids)
	if err != nil {
		return "on_invalid", err
	}
	c.nullInvalid = onInvalid == mapping.OnInvalidNull
	return c.compileTimeSettings(given)
}

func (c *column) compileTimeSettings(given mapping.Column) (key string, err error) {
	if given.Unit != "" {
		key = "unit"
		c.unit, err = parseWord(given.Unit, "unit", Units)
	}
	if given.Zone != "" && err == nil {
		key = "zone"
		c.zone, err = parseZone(given.Zone)
	}
	if given.Format != "" && err == nil {
		key = "format"
		c.layout, err = parseLayout(given.Format)
	}
	holdsTime := slices.Contains([]mapping.Type{mapping.TypeTimestamptz, mapping.TypeTimestamp, mapping.TypeDate}, c.element.name)
	if key != "" && !holdsTime {
		err = fmt.Errorf("the type %s does not hold a time; expected %s only on a timestamptz, a timestamp or a date", c.typ, key)
	}
	return key, err
}

// parseLegacyUUID returns the byte order that Spec.LegacyUUID names.
func parseLegacyUUID(given mapping.LegacyUUID) (bsonjson.UUIDOrder, error) {
	if given == "" {
		return bsonjson.UnknownOrder, nil
	}
	driver, err := parseWord(given, "driver", LegacyUUIDs)
	return uuidOrders[driver], err
}

// conversionLines returns the fingerprint's lines for the conversions that the mapping uses. Round, Wrap and OnInvalid
// have none by themselves, because they change no row: they only accept a value that is otherwise a bad event. Together
// with OnInvalidNull, Round and Wrap do change rows, since the value is otherwise NULL.
func (m *Mapping) conversionLines() (lines []string) {
	for driver, order := range uuidOrders {
		if order == m.legacyUUID {
			lines = append(lines, "legacy_uuid "+string(driver))
		}
	}
	for i, t := range m.compiledTables() {
		for _, c := range t.columns {
			add := func(key, value string) {
				lines = append(lines, fmt.Sprintf("%s %x %x %x %x", key, m.tables[i].Schema, t.name, c.name, value))
			}
			if c.unit != "" {
				add("unit", string(c.unit))
			}
			if c.zone != nil {
				add("zone", c.zone.String())
			}
			if c.layout != nil {
				add("format", c.layout.format)
			}
			if c.nullInvalid && c.round {
				add("round", "true")
			}
			if c.nullInvalid && c.wrap {
				add("wrap", "true")
			}
			if c.defaultValue != nil {
				add("default", string(c.defaultValue.field))
			}
		}
	}
	return lines
}

// LegacyUUIDOrder returns, for each byte that binary subtype 3 stores, its index in the UUID. It returns nil if the
// Spec has no LegacyUUID.
func (m *Mapping) LegacyUUIDOrder() []byte { return m.legacyUUID.Indexes() }
