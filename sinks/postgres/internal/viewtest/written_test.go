package viewtest

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/integration"
)

// readViews reads a file of testdata, in which each query follows a comment that begins with its name and a colon.
func readViews(t *testing.T, name string) (all []*view) {
	file, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(`(?m)^-- (\w+): .*\n([^;]+);`).FindAllStringSubmatch(string(file), -1) {
		all = append(all, &view{name: match[1], sql: match[2]})
	}
	if len(all) == 0 || len(all) != strings.Count(string(file), ";") {
		t.Fatalf("only %d of the queries in %s have a name", len(all), name)
	}
	return all
}

// The file has the forms of SQL that the drawn queries lack. They get a drawn history.
func TestWrittenViewsEqualTheirQueries(t *testing.T) {
	t.Parallel()
	h := newHarness(t, integration.StartPostgres(t), shopMirrors(), readViews(t, "written.sql")...)
	for _, v := range h.views {
		v.full = strings.HasPrefix(v.name, "full_")
	}
	spans := max(30, setting(t, "TIDEMARK_VIEW_DRAWS", 0)/4)
	h.runHistory(&shop{rand.New(rand.NewPCG(setting(t, "TIDEMARK_VIEW_SEED", 1), 1)), source{}}, int(spans))
	for _, v := range h.views {
		if v.refusal != nil {
			t.Errorf("refused: %v", v.refusal)
		}
		if v.changes == 0 {
			t.Errorf("the answer of %s was always %s", v.name, v.answer)
		}
	}
}
