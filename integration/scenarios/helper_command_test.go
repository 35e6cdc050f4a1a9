package scenarios

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/tidemark-cdc/tidemark/integration"
)

// raceSettings makes a data race end the process at once. Otherwise a process that the test kills would never report
// it.
const raceSettings = "GORACE=halt_on_error=1 atexit_sleep_ms=0"

// commandWithFile returns a tidemark command that reads the given configuration, in the folder that holds it.
func (e *env) commandWithFile(text string, args ...string) *exec.Cmd {
	e.t.Helper()
	dir := e.t.TempDir()
	path := filepath.Join(dir, "tidemark.yaml")
	e.must(os.WriteFile(path, []byte(text), 0o600))
	cmd := exec.Command(binary, append(args, "-c", path)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), raceSettings)
	return cmd
}

// command returns a tidemark command that reads the configuration as it is now.
func (e *env) command(args ...string) *exec.Cmd {
	e.t.Helper()
	return e.commandWithFile(e.configText(), args...)
}

// tidemark runs a command to its end and returns its output. The command must exit with the code.
func (e *env) tidemark(code int, args ...string) string {
	e.t.Helper()
	return e.awaitExit(integration.StartProcess(e.t, e.command(args...)), code)
}

// tidemarkWithFile is like tidemark, for a configuration that is given as text. The text can use the variables
// MONGODB_URL, POSTGRES_URL and MASK_KEY.
func (e *env) tidemarkWithFile(text string, code int, args ...string) string {
	e.t.Helper()
	cmd := e.commandWithFile(text, args...)
	cmd.Env = append(cmd.Env, "MONGODB_URL="+e.config.MongoURL, "POSTGRES_URL="+e.config.PostgresURL, "MASK_KEY=pepper")
	return e.awaitExit(integration.StartProcess(e.t, cmd), code)
}

// awaitOutput runs a command until it prints the text. It must exit with the code each time.
func (e *env) awaitOutput(text string, code int, args ...string) (out string) {
	e.t.Helper()
	integration.Eventually(e.t, fmt.Sprintf("%s to print %q", args[0], text), func() error {
		out = e.tidemark(code, args...)
		if !strings.Contains(out, text) {
			return fmt.Errorf("it printed:\n%s", out)
		}
		return nil
	})
	return out
}

// runOnce runs the configured streams until they have caught up.
func (e *env) runOnce() {
	e.t.Helper()
	e.tidemark(0, "run", "--once")
}

// skipHalt skips whatever the stream has halted at.
func (e *env) skipHalt() {
	e.t.Helper()
	e.tidemark(0, "checkpoint", "skip", "--yes")
}

// launch starts `tidemark run` with a status page, and does not wait for it.
func (e *env) launch(args ...string) *integration.Process {
	e.t.Helper()
	serving := *e
	serving.config.HTTP = freeAddress(e.t)
	p := integration.StartProcess(e.t, serving.command(append([]string{"run"}, args...)...))
	e.pages[p] = page{e.t, "http://" + serving.config.HTTP}
	return p
}

// start starts `tidemark run` and waits until it runs a stream.
func (e *env) start() *integration.Process {
	e.t.Helper()
	p := e.launch()
	if e.config.Source != "" {
		e.pages[p].awaitReady() // A reader of Kafka may have no partition, and so no stream.
	} else {
		e.pages[p].awaitHolder()
	}
	return p
}

// startStandby starts `tidemark run` and waits until it has found that another process holds the lease.
func (e *env) startStandby() *integration.Process {
	e.t.Helper()
	p := e.launch()
	e.pages[p].awaitStandby()
	return p
}

// stop sends SIGTERM and returns the process's whole output. The process must exit with 0.
func (e *env) stop(p *integration.Process) string {
	e.t.Helper()
	e.wantExit(p, p.Stop(), 0)
	return p.Output()
}

// awaitExit waits for a process to exit with the code, and returns its output.
func (e *env) awaitExit(p *integration.Process, code int) string {
	e.t.Helper()
	e.wantExit(p, p.Wait(), code)
	return p.Output()
}

func (e *env) wantExit(p *integration.Process, got, want int) {
	e.t.Helper()
	if got != want {
		e.t.Fatalf("tidemark exited with %d, want %d:\n%s", got, want, p.Output())
	}
}
