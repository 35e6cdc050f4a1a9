package format

import (
	"regexp"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
)

// A producer writes wrappers in one spelling, so an object in the other is a subdocument of the user's.
// This file finds which spelling a record has.

// reopen reads a value again, which has been read once without an error.
func (d *Decoder) reopen(value []byte, written extjson.Spellings) bson.Raw {
	doc, _ := d.open(value, written)
	return doc
}

// inFormattersSpelling returns a mongo-kafka event that has both spellings, read in that of its own wallTime.
// A copied document has no wallTime, and stays as it was read.
func (d *Decoder) inFormattersSpelling(value []byte, doc bson.Raw) bson.Raw {
	if field(doc, "wallTime").Type != bson.TypeDateTime {
		return doc
	}
	if legacy := d.reopen(value, extjson.Legacy); field(legacy, "wallTime").Type == bson.TypeDateTime {
		return legacy
	}
	return d.reopen(value, extjson.Modern)
}

// fixedSpellings matches the releases of Debezium that are known to have no setting for their JSON. 3.7 adds one.
var fixedSpellings = regexp.MustCompile(`^3\.[0-6]\.`)

// debeziumText reads a document that an envelope has as text, which those releases write in one spelling.
func (d *Decoder) debeziumText(envelope bson.Raw, name []byte, text bson.RawValue, written extjson.Spellings) bson.Raw {
	doc := d.quoted(name, text, extjson.Either)
	if d.met&^written == 0 {
		return doc
	}
	version := field(asDocument(field(envelope, "source")), "version")
	if version.Type != bson.TypeString || !fixedSpellings.Match(bsonjson.StringBytes(version)) {
		return doc
	}
	return d.quoted(name, text, written)
}
