package mapping

import (
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// DefaultText returns a string as a Column.Default. Numbers, booleans, times and UUIDs can be given in this way too, as in
// DefaultText("0"), since their columns read strings.
func DefaultText(text string) bson.RawValue {
	return bson.RawValue{Type: bson.TypeString, Value: bsoncore.AppendString(nil, text)}
}

// Unit is what a number counts when it is read as a time since 1970-01-01T00:00:00Z.
type Unit string

// The units of time.
const (
	UnitSeconds      Unit = "s"
	UnitMilliseconds Unit = "ms"
	UnitMicroseconds Unit = "us"
	UnitNanoseconds  Unit = "ns"
)

// OnInvalid says what becomes of a value that its column cannot take.
type OnInvalid string

const (
	// OnInvalidFail makes the document a bad event. It is the default.
	OnInvalidFail OnInvalid = "fail"
	// OnInvalidNull stores NULL in the column. The value is counted in the status counter nulled_values, and the log
	// names the column and the reason.
	OnInvalidNull OnInvalid = "null"
)

// LegacyUUID names the driver that wrote a collection's UUIDs as binary subtype 3. Each had its own byte order, which
// the value does not show.
type LegacyUUID string

// The drivers whose byte orders are known.
const (
	LegacyUUIDJava   LegacyUUID = "java"
	LegacyUUIDCSharp LegacyUUID = "csharp"
	LegacyUUIDPython LegacyUUID = "python"
)
