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
	Object   Kind = "object"

	UUID             Kind = "uuid"
	DistantDate      Kind = "date outside the years 1 to 9999"
	UnstorableString Kind = "string with a NUL or invalid UTF-8"
	LongKey          Kind = "string over 1,024 bytes" // only for an _id
	LegacyUUID       Kind = "legacy uuid"
)

var kinds = map[bson.Type]Kind{
	bson.TypeNull: Null, bson.TypeBoolean: Bool, bson.TypeInt32: Int, bson.TypeInt64: Long, bson.TypeDouble: Double,
	bson.TypeDecimal128: Decimal, bson.TypeString: String, bson.TypeObjectID: ObjectID, bson.TypeDateTime: Date,
	bson.TypeBinary: Binary, bson.TypeArray: Array, bson.TypeEmbeddedDocument: Object, bson.TypeUndefined: "undefined",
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
	if bsonjson.IsLegacyUUID(v) {
		return LegacyUUID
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

// Without returns a copy that lacks these kinds.
func (t Tally) Without(kinds ...Kind) Tally {
	rest := maps.Clone(t)
	for _, kind := range kinds {
		delete(rest, kind)
	}
	return rest
}

func (t Tally) add(other Tally) {
	for kind, count := range other {
		t[kind] += count
	}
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
