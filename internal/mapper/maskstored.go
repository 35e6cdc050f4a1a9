package mapper

import (
	"encoding/hex"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// A history and the rows of deleted documents cannot be written again from the source when a mask is added. This file has
// what is needed to find the masked values in what is already stored.

// StoredPath is a path from a document's root, in the form in which the ledger stores it. It has no step for the
// elements of a child's array, and the step "" for the entries of a child's map.
type StoredPath []string

// StoredMask describes a mask. Method differs between masks that give different digests.
type StoredMask struct {
	Path   StoredPath `json:"path"`
	Method string     `json:"method"`
}

// Equal reports whether two masks give the same digests of the same values.
func (m StoredMask) Equal(other StoredMask) bool {
	return m.Method == other.Method && slices.Equal(m.Path, other.Path)
}

func (p path) stored() StoredPath {
	steps := StoredPath{}
	for _, s := range p {
		switch {
		case s.eachEntry:
			steps = append(steps, "")
		case !s.eachElement:
			steps = append(steps, s.name)
		}
	}
	return steps
}

// StoredMasks returns the mapping's masks.
func (m *Mapping) StoredMasks() (masks []StoredMask) {
	for _, mask := range m.masked {
		method := "unkeyed"
		if mask.keyed {
			method = "key " + m.keyDigest()
		}
		masks = append(masks, StoredMask{mask.path.stored(), method})
	}
	return masks
}

func (m *Mapping) keyDigest() string {
	w, _ := m.writers.Get().(*rowWriter)
	defer m.writers.Put(w)
	w.keyedHash.Reset()
	w.keyedHash.Write([]byte("\x00method")) // masked text never contains a NUL, so this differs from every digest
	return hex.EncodeToString(w.keyedHash.Sum(nil)[:fingerprintBytes])
}

// ColumnPaths returns, for each of Tables, the path of each column that reads the document, by the column's name.
func (m *Mapping) ColumnPaths() (tables []map[string]StoredPath) {
	for _, t := range m.compiledTables() {
		paths := map[string]StoredPath{}
		for _, c := range t.columns {
			if c.meta == "" {
				paths[c.name] = t.fromRoot(c.path).stored()
			}
		}
		tables = append(tables, paths)
	}
	return tables
}

// Within reports whether the value at the path column may be, or contain, a value at p. If so, inside names the fields
// that lead from the column's value towards that value, as far as they are certain. It is empty if none is.
//
// A number may select an element or name a field, so it never tells two paths apart.
func (p StoredPath) Within(column StoredPath) (inside []string, within bool) {
	isNumber := func(name string) bool { return fieldStep(name).isIndex }
	hasAnyKey := slices.Contains(p, "") || slices.Contains(column, "")
	for _, name := range column {
		switch {
		case hasAnyKey && (isNumber(name) || (len(p) > 0 && isNumber(p[0]))): // the number may be that key
			return nil, true
		case isNumber(name) && len(p) > 0 && name == p[0]:
			p = p[1:]
			continue
		case isNumber(name):
			continue
		}
		for len(p) > 0 && isNumber(p[0]) {
			p = p[1:]
		}
		if len(p) == 0 {
			return nil, true
		}
		if name != p[0] && name != "" && p[0] != "" {
			return nil, false
		}
		p = p[1:]
	}
	if at := slices.IndexFunc(p, func(name string) bool { return name == "" || isNumber(name) }); at >= 0 {
		p = p[:at]
	}
	return p, true
}

// MaskedDocument returns the document with each masked value replaced by its digest. If one of them can have no digest,
// it returns WithoutMasked.
func (m *Mapping) MaskedDocument(doc bson.Raw) bson.Raw {
	if masked := m.redactedCopy(doc, false); masked != nil {
		return masked
	}
	return m.WithoutMasked(doc)
}

// WithoutMasked returns the document with each masked value replaced by null. If the document cannot be read, it returns
// one that no mapping accepts.
func (m *Mapping) WithoutMasked(doc bson.Raw) bson.Raw {
	if rest := m.redactedCopy(doc, true); rest != nil {
		return rest
	}
	return bson.Raw{0}
}

// redactedCopy returns nil if the document cannot be masked.
func (m *Mapping) redactedCopy(doc bson.Raw, removes bool) bson.Raw {
	if len(m.masked) == 0 {
		return doc
	}
	w, _ := m.writers.Get().(*rowWriter)
	defer m.writers.Put(w)
	w.removesMasked = removes
	redacted, err := w.redact(doc, m.masked)
	w.removesMasked, w.redacted = false, nil // the caller keeps the memory
	if err != nil {
		return nil
	}
	return redacted
}
