package mapping

import "go.mongodb.org/mongo-driver/v2/bson"

// Column maps one value of a document to a column. In a Child, it maps one value of an array element.
type Column struct {
	Name string
	// Path is the value's dotted path. "" means the field called Name, and "." the whole document or element.
	Path string
	Type Type
	Mask Mask
	// Meta fills the column with a fact about the row's last change. Such a column needs only a Name besides.
	Meta Meta
	// Round allows a number or a time to be rounded to what the column can hold, and text to lose trailing spaces.
	// Without it, such a value is a bad event. Setting it requires a rebuild only together with OnInvalidNull.
	Round bool

	// Unit, Zone and Format say how a timestamptz, a timestamp or a date reads its values. docs/conversions.md has the rules.
	// Unit is what a number counts. Without it, a number is a bad event.
	Unit Unit
	// Zone is an IANA name such as "Europe/Paris", or an offset such as "+05:30". It is the zone of a string that names
	// none, and the zone whose calendar and clock a date and a timestamp show.
	Zone string
	// Format is the layout of every string, as strftime writes it, such as "%d/%m/%Y". Without it, strings are ISO 8601.
	Format string

	// Default stands in for a missing field or a null. It is converted and masked as that field would be. DefaultText
	// makes one from a string, and bson.MarshalValue gives the parts of any other. The zero value means no default.
	Default bson.RawValue
	// Wrap lets an array type take a single value, as an array of one. Setting it requires a rebuild only together
	// with OnInvalidNull.
	Wrap bool
	// OnInvalid says what becomes of a value that the column cannot take. Setting it requires a rebuild only together
	// with Round or Wrap.
	OnInvalid OnInvalid
}

// Type is a column's type. For an array, append "[]" to one of the constants, as in TypeText + "[]".
type Type string

// TypeID stores any value as the text that IDAny gives, so that the column can be joined with such an id. TypeDouble
// is double precision, and the others are the Postgres types of the same name.
const (
	TypeID          Type = "id"
	TypeText        Type = "text"
	TypeBoolean     Type = "boolean"
	TypeSmallint    Type = "smallint"
	TypeInteger     Type = "integer"
	TypeBigint      Type = "bigint"
	TypeNumeric     Type = "numeric"
	TypeReal        Type = "real"
	TypeDouble      Type = "double"
	TypeTimestamptz Type = "timestamptz"
	TypeTimestamp   Type = "timestamp"
	TypeDate        Type = "date"
	TypeUUID        Type = "uuid"
	TypeBytea       Type = "bytea"
	TypeJSONB       Type = "jsonb"
)

// Mask replaces a column's value with a digest. The zero Mask stores the value itself.
type Mask string

// Each mask gives 64 hex digits.
const (
	// MaskSHA256 is the HMAC-SHA-256 of the value's text under Spec.MaskKey, which must be set.
	MaskSHA256 Mask = "sha256"
	// MaskUnkeyedSHA256 is the plain SHA-256 of the value's text, for joining with digests that were made
	// elsewhere. Anyone can find a guessable value, such as a phone number, from it.
	MaskUnkeyedSHA256 Mask = "unkeyed_sha256"
)
