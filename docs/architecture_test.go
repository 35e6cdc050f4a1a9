package docs

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestArchitectureNamesEachPackageOnce(t *testing.T) {
	_, section, _ := strings.Cut(read(t, "architecture.md"), "\n## Packages\n")
	section, _, _ = strings.Cut(section, "\n## ")
	named := map[string]int{}
	for _, firstCell := range regexp.MustCompile(`(?m)^\| [^|]*`).FindAllString(section, -1) {
		for _, name := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(firstCell, -1) {
			named[name[1]]++
		}
	}

	packages := map[string]bool{}
	err := fs.WalkDir(os.DirFS(".."), ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		switch entry.Name() {
		case ".git", "testdata", "examples", "docs", "deploy":
			if entry.IsDir() {
				return fs.SkipDir
			}
		}
		if path.Ext(file) == ".go" {
			packages[path.Dir(file)] = true
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for name := range packages {
		if named[name] != 1 {
			t.Errorf("architecture.md lists the package %s %d times", name, named[name])
		}
	}
	for name := range named {
		if !packages[name] {
			t.Errorf("architecture.md lists %s, which is not a package", name)
		}
	}
}

func TestContributingRunsTestsThatExist(t *testing.T) {
	commands := regexp.MustCompile(`go test -run (\w+) \./(\S+)`).FindAllStringSubmatch(read(t, "../CONTRIBUTING.md"), -1)
	if len(commands) == 0 {
		t.Fatal("CONTRIBUTING.md shows no way to run one test")
	}
	for _, command := range commands {
		files, _ := filepath.Glob(filepath.Join("..", command[2], "*_test.go"))
		if !slices.ContainsFunc(files, func(file string) bool { return strings.Contains(read(t, file), "func "+command[1]+"(") }) {
			t.Errorf("%s has no test %s", command[2], command[1])
		}
	}
}
