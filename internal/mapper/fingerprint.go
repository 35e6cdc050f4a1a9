package mapper

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// defaultFingerprint is the Fingerprint of the zero Spec, and of any equivalent Spec.
const defaultFingerprint = "default"

const fingerprintBytes = 8

// computeFingerprint hashes a sorted list of lines, one for each setting that differs from the default. The text of
// these lines must never change. A new setting must add a line only when it is used.
func (m *Mapping) computeFingerprint(spec mapping.Spec, mode mapping.JSONMode) string {
	lines := m.idColumnLines()
	if m.id != mapping.IDAny {
		lines = append(lines, "id "+string(m.id))
	}
	for c := bsonjson.Open(spec.Where); c.Next(); {
		key, _ := bsonjson.AppendKey(nil, c.Value) // where.Compile has checked it
		lines = append(lines, fmt.Sprintf("where %x %s", c.Name, key))
	}
	lines = append(lines, m.conversionLines()...)
	var hasJSON bool
	keyed := slices.ContainsFunc(m.masked, func(p maskedPath) bool { return p.keyed })
	for i, t := range m.compiledTables() {
		if i > 0 && (t.parent > 0 || t.levels[0].entries) {
			table, parent, own := m.tables[i], m.tables[t.parent], t.levels[len(t.levels)-1]
			lines = append(lines, fmt.Sprintf("child %x %x %x %x %t", table.Schema, table.Name, parent.Schema, parent.Name, own.entries))
		}
		for _, c := range t.columns {
			hasJSON = hasJSON || c.element.name == mapping.TypeJSONB
			if i > 0 || len(t.columns) > 1 || c.name != "doc" || len(c.path) > 0 {
				lines = append(lines, fmt.Sprintf("column %x %x %x %x %x %s %t",
					m.tables[i].Schema, t.name, t.path().String(), c.name, c.path.String(), c.typ, c.masked))
			}
			// An unkeyed mask needs a line only beside a keyed one. Alone, it shows in the lack of a "key" line.
			if keyed && c.masked && !c.keyed {
				lines = append(lines, fmt.Sprintf("unkeyed %x %x %x", m.tables[i].Schema, t.name, c.name))
			}
		}
	}
	if hasJSON && mode != mapping.JSONPlain {
		lines = append(lines, "json "+string(mode))
	}
	if keyed {
		mac := hmac.New(sha256.New, spec.MaskKey)
		mac.Write([]byte("\x00fingerprint")) // masked text never contains a NUL, so this differs from every digest
		lines = append(lines, fmt.Sprintf("key %x", mac.Sum(nil)))
	}
	if len(lines) == 0 {
		return defaultFingerprint
	}
	slices.Sort(lines)
	sum := sha256.Sum256([]byte(strings.Join(lines, "\x00")))
	return hex.EncodeToString(sum[:fingerprintBytes])
}
