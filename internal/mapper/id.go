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

// maxStringID limits a string id, so that it fits with a child's position in a Postgres index entry of 2,704 bytes.
const maxStringID = 2600

var (
	errNoDocumentKey = errors.New("id: document_key needs each change's whole document key, and the source gave only its _id")
	errIDType        = errors.New("it is of another type; id: any accepts every type")
	errIDEncoding    = errors.New("it holds a NUL or invalid UTF-8; id: any accepts it")
	errLongID        = fmt.Errorf("it has more than the %d bytes that an index holds; id: any accepts it", maxStringID)
	errIDSubtype     = errors.New("it has subtype 4, and with legacy_uuid the ids must have subtype 3, so that one UUID in both subtypes " +
		"cannot give two documents the same row; id: any accepts both, and a column {path: _id, type: uuid} then holds the UUID")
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

// AppendID appends the id column as a COPY field: an int32 length and the binary value. key is bsonjson.AppendKey of
// the _id. An error means that no row can have this _id, and dst is then returned unchanged.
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
		out, err = m.appendIDValue(out, id)
	}
	if limits := m.limits.Load(); limits != nil {
		for i := 0; i < len(limits.ids) && err == nil; i++ { // an id is never rounded, or two documents would share a row
			_, err = limits.ids[i].apply(out[len(dst)+lengthSize:], idColumnType(m.id), id, false)
		}
	}
	if err != nil {
		return dst, explain(&valueError{field: path{fieldStep("_id")}, value: id, reason: err}, fmt.Sprintf("column %q (%s)", m.idColumn, m.id), false)
	}
	return setLength(out, len(dst)), nil
}

// checkDocumentKey returns an error if the id column would reveal a masked part of the shard key. The source rejects
// such a collection before it delivers any event, so this check is only a second line of defence.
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

// appendIDValue accepts fewer types than a column's converter does, because the _ids 1 and "1" belong to two documents,
// which must not share a row. So do a UUID of subtype 3 and the same UUID of subtype 4.
func (m *Mapping) appendIDValue(dst []byte, id bson.RawValue) ([]byte, error) {
	if err := bsonjson.Check(id); err != nil {
		return nil, err
	}
	uuid, isUUID := m.legacyUUID.UUID(id)
	switch k := m.id; {
	case k == mapping.IDObjectID && id.Type == bson.TypeObjectID:
		return hex.AppendEncode(dst, id.Value), nil
	case k == mapping.IDUUID && m.legacyUUID != bsonjson.UnknownOrder && bsonjson.IsUUID(id):
		return nil, errIDSubtype
	case k == mapping.IDUUID && isUUID:
		return append(dst, uuid[:]...), nil
	case k == mapping.IDUUID && bsonjson.IsLegacyUUID(id):
		return nil, errLegacyUUID
	case k == mapping.IDBigint && id.IsNumber():
		var buf [64]byte
		n, err := wholeNumber(buf[:], id, false)
		return binary.BigEndian.AppendUint64(dst, uint64(n)), err
	case k != mapping.IDString || !isString(id):
		return nil, errIDType
	}
	switch s := bsonjson.StringBytes(id); {
	case len(s) > maxStringID:
		return nil, errLongID
	case !bsonjson.Storable(s):
		return nil, errIDEncoding
	default:
		return append(dst, s...), nil
	}
}
