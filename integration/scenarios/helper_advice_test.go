package scenarios

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/integration"
)

// anyName matches the sink or stream that an advised command names.
const anyName = " [^ `]+"

// runAdvised finds the command that a message advises and runs it in a shell as it is printed, answering "yes" to
// any question. The pattern is a regular expression for the command's first words. The command must succeed.
func (e *env) runAdvised(message, pattern string) (output string) {
	e.t.Helper()
	return e.runAdvisedAt(message, pattern, time.Now())
}

// runAdvisedAt is like runAdvised, and puts the given time in place of the T in "--time T".
func (e *env) runAdvisedAt(message, pattern string, at time.Time) (output string) {
	e.t.Helper()
	match := regexp.MustCompile("`(tidemark " + pattern + "[^`]*)`").FindStringSubmatch(message)
	if match == nil {
		e.t.Fatalf("the message does not advise tidemark %s:\n%s", pattern, message)
	}
	line := strings.Replace(match[1], "--time T", "--time "+at.UTC().Format(time.RFC3339), 1)
	prepared := e.command()
	e.must(os.Symlink(binary, filepath.Join(prepared.Dir, "tidemark")))
	cmd := exec.Command("sh", "-c", "echo yes | ./"+line)
	cmd.Dir, cmd.Env = prepared.Dir, prepared.Env
	cmd.Env = append(cmd.Env, "MONGODB_URL="+e.config.MongoURL, "POSTGRES_URL="+e.config.PostgresURL)
	return e.awaitExit(integration.StartProcess(e.t, cmd), 0)
}

// printedSQL matches advice on a line that does not begin with "time=", as log lines do.
var printedSQL = regexp.MustCompile(`(?m)^(?:[^t]|tidemark).*Run: (.*;)`)

// runPrintedSQL runs the SQL that a command's final message advises. It ignores SQL in log lines.
func (e *env) runPrintedSQL(output string) {
	e.t.Helper()
	found := printedSQL.FindAllStringSubmatch(output, -1)
	if len(found) == 0 {
		e.t.Fatalf("there is no SQL in:\n%s", output)
	}
	e.sql(found[len(found)-1][1])
}
