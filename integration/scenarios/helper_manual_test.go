package scenarios

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/tidemark-cdc/tidemark/integration"
)

// codeBlocks returns a page's code blocks in one language.
func (e *env) codeBlocks(page, language string) []string {
	e.t.Helper()
	text, err := os.ReadFile(filepath.Join("../..", page))
	e.must(err)
	var all []string
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		all = append(all, match[1])
	}
	return all
}

// shellFor prepares a folder with bin/tidemark and with the page's first configuration, changed to use the test's
// database. It returns the folder, and a function that starts a line of shell there with the given variables.
func (e *env) shellFor(page string, variables ...string) (enter func(line string) *integration.Process, dir string) {
	e.t.Helper()
	dir = e.t.TempDir()
	text := strings.Replace(e.codeBlocks(page, "yaml")[0], "database: shop", "database: "+e.db.Name(), 1)
	if len(variables) > 0 { // Tests with a variable for Kafka share a broker, so their streams need distinct names.
		text = strings.Replace(text, "name: shop", "name: "+e.db.Name(), 1)
	}
	e.must(os.WriteFile(filepath.Join(dir, "tidemark.yaml"), []byte(text), 0o600))
	e.must(os.Symlink(filepath.Dir(binary), filepath.Join(dir, "bin")))
	return func(line string) *integration.Process {
		cmd := exec.Command("sh", "-c", "exec "+line)
		cmd.Dir = dir
		cmd.Env = append(append(os.Environ(), variables...), raceSettings, "MONGODB_URL="+e.config.MongoURL, "POSTGRES_URL="+e.config.PostgresURL)
		return integration.StartProcess(e.t, cmd)
	}, dir
}
