package mapper

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// maxStringID leaves room in a Postgres index entry, of 2,704 bytes, for a child's position.
const maxStringID = 2600

var (
	errNoDocumentKey = errors.New("id: document_key needs each change's whole document key, and the source gave only its _id")
	errOtherID       = errors.New("it is of another type; id: any takes them all")
	errUnstorable    = errors.New("it holds a NUL or invalid UTF-8; id: any takes it")
	errLongID        = fmt.Errorf("it has more than the %d bytes that an index holds; id: any takes it", maxStringID)
)

func idColumnType(k mapping.IDKind) mapping.Type {
	switch k {
	case mapping.IDBigint:
		return mapping.TypeBigint
	case mapping.IDUUID:
		return mapping.TypeUUID
	}
	return mapping.TypeText
}

// IDAccepts reports whether a table with this kind of id can hold the _id.
func IDAccepts(k mapping.IDKind, id bson.RawValue) bool {
	if k == "" || k == mapping.IDAny || k == mapping.IDDocumentKey {
		return true
	}
	_, err := appendIDValue(k, nil, id)
	return err == nil
}

// AppendID appends the id column as a field: an int32 length and the binary value. The key is the _id's
// bsonjson.AppendKey. After an error the result holds what dst held, and no row can have that _id.
func (m *Mapping) AppendID(dst []byte, id bson.RawValue, key string) ([]byte, error) {
	if m.id == mapping.IDDocumentKey {
		if err := m.checkDocumentKey(id); err != nil {
			return dst, err
		}
	}
	out := binary.BigEndian.AppendUint32(dst, 0) // the length, which is set last
	var err error
	if m.id == mapping.IDAny || m.id == mapping.IDDocumentKey {
		out = append(out, key...)
	} else {
		out, err = appendIDValue(m.id, out, id)
	}
	if limits := m.limits.Load(); limits != nil {
		for i := 0; i < len(limits.ids) && err == nil; i++ { // an id is never rounded, or two documents would share a row
			_, err = limits.ids[i].fit(out[len(dst)+lengthSize:], idColumnType(m.id), id, false)
		}
	}
	if err != nil {
		return dst, explain(&valueError{field: path{named("_id")}, value: id, reason: err}, fmt.Sprintf(`column "id" (%s)`, m.id), false)
	}
	return setLength(out, len(dst)), nil
}

// checkDocumentKey keeps a masked part of the shard key out of the id column. A source refuses such a
// collection before it gives any event, so this only backs it up.
func (m *Mapping) checkDocumentKey(key bson.RawValue) error {
	if key.Type != bson.TypeEmbeddedDocument {
		return errNoDocumentKey
	}
	for c := bsonjson.Open(key.Value); len(m.maskedPaths) > 0 && c.Next(); {
		field := string(c.Name) // a dotted path, for a nested shard key
		for _, masked := range m.maskedPaths {
			if masked == field || strings.HasPrefix(field, masked+".") || strings.HasPrefix(masked, field+".") {
				return fmt.Errorf("%s is masked, and id: document_key would show it as a part of the shard key", masked)
			}
		}
	}
	return nil
}

// appendIDValue converts less than a column does: 1 and "1" are two documents, and cannot share a row.
func appendIDValue(k mapping.IDKind, dst []byte, id bson.RawValue) ([]byte, error) {
	if err := bsonjson.Check(id); err != nil {
		return nil, err
	}
	switch {
	case k == mapping.IDObjectID && id.Type == bson.TypeObjectID:
		return hex.AppendEncode(dst, id.Value), nil
	case k == mapping.IDUUID && bsonjson.IsUUID(id):
		return append(dst, bsonjson.BinaryData(id.Value)...), nil
	case k == mapping.IDBigint && id.IsNumber():
		var buf [64]byte
		n, err := wholeNumber(buf[:], id, false)
		return binary.BigEndian.AppendUint64(dst, uint64(n)), err
	case k != mapping.IDString || !isString(id):
		return nil, errOtherID
	}
	switch s := bsonjson.StringBytes(id); {
	case len(s) > maxStringID:
		return nil, errLongID
	case !bsonjson.Storable(s):
		return nil, errUnstorable
	default:
		return append(dst, s...), nil
	}
}
