package config

import (
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// decodeHistory decodes the name of a table's history.
func decodeHistory(f field, watched sourceScope, lines tableLines) (h mapping.History) {
	name, ok := f.text("the name of a table")
	if !ok {
		return h
	}
	if watched.lacksImages {
		f.fail("needs each document exactly as its change left it",
			"documents: images under source.mongodb, and changeStreamPreAndPostImages enabled on the collection")
	}
	f.key = name // register reads the name from the key, since that is where other tables have it
	h.Schema, h.Table, _ = lines.register(f)
	return h
}
