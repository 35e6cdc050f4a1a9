package format

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file reads the members of an envelope. One of the wrong type fails the record.

func (d *Decoder) str(name []byte, v bson.RawValue) []byte {
	if v.Type != bson.TypeString {
		d.malformed(name)
		return nil
	}
	return bsonjson.StringBytes(v)
}

// document reads a member of an envelope that is kept.
func (d *Decoder) document(name []byte, v bson.RawValue) bson.Raw {
	if doc := asDocument(v); doc != nil {
		return doc
	}
	return d.quoted(name, v, extjson.Either)
}

// quoted returns a copy of a document that may be given as text.
func (d *Decoder) quoted(name []byte, v bson.RawValue, written extjson.Spellings) bson.Raw {
	if v.Type == bson.TypeString {
		d.inner = d.inner[:0]
		v, _ = d.parse(&d.inner, bsonjson.StringBytes(v), written) // after an error it has no type
	}
	if v.Type != bson.TypeEmbeddedDocument {
		d.malformed(name)
		return nil
	}
	return d.keep(v.Value)
}

func (d *Decoder) list(name []byte, v bson.RawValue, visit func(item bson.RawValue)) {
	if v.Type != bson.TypeArray {
		d.malformed(name)
		return
	}
	d.kept += 2 * len(v.Value)
	each(v.Value, func(_ []byte, item bson.RawValue) { visit(item) })
}

func (d *Decoder) paths(name []byte, v bson.RawValue) (paths []string) {
	d.list(name, v, func(item bson.RawValue) { paths = append(paths, string(d.str(name, item))) })
	return paths
}

func (d *Decoder) truncations(name []byte, v bson.RawValue, path, size string) (cuts []pipeline.Truncation) {
	d.list(name, v, func(item bson.RawValue) {
		n, ok := field(asDocument(item), size).AsInt64OK()
		if !ok {
			d.malformed(name)
		}
		cuts = append(cuts, pipeline.Truncation{Path: string(d.str(name, field(asDocument(item), path))), Size: int(n)})
	})
	return cuts
}

func (d *Decoder) namespace(doc bson.Raw, database, collection string) (ns pipeline.Namespace) {
	each(doc, func(name []byte, v bson.RawValue) {
		switch string(name) {
		case database:
			ns.Database = intern(&d.last.Database, d.str(name, v))
		case collection:
			ns.Collection = intern(&d.last.Collection, d.str(name, v))
		}
	})
	return ns
}

func intern(last *string, name []byte) string {
	if *last != string(name) {
		*last = string(name)
	}
	return *last
}
