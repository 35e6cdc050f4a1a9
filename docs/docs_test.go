package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/config"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// matches calls check with the first group of each match in each page.
func matches(t *testing.T, pattern string, check func(page, text string)) {
	t.Helper()
	pages, _ := filepath.Glob("*.md")
	found := 0
	for _, page := range append(pages, "../README.md", "../CONTRIBUTING.md", "../CHANGELOG.md") {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(read(t, page), -1) {
			found++
			check(page, match[1])
		}
	}
	if found == 0 {
		t.Fatalf("nothing in the manual matches %s", pattern)
	}
}

// block returns the pattern of a fenced code block in the language.
func block(language string) string { return "(?s)```" + language + "\n(.*?)```" }

// squeezed removes differences in white space.
func squeezed(text string) string { return strings.Join(strings.Fields(text), " ") }

// Go in the manual must come from examples/ or from a package's example_test.go, so that it always compiles.
func TestGoIsQuotedFromExamples(t *testing.T) {
	var code strings.Builder
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		inExamples := strings.HasPrefix(path, "../examples/") && strings.HasSuffix(path, ".go")
		if inExamples || filepath.Base(path) == "example_test.go" {
			code.WriteString(squeezed(read(t, path)))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	matches(t, block("go"), func(page, text string) {
		if !strings.Contains(code.String(), squeezed(text)) {
			t.Errorf("%s has Go that is in no example:\n%s", page, text)
		}
	})
}

// integration/scenarios also runs these files, and the manual's commands, on real servers.
func TestConfigurationsAreValid(t *testing.T) {
	env := map[string]string{"MONGODB_URL": "mongodb://127.0.0.1", "POSTGRES_URL": "postgres://127.0.0.1", "KAFKA_BROKERS": "127.0.0.1:9092", "KAFKA_PASSWORD": "pw", "MASK_KEY": "k"}
	matches(t, block("yaml"), func(page, text string) {
		if !strings.Contains(text, "\nsinks:") {
			return
		}
		if _, err := config.Parse(page, []byte(text), func(name string) (string, bool) { return env[name], env[name] != "" }); err != nil {
			t.Error(err)
		}
	})
}

func TestMakeTargetsExist(t *testing.T) {
	makefile := read(t, "../Makefile")
	matches(t, "(?m)(?:^|`)make ([a-z-]+)", func(page, target string) {
		if !strings.Contains(makefile, "\n"+target+":") {
			t.Errorf("%s mentions make %s, which the Makefile lacks", page, target)
		}
	})
}

func hasHeading(text, anchor string) bool {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(strings.ToLower(text), -1) {
		if regexp.MustCompile(`[^a-z0-9_-]`).ReplaceAllString(strings.ReplaceAll(heading[1], " ", "-"), "") == anchor {
			return true
		}
	}
	return false
}

func TestLinksResolve(t *testing.T) {
	const code = "(?s)```.*?```|`[^`\\n]*`" // in Go, a call such as f[T](x) looks like a link
	matches(t, code+`|\]\(([^):]+)\)`, func(page, link string) {
		if link == "" {
			return
		}
		target, anchor, _ := strings.Cut(link, "#")
		path := page
		if target != "" {
			path = filepath.Join(filepath.Dir(page), target)
		}
		if _, err := os.Stat(path); err != nil || (anchor != "" && !hasHeading(read(t, path), anchor)) {
			t.Errorf("%s has a broken link to %s", page, link)
		}
	})
}

func TestReadmeListsEveryPage(t *testing.T) {
	readme := read(t, "../README.md")
	pages, _ := filepath.Glob("*.md")
	for _, page := range pages {
		if !strings.Contains(readme, "](docs/"+page+")") {
			t.Errorf("README.md has no link to %s", page)
		}
	}
}

func TestEveryCauseHasARunbook(t *testing.T) {
	causes := regexp.MustCompile(`Cause = "(.*)"`).FindAllStringSubmatch(read(t, "../recovery/fault.go"), -1)
	runbooks := read(t, "runbooks.md")
	for _, cause := range causes {
		if !hasHeading(runbooks, cause[1]) {
			t.Errorf("runbooks.md has no section %s", cause[1])
		}
	}
	if sections := strings.Count(runbooks, "\n### "); sections != len(causes) {
		t.Errorf("there are %d causes and %d sections", len(causes), sections)
	}
}
