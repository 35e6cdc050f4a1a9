package sample

import (
	"math"
	"regexp"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// A reading is a way to read strings or numbers as another type. A sample keeps no values, so each reading is tried on
// each value as it passes, until one fails. The mapper itself does the trying, so that a column which is chosen from
// a reading accepts the whole sample.
type reading struct {
	// Column has the type and the keys of the conversion. It reads numbers if it has a Unit, and otherwise strings.
	mapping.Column
	// shape, if it is set, narrows the strings that the column would accept.
	shape    *regexp.Regexp
	compiled *mapper.Mapping
}

// readingSet has a bit for each of the readings.
type readingSet uint64

// A number can be a time only if it falls in these years. They are few enough that no number does so in two units.
var earliestTime, latestTime = time.Date(1990, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)

var unitsPerSecond = map[mapping.Unit]float64{
	mapping.UnitSeconds: 1, mapping.UnitMilliseconds: 1e3, mapping.UnitMicroseconds: 1e6, mapping.UnitNanoseconds: 1e9,
}

// readings lists every reading. One that rounds comes after the same one without rounding.
var readings = sync.OnceValue(func() (all []reading) {
	add := func(column mapping.Column, shape string) {
		column.Name = "value"
		compiled, err := mapper.Compile(mapping.Spec{Columns: []mapping.Column{column}})
		if err != nil {
			panic(err) // The columns below are valid.
		}
		r := reading{Column: column, compiled: compiled}
		if shape != "" {
			r.shape = regexp.MustCompile(shape)
		}
		all = append(all, r)
	}
	add(mapping.Column{Type: mapping.TypeUUID}, `^[0-9a-f-]+$|^[0-9A-F-]+$`)
	add(mapping.Column{Type: mapping.TypeDate}, `^\d{4}-\d\d-\d\d$`)
	for _, round := range []bool{false, true} {
		add(mapping.Column{Type: mapping.TypeTimestamptz, Round: round}, "")
		add(mapping.Column{Type: mapping.TypeTimestamp, Round: round}, `^\d{4}-\d\d-\d\d[T ][\d:.,]+$`)
		for _, unit := range mapper.Units {
			add(mapping.Column{Type: mapping.TypeTimestamptz, Unit: unit, Round: round}, "")
		}
	}
	// This one reads times of which only some name a zone. Its own zone is a guess, and it rounds, so it is only for advice.
	add(mapping.Column{Type: mapping.TypeTimestamptz, Zone: "UTC", Round: true}, "")
	for _, day := range []string{"%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d"} {
		add(mapping.Column{Type: mapping.TypeDate, Format: day}, "")
		add(mapping.Column{Type: mapping.TypeTimestamp, Format: day + " %H:%M"}, "")
		add(mapping.Column{Type: mapping.TypeTimestamp, Format: day + " %H:%M:%S"}, "")
	}
	add(mapping.Column{Type: mapping.TypeTimestamptz, Format: "%a, %d %b %Y %H:%M:%S %z"}, "")
	add(mapping.Column{Type: mapping.TypeTimestamptz, Format: "%a, %d %b %Y %H:%M:%S GMT", Zone: "UTC"}, "")
	return all
})

// tryReadings records the readings that fail on a string or a number.
func (f *Field) tryReadings(item bson.RawValue) {
	if item.Type != bson.TypeString && !item.IsNumber() {
		return
	}
	all := readings()
	for i := range all {
		r, bit := &all[i], readingSet(1)<<i
		if f.failed&bit == 0 && (r.Unit != "") == item.IsNumber() && !r.reads(item) {
			f.failed |= bit
		}
	}
}

func (r *reading) reads(item bson.RawValue) bool {
	if r.shape != nil && !r.shape.Match(bsonjson.StringBytes(item)) {
		return false
	}
	if r.Unit != "" {
		seconds := approximate(item) / unitsPerSecond[r.Unit]
		if math.IsNaN(seconds) || seconds < float64(earliestTime.Unix()) || seconds >= float64(latestTime.Unix()) {
			return false
		}
	}
	doc := bsoncore.NewDocumentBuilder().AppendValue(r.Name, bsoncore.Value{Type: bsoncore.Type(item.Type), Data: item.Value}).Build()
	_, err := r.compiled.AppendRows(make([]mapper.Rows, 1), nil, bson.Raw(doc), nil)
	return err == nil
}

// approximate returns a number as a double, or NaN for a decimal, in which nobody keeps a time.
func approximate(number bson.RawValue) float64 {
	switch number.Type {
	case bson.TypeDouble:
		return number.Double()
	case bson.TypeInt32, bson.TypeInt64:
		return float64(number.AsInt64())
	}
	return math.NaN()
}

// StringReadings returns the conversions that read every string among the values and their elements.
func (f *Field) StringReadings() []mapping.Column { return f.readings(false) }

// NumberReadings returns the conversions that read every number as a time between 1990 and 2100.
func (f *Field) NumberReadings() []mapping.Column { return f.readings(true) }

func (f *Field) readings(ofNumbers bool) (columns []mapping.Column) {
	for i, r := range readings() {
		if f.failed&(1<<i) == 0 && (r.Unit != "") == ofNumbers {
			columns = append(columns, r.Column)
		}
	}
	return columns
}
