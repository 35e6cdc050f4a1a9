package mapper_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// findInFile returns the first group of each match of the pattern in a file of the repository.
func findInFile(path, pattern string) (groups []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(must(os.ReadFile("../../"+path))), -1) {
		groups = append(groups, match[1])
	}
	return groups
}

// documentedTypes returns the names in the first column of the manual's table of column types.
func documentedTypes() (names []string) {
	for _, table := range findInFile("docs/tables.md", `(?m)((?:^\|.*\n)+)`) {
		if !regexp.MustCompile("(?m)^\\|[^|]*`jsonb`").MatchString(table) {
			continue
		}
		for row := range strings.Lines(table) {
			names = append(names, regexp.MustCompile(`\w+`).FindAllString(strings.Split(row, "|")[1], -1)...)
		}
	}
	return names
}

// The step numbers are those of the comment on columnTypes.
func TestEveryColumnTypeIsComplete(t *testing.T) {
	constants := findInFile("sinks/postgres/mapping/column.go", `\bType\s+= "(\w+)"`)
	for _, name := range constants {
		if !slices.Contains(mapper.Types(), mapping.Type(name)) {
			t.Errorf("step 2: add %s to columnTypes in internal/mapper/columntypes.go", name)
		}
	}

	tested := []string{"id", "jsonb"} // these two are tested with every value
	for _, c := range values {
		for types := range c.printed {
			tested = append(tested, strings.Fields(types)...)
		}
	}
	schemaEnum := strings.Join(findInFile("docs/tidemark.schema.json", `"enum":\s*(\[[^}]*"jsonb\[\]"[^}]*)`), "")
	documented := documentedTypes()
	for _, typ := range mapper.Types() {
		name := string(typ)
		if !slices.Contains(constants, name) {
			t.Errorf("step 1: declare a constant for %s in sinks/postgres/mapping/column.go", name)
		}
		if !slices.Contains(tested, name) {
			t.Errorf("step 3: add the values that %s accepts to internal/mapper/values_test.go", name)
		}
		if !strings.Contains(schemaEnum, `"`+name+`"`) || !strings.Contains(schemaEnum, `"`+name+`[]"`) {
			t.Errorf("step 4: add %s and %[1]s[] to docs/tidemark.schema.json", name)
		}
		if !slices.Contains(documented, name) {
			t.Errorf("step 4: add %s to the table of types in docs/tables.md", name)
		}
	}
}
