package watchlist

import (
	"regexp"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

func TestPatternsNeverSelectTheServersCollections(t *testing.T) {
	list, err := New(watch.Scope{Database: "shop"}, []pipeline.Need{{Pattern: regexp.MustCompile("")}})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{
		"orders": true, "enxcol_notes": true,
		"system.views": false, "tmp.agg_out.1": false, "enxcol_.patients.esc": false, "enxcol_.patients.ecoc": false,
	} {
		if got := list.Find(pipeline.Namespace{Database: "shop", Collection: name}) != nil; got != want {
			t.Errorf("%s is selected: %t", name, got)
		}
	}
}
