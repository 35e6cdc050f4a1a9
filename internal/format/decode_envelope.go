package format

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var errUnknownOp = errors.New("its op is unknown to this version")

var knownOps = [...]pipeline.Op{
	pipeline.OpInsert, pipeline.OpUpdate, pipeline.OpDelete, pipeline.OpReplace, pipeline.OpCopy, pipeline.OpMoved,
	pipeline.OpDrop, pipeline.OpRename, pipeline.OpDropDatabase,
}

// opNamed returns "" for an unknown name.
func opNamed(name []byte) pipeline.Op {
	if i := slices.IndexFunc(knownOps[:], func(op pipeline.Op) bool { return string(name) == string(op) }); i >= 0 {
		return knownOps[i]
	}
	return ""
}

// eachNonNull visits the members of a parsed document or array, and skips those that are null.
func eachNonNull(doc []byte, visit func(name []byte, v bson.RawValue)) {
	for c := bsonjson.Open(doc); c.Next(); {
		if c.Value.Type != bson.TypeNull {
			visit(c.Name, c.Value)
		}
	}
}

func (d *Decoder) readTidemark(doc bson.Raw, out *Decoded) {
	var delta pipeline.Delta
	eachNonNull(doc, func(name []byte, v bson.RawValue) {
		switch string(name) {
		case "id":
			d.key.reread = v.Type == bson.TypeString && len(bsonjson.StringBytes(v)) == derivedIDDigits
		case "op":
			out.Op = opNamed(d.str(name, v))
		case "database":
			out.Namespace.Database = intern(&d.last.Database, d.str(name, v))
		case "collection":
			out.Namespace.Collection = intern(&d.last.Collection, d.str(name, v))
		case "to":
			out.To = d.namespace(d.document(name, v), "database", "collection")
		case "key":
			d.key.doc = d.document(name, v)
			out.ID = field(d.key.doc, "_id")
		case "document":
			out.Document = d.document(name, v)
		case "before":
			out.Before = d.document(name, v)
		case "updated":
			delta.Updated = d.document(name, v)
		case "removed":
			delta.Removed = d.paths(name, v)
		case "truncated":
			delta.Truncated = d.truncations(name, v, "path", "size")
		case "disambiguated":
			delta.Disambiguated = nonEmpty(d.document(name, v))
		case "cluster_time":
			if out.ClusterTime.UnmarshalText(d.str(name, v)) != nil {
				d.malformed(name)
			}
		case "time":
			if out.Time.UnmarshalText(d.str(name, v)) != nil {
				d.malformed(name)
			}
		}
	})
	switch out.Op {
	case "":
		d.fail(errUnknownOp)
	case pipeline.OpUpdate:
		out.Delta = new(delta)
	}
}

var opsByDebeziumCode = map[string]pipeline.Op{"r": pipeline.OpCopy, "c": pipeline.OpInsert, "u": pipeline.OpUpdate, "d": pipeline.OpDelete}

// readDebezium does not retain doc, because Debezium's documents are strings in it and are parsed into copies.
func (d *Decoder) readDebezium(key []byte, doc bson.Raw, out *Decoded) {
	document := func(name []byte, v bson.RawValue) bson.Raw { return d.debeziumText(doc, name, v, extjson.Legacy) }
	updatedFields := func(name []byte, v bson.RawValue) bson.Raw { return d.debeziumText(doc, name, v, extjson.Modern) }
	eachNonNull(doc, func(name []byte, v bson.RawValue) {
		switch string(name) {
		case "op":
			out.Op = opsByDebeziumCode[string(d.str(name, v))]
		case "after":
			out.Document = document(name, v)
		case "before":
			out.Before = document(name, v)
		case "updateDescription":
			out.Delta = d.description(asDocument(v), "size", updatedFields)
		case "source":
			d.readSource(asDocument(v), out)
		}
	})
	switch {
	case out.Op == "":
		d.fail(errUnknownOp)
	case out.Op == pipeline.OpUpdate && out.Delta == nil && out.Document != nil:
		out.Op = pipeline.OpReplace
	}
	// The document's _id is preferred, because the key does not preserve the type of an int64.
	out.ID = field(out.Document, "_id")
	if out.ID.Type == 0 {
		out.ID = field(out.Before, "_id")
	}
	d.key.id, d.key.onlyID = d.debeziumID(key), out.ID.Type == 0
	if d.key.onlyID {
		out.ID = d.keyedID(d.key.id)
	} else {
		d.detectDebeziumKeying(d.key.id, out.ID)
	}
}

func (d *Decoder) readSource(source bson.Raw, out *Decoded) {
	var ms, wall, ord int64
	eachNonNull(source, func(name []byte, v bson.RawValue) {
		switch string(name) {
		case "db":
			out.Namespace.Database = intern(&d.last.Database, d.str(name, v))
		case "collection":
			out.Namespace.Collection = intern(&d.last.Collection, d.str(name, v))
		case "ts_ms":
			ms, _ = v.AsInt64OK()
		case "wallTime":
			wall, _ = v.AsInt64OK()
		case "ord":
			ord, _ = v.AsInt64OK()
		}
	})
	if ms > 0 {
		out.ClusterTime, out.Time = checkpoint.NewTime(uint32(ms/1000), uint32(max(ord, 0))), time.UnixMilli(ms).UTC()
	}
	if wall > 0 {
		out.Time = time.UnixMilli(wall).UTC()
	}
}

func (d *Decoder) description(doc bson.Raw, size string, document func([]byte, bson.RawValue) bson.Raw) *pipeline.Delta {
	delta := new(pipeline.Delta)
	eachNonNull(doc, func(name []byte, v bson.RawValue) {
		switch string(name) {
		case "updatedFields":
			delta.Updated = document(name, v)
		case "removedFields":
			delta.Removed = d.paths(name, v)
		case "truncatedArrays":
			delta.Truncated = d.truncations(name, v, "field", size)
		case "disambiguatedPaths":
			delta.Disambiguated = nonEmpty(document(name, v))
		}
	})
	return delta
}

// malformed fails the record. The name must be one that a format defines, so that the error quotes no user data.
func (d *Decoder) malformed(name []byte) { d.fail(fmt.Errorf("its field %s is malformed", name)) }

// The functions below decode the members of an envelope. A member of the wrong type fails the record.

func (d *Decoder) str(name []byte, v bson.RawValue) []byte {
	if v.Type != bson.TypeString {
		d.malformed(name)
		return nil
	}
	return bsonjson.StringBytes(v)
}

// document returns a document member of an envelope that has already been retained.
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
		v, _ = d.parse(&d.inner, bsonjson.StringBytes(v), written) // After an error, v has no type.
	}
	if v.Type != bson.TypeEmbeddedDocument {
		d.malformed(name)
		return nil
	}
	return d.retain(v.Value)
}

func (d *Decoder) list(name []byte, v bson.RawValue, visit func(item bson.RawValue)) {
	if v.Type != bson.TypeArray {
		d.malformed(name)
		return
	}
	d.retainedBytes += 2 * len(v.Value)
	eachNonNull(v.Value, func(_ []byte, item bson.RawValue) { visit(item) })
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
	eachNonNull(doc, func(name []byte, v bson.RawValue) {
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
