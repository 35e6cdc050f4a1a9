package sample

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

const (
	maxFields    = 1000
	maxFieldName = 256  // in bytes; a longer name is probably data, not a schema
	maxKeyBytes  = 1024 // the length of a string that is sure to fit in a Postgres index
)

// Kind is a BSON type as $type names it, or one of the special cases of a type that need a different column.
type Kind string

// These are the kinds that decide a column's type.
const (
	Null     Kind = "null"
	Bool     Kind = "bool"
	Int      Kind = "int"
	Long     Kind = "long"
	Double   Kind = "double"
	Decimal  Kind = "decimal"
	String   Kind = "string"
	ObjectID Kind = "objectId"
	Date     Kind = "date"
	Binary   Kind = "binData"
	Array    Kind = "array"

	UUID             Kind = "uuid"
	DistantDate      Kind = "date outside the years 1 to 9999"
	UnstorableString Kind = "string with a NUL or invalid UTF-8"
	LongKey          Kind = "string over 1,024 bytes" // only for an _id
)

var kinds = map[bson.Type]Kind{
	bson.TypeNull: Null, bson.TypeBoolean: Bool, bson.TypeInt32: Int, bson.TypeInt64: Long, bson.TypeDouble: Double,
	bson.TypeDecimal128: Decimal, bson.TypeString: String, bson.TypeObjectID: ObjectID, bson.TypeDateTime: Date,
	bson.TypeBinary: Binary, bson.TypeArray: Array, bson.TypeEmbeddedDocument: "object", bson.TypeUndefined: "undefined",
	bson.TypeRegex: "regex", bson.TypeDBPointer: "dbPointer", bson.TypeJavaScript: "javascript", bson.TypeSymbol: "symbol",
	bson.TypeCodeWithScope: "javascriptWithScope", bson.TypeTimestamp: "timestamp", bson.TypeMinKey: "minKey", bson.TypeMaxKey: "maxKey",
}

func kindOf(v bson.RawValue) Kind {
	if v.Type == bson.TypeString && !bsonjson.Storable(bsonjson.StringBytes(v)) {
		return UnstorableString
	}
	if bsonjson.IsUUID(v) {
		return UUID
	}
	if millis, ok := v.DateTimeOK(); ok {
		if year := time.UnixMilli(millis).UTC().Year(); year < 1 || year > 9999 {
			return DistantDate
		}
	}
	return kinds[v.Type]
}

// Tally counts values by their kind.
type Tally map[Kind]int

// Only reports whether there is at least one value, and all values are of these kinds.
func (t Tally) Only(kinds ...Kind) bool {
	for kind := range t {
		if !slices.Contains(kinds, kind) {
			return false
		}
	}
	return len(t) > 0
}

// Total is the number of values.
func (t Tally) Total() (n int) {
	for _, count := range t {
		n += count
	}
	return n
}

// String lists the kinds with their counts, the most common first.
func (t Tally) String() string {
	var parts []string
	for _, kind := range slices.SortedFunc(maps.Keys(t), func(a, b Kind) int { return cmp.Or(t[b]-t[a], cmp.Compare(a, b)) }) {
		parts = append(parts, fmt.Sprintf("%d %s", t[kind], kind))
	}
	return strings.Join(parts, ", ")
}

// Field summarizes the values of one field.
type Field struct {
	Name     string
	Values   Tally
	Elements Tally // the elements of the values that are arrays
}

// Add counts one document.
func (c *Collection) Add(doc bson.Raw) error {
	if c.ID == nil {
		c.ID, c.byName = Tally{}, map[string]*Field{}
	}
	c.Documents++
	c.bytes += len(doc)
	return bsonjson.Walk(doc, c.addField)
}

func (c *Collection) addField(name []byte, value bson.RawValue) error {
	if string(name) == "_id" {
		c.ID[idKind(value)]++
		return nil
	}
	f := c.byName[string(name)]
	if f == nil {
		if len(c.Fields) == maxFields || len(name) > maxFieldName {
			c.MoreFields = true
			return nil
		}
		f = &Field{Name: string(name), Values: Tally{}, Elements: Tally{}}
		c.byName[f.Name], c.Fields = f, append(c.Fields, f)
	}
	f.Values[kindOf(value)]++
	if value.Type != bson.TypeArray {
		return nil
	}
	return bsonjson.Walk(value.Value, func(_ []byte, element bson.RawValue) error {
		f.Elements[kindOf(element)]++
		return nil
	})
}

func idKind(id bson.RawValue) Kind {
	if text, ok := id.StringValueOK(); ok && len(text) > maxKeyBytes {
		return LongKey
	}
	return kindOf(id)
}
