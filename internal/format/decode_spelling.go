package format

import (
	"regexp"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
)

// Extended JSON has a legacy and a modern spelling for its type wrappers, such as $date. A producer uses only one, so
// an object in the other spelling is a subdocument of the user's. This file finds out which spelling a record uses.

// reparse parses a value again with the given spellings. It must have been parsed once without an error.
func (d *Decoder) reparse(value []byte, written extjson.Spellings) bson.Raw {
	doc, _ := d.parseObject(value, written)
	return doc
}

// reparseMongoKafka is for an event in which both spellings occur, and parses it in the spelling of its wallTime. A
// copied document has no wallTime, and is returned unchanged.
func (d *Decoder) reparseMongoKafka(value []byte, doc bson.Raw) bson.Raw {
	if field(doc, "wallTime").Type != bson.TypeDateTime {
		return doc
	}
	if legacy := d.reparse(value, extjson.Legacy); field(legacy, "wallTime").Type == bson.TypeDateTime {
		return legacy
	}
	return d.reparse(value, extjson.Modern)
}

// fixedSpellings matches the releases of Debezium that are known to have no setting for their JSON. 3.7 adds one.
var fixedSpellings = regexp.MustCompile(`^3\.[0-6]\.`)

// debeziumText parses a document that an envelope holds as a string. If the release is one of fixedSpellings, only the
// given spelling counts as a wrapper.
func (d *Decoder) debeziumText(envelope bson.Raw, name []byte, text bson.RawValue, written extjson.Spellings) bson.Raw {
	doc := d.quoted(name, text, extjson.Either)
	if d.spellingsSeen&^written == 0 {
		return doc
	}
	version := field(asDocument(field(envelope, "source")), "version")
	if version.Type != bson.TypeString || !fixedSpellings.Match(bsonjson.StringBytes(version)) {
		return doc
	}
	return d.quoted(name, text, written)
}
