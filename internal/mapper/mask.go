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

// Masking replaces values in a copy of the document before any column reads it. So no column, child table or error
// message can reveal a masked value, whichever path it uses to reach it.

// maskedPath is the path of a masked value.
type maskedPath struct {
	path  path
	keyed bool
	// nullInvalid says that the masked column takes NULL for a value that has no text, and so no digest.
	nullInvalid bool
}

// addMasks collects the masked paths, and rejects any column that would read a digest and cannot hold one.
func (m *Mapping) addMasks(spec mapping.Spec) error {
	tables := m.compiledTables()
	for i, t := range tables {
		for j, c := range t.columns {
			if !c.masked {
				continue
			}
			full := t.fromRoot(c.path)
			if full[0].name == "_id" || full[0].eachEntry {
				return specError(spec, i-1, j, "mask", errors.New("_id cannot be masked, because the id column, logs and errors show it"))
			}
			m.masked = append(m.masked, maskedPath{full, c.keyed, c.nullInvalid})
			if text := full.String(); !slices.Contains(m.maskedPaths, text) {
				m.maskedPaths = append(m.maskedPaths, text)
			}
		}
	}
	var missingKey error
	for i, t := range tables {
		for j, c := range t.columns {
			for _, mask := range m.masked {
				switch reached, inside := reachesMask(t.fromRoot(c.path), mask.path); {
				case inside:
					return specError(spec, i-1, j, "path", fmt.Errorf("its path is inside %s, which is masked", mask.path))
				case reached && c.element.name != mapping.TypeText && c.element.name != mapping.TypeJSONB:
					return specError(spec, i-1, j, "type", fmt.Errorf("%s is masked, and %s cannot hold its digest; use text", mask.path, c.typ))
				case reached && c.masked && c.keyed != mask.keyed:
					return specError(spec, i-1, j, "mask", fmt.Errorf("%s has both masks, and the plain one defeats the keyed one; expected one mask", mask.path))
				}
			}
			if c.keyed && len(spec.MaskKey) == 0 && missingKey == nil {
				missingKey = specError(spec, i-1, j, "mask", ErrNoMaskKey)
			}
		}
	}
	return missingKey
}

// reachesMask reports whether p leads to the values at mask, and whether it continues to a field inside one.
func reachesMask(p, mask path) (reached, inside bool) {
	for _, s := range p {
		element := s.isIndex || s.eachElement
		if !element {
			mask = withoutLeadingArrays(mask) // a column of an array type goes through the child's array
		}
		switch {
		case len(mask) == 0:
			inside = inside || !element
		case s == mask[0], element && mask[0].eachElement, s.eachElement && mask[0].isIndex,
			s.eachEntry, mask[0].eachEntry && !s.eachElement:
			mask = mask[1:]
		case !element || mask[0].isIndex:
			return false, false
		}
	}
	return len(withoutLeadingArrays(mask)) == 0, inside
}

// withoutLeadingArrays returns p without the steps at its start that stand for the elements of children's arrays.
func withoutLeadingArrays(p path) path {
	for len(p) > 0 && p[0].eachElement {
		p = p[1:]
	}
	return p
}

// redact returns a copy of doc in which each value at a masked path is replaced by its digest. The copy is valid until
// the next call.
func (w *rowWriter) redact(doc []byte, masked []maskedPath) ([]byte, error) {
	w.paths = append(w.paths[:0], masked...)
	out, err := w.redactElements(w.redacted[:0], bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}, 0, 1)
	if err == nil {
		w.redacted = out
	}
	return out, err
}

