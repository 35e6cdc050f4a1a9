package postgres

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/mapping"
)

// Mapping says how a Mirror makes rows of documents. The zero Mapping gives id text and doc jsonb.
// docs/tables.md has the rules by which values are converted.
type Mapping struct {
	ID   IDKind
	JSON JSONMode
	// Where is a MongoDB filter, as bson.Marshal makes one. Only documents that match it have rows.
	Where bson.Raw
	// Columns follow id. Without any there is one, doc, which holds the whole document.
	Columns  []Column
	Children []Child
	// MaskKey is the secret key that MaskSHA256 needs. Its bytes are used as they are.
	MaskKey []byte
}

// Column is one value of a document, or of an array's element in a Child.
type Column struct {
	Name string
	// Path is dotted. "" is the field called Name, and "." the whole document or element.
	Path string
	Type Type
	Mask Mask
	// Round lets a number or a time lose the digits that the column cannot hold, and text the spaces at its end.
	// Without it such a value is a bad event. Setting it is no change of mapping.
	Round bool
}

// Child is a table with a row for each element of an array: parent_id, position from 0, then the
// columns. A document's rows in it are written in the transaction that writes its parent row.
type Child struct {
	Table pgx.Identifier
	// Path is the array's. "" is the field that is called as the table is.
	Path string
	// Columns are of the element. Without any there is one, doc, which holds all of it.
	Columns []Column
}

// IDKind is the type of a table's id.
type IDKind string

// IDAny, the default, is a change's Key. Each of the others takes _ids of one type and gives their
// natural column; a document with another _id is a bad event.
const (
	IDAny      IDKind = "any"
	IDObjectID IDKind = "objectid"
	IDString   IDKind = "string"
	IDBigint   IDKind = "bigint"
	IDUUID     IDKind = "uuid"
)

// IDDocumentKey makes the id MongoDB's whole document key, shard key included, spelt as IDAny spells a
// document. It is for a sharded collection in which two shards may hold the same _id. All of a sink's
// projectors of that collection must then be Mirrors with this kind of id.
const IDDocumentKey IDKind = "document_key"

// JSONMode is how jsonb spells the BSON types that JSON lacks.
type JSONMode string

// JSONPlain, the default, is what SQL reads most easily. The others are Extended JSON's.
const (
	JSONPlain     JSONMode = "plain"
	JSONRelaxed   JSONMode = "relaxed"
	JSONCanonical JSONMode = "canonical"
)

// Type is a column's type: one of the constants, or one of them followed by [].
type Type string

// TypeID is text, spelt as IDAny spells an _id, so that it joins. The others are Postgres's own.
const (
	TypeID          Type = "id"
	TypeText        Type = "text"
	TypeBoolean     Type = "boolean"
	TypeInteger     Type = "integer"
	TypeBigint      Type = "bigint"
	TypeNumeric     Type = "numeric"
	TypeDouble      Type = "double"
	TypeTimestamptz Type = "timestamptz"
	TypeDate        Type = "date"
	TypeUUID        Type = "uuid"
	TypeBytea       Type = "bytea"
	TypeJSONB       Type = "jsonb"
)

// Mask is what a column holds in place of its value. The zero Mask leaves the value as it is.
type Mask string

// Each mask gives 64 hex digits.
const (
	// MaskSHA256 is the HMAC-SHA-256 of the value's text under Mapping.MaskKey, which must be set.
	MaskSHA256 Mask = "sha256"
	// MaskUnkeyedSHA256 is the plain SHA-256 of the value's text, for joining with digests that were made
	// elsewhere. Anyone can find a guessable value, such as a phone number, from it.
	MaskUnkeyedSHA256 Mask = "unkeyed_sha256"
)

// Mapped gives a Mirror its mapping. Sink.Prepare refuses one that is not valid.
func Mapped(m Mapping) ProjectorOption { return func(p *Projector) { p.mapping = &m } }

func (m Mapping) compile() (*mapping.Mapping, error) {
	spec := mapping.Spec{
		ID: mapping.IDKind(m.ID), JSON: mapping.JSONMode(m.JSON), Where: m.Where, Columns: specColumns(m.Columns), MaskKey: m.MaskKey,
	}
	for _, child := range m.Children {
		name := table(child.Table)
		if err := name.validate(); err != nil {
			return nil, fmt.Errorf("a child: %w", err)
		}
		spec.Children = append(spec.Children,
			mapping.Child{Schema: name.schema(), Table: name[len(name)-1], Path: child.Path, Columns: specColumns(child.Columns)})
	}
	compiled, err := mapping.Compile(spec)
	if errors.Is(err, mapping.ErrNoMaskKey) {
		return nil, fmt.Errorf("%w; set Mapping.MaskKey and rebuild the table, or use MaskUnkeyedSHA256 to keep its plain digests", err)
	}
	return compiled, err
}

func specColumns(columns []Column) (spec []mapping.Column) {
	for _, c := range columns {
		spec = append(spec, mapping.Column{Name: c.Name, Path: c.Path, Type: mapping.Type(c.Type), Mask: mapping.Mask(c.Mask), Round: c.Round})
	}
	return spec
}
