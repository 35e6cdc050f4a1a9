package mapper

// KeyNames returns the names of the key's columns in a table that has neither an origin nor an id_column. entries says,
// for each child from the outermost to the table itself, whether it has Entries. It is empty for the parent table.
func KeyNames(entries []bool) []string {
	if len(entries) == 0 {
		return []string{defaultIDColumn}
	}
	levels := make([]level, len(entries))
	for i := range levels {
		levels[i].entries = entries[i]
	}
	names := []string{"parent_id"}
	for _, c := range levelColumns(levels) {
		names = append(names, c.Name)
	}
	return names
}
