package mapper

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Metas are the valid values of Column.Meta.
var Metas = []mapping.Meta{mapping.MetaTime, mapping.MetaOp, mapping.MetaDatabase, mapping.MetaCollection}

// These belong to the columns that soft deletes and a history add. A configuration cannot spell them.
const (
	// MetaDeleted is always NULL, because a row that is written from a document is not deleted.
	MetaDeleted mapping.Meta = "\x00deleted"
	metaNumber  mapping.Meta = "\x00number"
)

var metaTypes = map[mapping.Meta]mapping.Type{
	mapping.MetaTime: mapping.TypeTimestamptz, mapping.MetaOp: mapping.TypeText,
	mapping.MetaDatabase: mapping.TypeText, mapping.MetaCollection: mapping.TypeText,
	MetaDeleted: mapping.TypeTimestamptz, metaNumber: mapping.TypeBigint,
}

// Change describes the change that has left a document as it is. The meta columns hold its fields.
type Change struct {
	Op, Database, Collection string
	Time                     time.Time
	// Number fills a history's column version.
	Number int64
	// Masked says that the document comes from MaskedDocument, and must not be masked again.
	Masked bool
}

// AppendRows is AppendChange for a caller that only converts documents, and does not store the meta columns.
func (m *Mapping) AppendRows(rows []Rows, id []byte, doc bson.Raw, reserve func(bytes int)) (Substitutions, error) {
	return m.AppendChange(rows, id, doc, Change{}, reserve)
}

// compileMeta is compileColumn for a column with Meta.
func compileMeta(given mapping.Column) (c column, key string, err error) {
	meta := given.Meta
	if metaTypes[meta] == "" {
		meta, err = parseWord(meta, "meta", Metas)
		if err != nil {
			return c, "meta", err
		}
	}
	want := metaTypes[meta]
	if typ, _ := ParseType(string(cmp.Or(given.Type, want))); typ != want {
		return c, "type", fmt.Errorf("meta: %s gives another type; expected %s, or no type", meta, want)
	}
	if !onlySetsMeta(given) {
		return c, "meta", errors.New("a meta column reads nothing from the document; expected no path, mask or conversion beside meta")
	}
	// An existing column may keep fewer digits of a time. That must not make every change a bad event.
	c, key, err = compileColumn(mapping.Column{Name: given.Name, Type: want, Round: want == mapping.TypeTimestamptz})
	// No field's name has a NUL, so this path finds nothing. It gives the column its own line in the fingerprint.
	c.meta, c.path = meta, path{{name: "\x00" + string(meta)}}
	return c, key, err
}

func onlySetsMeta(given mapping.Column) bool {
	given.Name, given.Type, given.Meta, given.Round = "", "", "", false
	return reflect.ValueOf(given).IsZero()
}

// metaValue returns the value of a meta column. It is valid until the next call.
func (w *rowWriter) metaValue(meta mapping.Meta) bson.RawValue {
	var text string
	switch meta {
	case mapping.MetaTime:
		w.metaBytes = bsoncore.AppendDateTime(w.metaBytes[:0], w.change.Time.UnixMilli())
		return bson.RawValue{Type: bson.TypeDateTime, Value: w.metaBytes}
	case metaNumber:
		w.metaBytes = bsoncore.AppendInt64(w.metaBytes[:0], w.change.Number)
		return bson.RawValue{Type: bson.TypeInt64, Value: w.metaBytes}
	case mapping.MetaOp:
		text = w.change.Op
	case mapping.MetaDatabase:
		text = w.change.Database
	case mapping.MetaCollection:
		text = w.change.Collection
	default:
		return bson.RawValue{Type: bson.TypeNull}
	}
	w.metaBytes = bsoncore.AppendString(w.metaBytes[:0], text)
	return bson.RawValue{Type: bson.TypeString, Value: w.metaBytes}
}