// redactElements is redact for one document or array, to which the paths in w.paths[from:] apply.
func (w *rowWriter) redactElements(dst []byte, v bson.RawValue, from, depth int) ([]byte, error) {
	if depth > bsonjson.MaxDepth {
		return nil, fmt.Errorf("BSON nested more than %d levels deep", bsonjson.MaxDepth)
	}
	start, end := len(dst), len(w.paths)
	dst = append(dst, 0, 0, 0, 0)
	c := bsonjson.Open(v.Value)
	for c.Next() {
		w.paths = w.paths[:end]
		var ended, keyed, required bool
		for _, p := range w.paths[from:end] {
			if rest, ok := remainingPath(p.path, c.Name, v.Type == bson.TypeArray); ok {
				if c.Value.Type != bson.TypeArray {
					// A child with Wrap takes this value as an element. Any other rejects it, but a column's error could show it first.
					rest = withoutLeadingArrays(rest)
				}
				w.paths = append(w.paths, maskedPath{rest, p.keyed, p.nullInvalid})
				if len(rest) == 0 {
					ended, keyed, required = true, keyed || p.keyed, required || !p.nullInvalid
				}
			}
		}
		typeAt := len(dst)
		dst = append(append(append(dst, byte(c.Value.Type)), c.Name...), 0)
		var err error
		switch {
		case ended && w.removesMasked:
			dst[typeAt] = byte(bson.TypeNull)
		case ended && c.Value.Type != bson.TypeArray && c.Value.Type != bson.TypeNull:
			dst, err = w.maskValue(dst, typeAt, c.Value, keyed, required)
		case len(w.paths) > end && isContainer(c.Value):
			dst, err = w.redactElements(dst, c.Value, end, depth+1)
		default:
			dst = append(dst, c.Value.Value...)
		}
		if err != nil {
			return nil, prependPath(err, fieldStep(string(c.Name)))
		}
	}
	dst = append(dst, 0)
	binary.LittleEndian.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst, c.Err
}

// remainingPath returns the part of p that applies inside the element with the given name, if any does.
func remainingPath(p path, name []byte, inArray bool) (rest path, applies bool) {
	switch {
	case len(p) == 0: // a masked array
		return p, true
	case p[0].eachElement:
		return p[1:], true
	case inArray && !p[0].isIndex:
		return p, true
	}
	return p[1:], p[0].eachEntry || p[0].name == string(name)
}

// maskValue appends what replaces v, and sets the element's type at dst[typeAt]. Unless a digest is required, a value that
// has none becomes undefined, which shows nothing of it and which the masked column finds invalid.
func (w *rowWriter) maskValue(dst []byte, typeAt int, v bson.RawValue, keyed, required bool) ([]byte, error) {
	dst[typeAt] = byte(bson.TypeString)
	out, err := w.appendDigest(dst, v, keyed)
	if err != nil && !required {
		dst[typeAt] = byte(bson.TypeUndefined)
		return dst, nil
	}
	return out, err
}

// appendDigest appends the hex digest of v's text as a BSON string.
func (w *rowWriter) appendDigest(dst []byte, v bson.RawValue, keyed bool) ([]byte, error) {
	start := len(dst)
	dst, _, err := w.appendText(dst, v)
	if err != nil {
		return nil, &valueError{value: v, masked: true, reason: err}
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

// MaskedColumns returns, for each of Tables, the names of the columns that hold a masked value, or a document or an
// array that may contain one.
func (m *Mapping) MaskedColumns() [][]string {
	tables := m.compiledTables()
	names := make([][]string, len(tables))
	for i, t := range tables {
		for _, c := range t.columns {
			if slices.ContainsFunc(m.masked, func(mask maskedPath) bool { return mayContainMasked(t.fromRoot(c.path), mask.path) }) {
				names[i] = append(names[i], c.name)
			}
		}
	}
	return names
}

// mayContainMasked reports whether p leads to the values at mask, or to a document or an array that contains them.
func mayContainMasked(p, mask path) bool {
	for steps := range len(mask) + 1 {
		if reached, inside := reachesMask(p, mask[:steps]); reached && !inside && (steps > 0 || len(p) == 0) {
			return true
		}
	}
	return false
}
