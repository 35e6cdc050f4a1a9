package mapper

import "slices"

// MaskedColumns names the columns that hold a masked value, or a document or an array that may contain one. It has
// an entry for each of Tables.
func (m *Mapping) MaskedColumns() [][]string {
	plans := m.plans()
	names := make([][]string, len(plans))
	for i, t := range plans {
		for _, c := range t.columns {
			if slices.ContainsFunc(m.masked, func(mask maskedPath) bool { return leadsTo(t.fromRoot(c.path), mask.path) }) {
				names[i] = append(names[i], c.name)
			}
		}
	}
	return names
}

// leadsTo reports whether p ends at the masked values, or on the way to them.
func leadsTo(p, mask path) bool {
	for steps := range len(mask) + 1 {
		if reached, inside := reaches(p, mask[:steps]); reached && !inside && (steps > 0 || len(p) == 0) {
			return true
		}
	}
	return false
}
