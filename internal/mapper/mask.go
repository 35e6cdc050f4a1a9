package mapper

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Masking rewrites the document before any column reads it, so no column, child or error can show a
// masked value, however it comes by it.

// maskedPath leads to masked values.
type maskedPath struct {
	path  path
	keyed bool
}

// addMasks collects the masked paths, and refuses the columns that could not take a digest.
func (m *Mapping) addMasks(spec mapping.Spec) error {
	plans := m.plans()
	for i, t := range plans {
		for j, c := range t.columns {
			if !c.masked {
				continue
			}
			full := t.fromRoot(c.path)
			if full[0].name == "_id" {
				return specError(spec, i-1, j, "mask", errors.New("_id cannot be masked, because the id column, logs and errors show it"))
			}
			m.masked = append(m.masked, maskedPath{full, c.keyed})
			if text := full.String(); !slices.Contains(m.maskedPaths, text) {
				m.maskedPaths = append(m.maskedPaths, text)
			}
		}
	}
	var keyless error
	for i, t := range plans {
		for j, c := range t.columns {
			for _, mask := range m.masked {
				switch reached, inside := reaches(t.fromRoot(c.path), mask.path); {
				case inside:
					return specError(spec, i-1, j, "path", fmt.Errorf("it lies inside %s, which is masked", mask.path))
				case reached && c.element.name != mapping.TypeText && c.element.name != mapping.TypeJSONB:
					return specError(spec, i-1, j, "type", fmt.Errorf("%s is masked, and %s cannot hold its digest; use text", mask.path, c.typ))
				case reached && c.masked && c.keyed != mask.keyed:
					return specError(spec, i-1, j, "mask", fmt.Errorf("%s has both masks, and its plain digest would undo the keyed one; choose one of them", mask.path))
				}
			}
			if c.keyed && len(spec.MaskKey) == 0 && keyless == nil {
				keyless = specError(spec, i-1, j, "mask", ErrNoMaskKey)
			}
		}
	}
	return keyless
}

func (t *table) fromRoot(p path) path {
	if t.array == nil {
		return p
	}
	return slices.Concat(t.array, path{{each: true}}, p)
}

// reaches reports whether p leads to the masked values, and whether it goes on to a field inside one.
func reaches(p, mask path) (reached, inside bool) {
	for _, s := range p {
		element := s.index || s.each
		if !element && len(mask) > 0 && mask[0].each {
			mask = mask[1:] // a column of an array type goes through the child's array
		}
		switch {
		case len(mask) == 0:
			inside = inside || !element
		case s == mask[0], element && mask[0].each, s.each && mask[0].index:
			mask = mask[1:]
		case !element || mask[0].index:
			return false, false
		}
	}
	return len(mask) == 0 || len(mask) == 1 && mask[0].each, inside
}

// redact returns a copy of doc with a digest for each value at a masked path. It lasts until reset.
func (w *writer) redact(doc []byte, masked []maskedPath) ([]byte, error) {
	w.paths = append(w.paths[:0], masked...)
	out, err := w.redactElements(w.redacted[:0], bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}, 0, 1)
	if err == nil {
		w.redacted = out
	}
	return out, err
}

// redactElements copies a document or an array, to which the paths in w.paths[from:] apply.
func (w *writer) redactElements(dst []byte, v bson.RawValue, from, depth int) ([]byte, error) {
	if depth > bsonjson.MaxDepth {
		return nil, fmt.Errorf("BSON nested more than %d levels deep", bsonjson.MaxDepth)
	}
	start, end := len(dst), len(w.paths)
	dst = append(dst, 0, 0, 0, 0)
	c := bsonjson.Open(v.Value)
	for c.Next() {
		w.paths = w.paths[:end]
		var ended, keyed bool
		for _, p := range w.paths[from:end] {
			if rest, ok := advance(p.path, c.Name, v.Type == bson.TypeArray); ok {
				if len(rest) > 0 && rest[0].each && c.Value.Type != bson.TypeArray {
					rest = rest[1:] // the child will refuse it, unless a column's error shows it first
				}
				w.paths = append(w.paths, maskedPath{rest, p.keyed})
				if len(rest) == 0 {
					ended, keyed = true, keyed || p.keyed
				}
			}
		}
		typeAt := len(dst)
		dst = append(append(append(dst, byte(c.Value.Type)), c.Name...), 0)
		var err error
		switch {
		case ended && c.Value.Type != bson.TypeArray && c.Value.Type != bson.TypeNull:
			dst[typeAt] = byte(bson.TypeString)
			dst, err = w.appendDigest(dst, c.Value, keyed)
		case len(w.paths) > end && nests(c.Value):
			dst, err = w.redactElements(dst, c.Value, end, depth+1)
		default:
			dst = append(dst, c.Value.Value...)
		}
		if err != nil {
			return nil, within(err, named(string(c.Name)))
		}
	}
	dst = append(dst, 0)
	binary.LittleEndian.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst, c.Err
}

// advance returns what is left of p inside the element with that name, if p applies there.
func advance(p path, name []byte, inArray bool) (rest path, applies bool) {
	switch {
	case len(p) == 0: // a masked array
		return p, true
	case p[0].each:
		return p[1:], true
	case inArray && !p[0].index:
		return p, true
	}
	return p[1:], p[0].name == string(name)
}

// appendDigest appends a BSON string.
func (w *writer) appendDigest(dst []byte, v bson.RawValue, keyed bool) ([]byte, error) {
	start := len(dst)
	dst, _, ok := bsonjson.AppendText(dst, v)
	if !ok {
		return nil, &valueError{value: v, hidden: true, reason: errNoText}
	}
	hash := w.plainHash
	if keyed {
		hash = w.keyedHash
	}
	hash.Reset()
	hash.Write(dst[start:])
	sum := hash.Sum(w.digits[:0])
	dst = binary.LittleEndian.AppendUint32(dst[:start], uint32(hex.EncodedLen(len(sum))+1))
	return append(hex.AppendEncode(dst, sum), 0), nil
}
