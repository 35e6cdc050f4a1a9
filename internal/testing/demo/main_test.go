package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

const demoEnv = "TIDEMARK_TEST_AS_DEMO"

func TestMain(m *testing.M) {
	if os.Getenv(demoEnv) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

type demoProcess struct {
	*integration.Process
	cmd *exec.Cmd
}

// startDemo runs the demo as a process with a temporary folder of its own. When the test ends, that
// must be empty and no process may name it.
func startDemo(t *testing.T, input string, args ...string) demoProcess {
	t.Helper()
	dir, err := os.MkdirTemp("", "tidemark-demo-test-")
	must(t, err)
	must(t, os.Chmod(dir, 0o777|os.ModeSticky)) // for root, Postgres runs as another user
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), demoEnv+"=1", "TMPDIR="+dir)
	cmd.Stdin = strings.NewReader(input)
	t.Cleanup(func() { wantNothingLeft(t, dir) })
	return demoProcess{integration.StartProcess(t, cmd), cmd}
}

// milestones are what the demo says on its way, in order.
var milestones = []string{"Kafka", "Start `tidemark run` with", "Write orders", "SIGKILL", "Stop writing", "Ask Postgres"}

// follow waits for each milestone up to last, since one wait's limit need not cover them all.
func (p demoProcess) follow(last string) {
	for _, text := range milestones[:slices.Index(milestones, last)+1] {
		p.WaitForOutput(text)
	}
}

func wantNothingLeft(t *testing.T, dir string) {
	t.Helper()
	integration.Eventually(t, "the demo's processes and folders to go", func() error {
		if left, err := os.ReadDir(dir); err != nil {
			return err
		} else if len(left) > 0 {
			return fmt.Errorf("left behind: %v", left)
		}
		processes, err := exec.Command("ps", "-Aww", "-o", "args").Output()
		if err == nil && strings.Contains(string(processes), dir) {
			return fmt.Errorf("a process still uses %s:\n%s", dir, processes)
		}
		return err
	})
}

func wantEnd(t *testing.T, p demoProcess, code int, patterns ...string) {
	t.Helper()
	if got := p.Wait(); got != code {
		t.Fatalf("the demo exited with %d, want %d:\n%s", got, code, p.Output())
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(p.Output()) {
			t.Errorf("nothing matches %s in:\n%s", pattern, p.Output())
		}
	}
	if strings.Contains(p.Output(), "postgres://") {
		t.Errorf("the URL with the password was printed:\n%s", p.Output())
	}
}

func TestDemoSurvivesTheKill(t *testing.T) {
	java, err := servers.Java(t.Context())
	must(t, err)
	t.Setenv("PATH", os.Getenv("PATH")+string(os.PathListSeparator)+filepath.Dir(java))
	p := startDemo(t, "")
	p.follow("Ask Postgres")
	wantEnd(t, p, 0, `It has copied 540 documents`, `each change is there once`,
		`url: \$\{POSTGRES_URL\}`, `shop/readmodel +stopped`, `now [1-9]\d+ changes behind`,
		`[1-9]\d* updates, [1-9]\d* deletes; [1-9]\d* transactions`, `Both sides are equal`, `Kenya +\d+ +\d+\.\d\d`,
		`changes behind\.\s+The join .* equal their queries`, `applied once\.\s+The join .* equal their queries`)
}

func TestInterruptedDemoLeavesNothing(t *testing.T) {
	p := startDemo(t, "")
	p.follow("Write orders")
	must(t, p.cmd.Process.Signal(os.Interrupt))
	wantEnd(t, p, exitInterrupted, "demo: interrupted")
}

func TestKeptDemoTakesWritesUntilInterrupted(t *testing.T) {
	p := startDemo(t, "\n", "-keep")
	p.follow("Ask Postgres")
	p.WaitForOutput("is in Postgres")
	enter := regexp.MustCompile(`cd .* && \. \./env`).FindString(p.Output())
	integration.Eventually(t, "the printed commands to show the streams running", func() error { // the demo's lease is short
		if out, err := exec.Command("/bin/sh", "-c", enter+" && tidemark status").CombinedOutput(); err != nil || !strings.Contains(string(out), "running") {
			return errors.Join(err, fmt.Errorf("they print:\n%s", out))
		}
		return nil
	})
	must(t, p.cmd.Process.Signal(os.Interrupt))
	wantEnd(t, p, 0, `"status": "placed"`)
}
