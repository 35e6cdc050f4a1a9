package scenarios

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// file is a tidemark.yaml with the sink readmodel, if it has a PostgresURL. What is empty is left out.
type file struct {
	Name, MongoURL, Database, Start, Documents, Reader, Nudge string
	OnInvalidate, OnShardRemoved, Lease, PostgresURL          string
	Lanes                                                     int
	Tables                                                    map[string]string // table to collection
	OnHistoryLost, OnMappingChange, OnBadEvent                string
	CopyRate                                                  int
	Mappings                                                  map[string]string // more keys of a table, as YAML
	Source                                                    string            // in MongoDB's place, as YAML
	More                                                      string            // further sinks, as YAML
}

var fileTemplate = template.Must(template.New("").Parse(`name: {{.Name}}
source:
{{- with .Source}}
  {{.}}
{{- else}}
  mongodb:
    url: {{printf "%q" .MongoURL}}
    {{with .Database}}database: {{.}}{{end}}
    {{with .Start}}start: {{.}}{{end}}
    {{with .Documents}}documents: {{.}}{{end}}
    {{with .Reader}}reader: {{.}}{{end}}
    {{with .Nudge}}nudge: {{.}}{{end}}
    {{with .CopyRate}}copy_rate: {{.}}{{end}}
{{- end}}
recovery:
  on_history_lost: {{or .OnHistoryLost "halt"}}
  on_mapping_change: {{or .OnMappingChange "halt"}}
  on_invalidate: {{or .OnInvalidate "halt"}}
  on_shard_removed: {{or .OnShardRemoved "halt"}}
lease: {{.Lease}}
sinks:
{{- if .PostgresURL}}
  readmodel:
    lanes: {{.Lanes}}
    on_bad_event: {{or .OnBadEvent "halt"}}
    postgres:
      url: {{printf "%q" .PostgresURL}}
      tables:
{{- range $table, $from := .Tables}}
        {{printf "%q" $table}}: {from: {{printf "%q" $from}}{{with index $.Mappings $table}}, {{.}}{{end}}}
{{- end}}{{end}}
{{.More}}`))

// command returns a tidemark command that reads the file as it is now.
func (w *world) command(args ...string) *exec.Cmd {
	w.t.Helper()
	var text bytes.Buffer
	w.must(fileTemplate.Execute(&text, w.file))
	path := filepath.Join(w.t.TempDir(), "tidemark.yaml")
	w.must(os.WriteFile(path, text.Bytes(), 0o600))
	cmd := exec.Command(binary, append(args, "-c", path)...)
	cmd.Env = append(os.Environ(), raceSettings)
	return cmd
}

// A race ends the process, since one that is killed has no exit code to report it with.
const raceSettings = "GORACE=halt_on_error=1 atexit_sleep_ms=0"

// launch starts `tidemark run` and does not wait for it.
func (w *world) launch(args ...string) *integration.Process {
	w.t.Helper()
	return integration.StartProcess(w.t, w.command(append([]string{"run"}, args...)...))
}

// start starts `tidemark run` and waits until it is ready.
func (w *world) start() *integration.Process {
	w.t.Helper()
	p := w.launch()
	p.WaitForOutput("msg=ready")
	return p
}

// tidemark runs a command to its end, and returns its output if it exits with the code.
func (w *world) tidemark(code int, args ...string) string {
	w.t.Helper()
	p := integration.StartProcess(w.t, w.command(args...))
	w.wantExit(p, p.Wait(), code)
	return p.Output()
}

// awaitText runs a command until it prints the text. It must exit with the code each time.
func (w *world) awaitText(text string, code int, args ...string) (out string) {
	w.t.Helper()
	integration.Eventually(w.t, fmt.Sprintf("%s to print %q", args[0], text), func() error {
		out = w.tidemark(code, args...)
		if !strings.Contains(out, text) {
			return fmt.Errorf("it printed:\n%s", out)
		}
		return nil
	})
	return out
}

func (w *world) once() {
	w.t.Helper()
	w.tidemark(0, "run", "--once")
}

func (w *world) stop(p *integration.Process) {
	w.t.Helper()
	w.wantExit(p, p.Stop(), 0)
}

func (w *world) wantExit(p *integration.Process, got, want int) {
	w.t.Helper()
	if got != want {
		w.t.Fatalf("tidemark exited with %d, want %d:\n%s", got, want, p.Output())
	}
}

func (w *world) wantText(text string, parts ...string) {
	w.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// status is a stream in the output of `status --json`.
type status struct {
	Name, State, Owner, Runbook, Cause, Warning string

	Mark struct {
		Token       string
		ClusterTime string `json:"cluster_time"`
		Time        string
	} `json:"high_water_mark"`
	Lag                     *float64 `json:"lag_seconds"`
	Applied, Copied, Parked int64
	Progress                []pipeline.Progress
	Lanes                   int
	Busy                    []struct{ Holder, Since string }
	Gaps                    []struct{ Cause, By, Effect string }
	Counters                map[string]int64
}

func (w *world) statuses() []status {
	w.t.Helper()
	out, err := w.command("status", "--json").Output()
	w.must(err)
	var reply struct{ Streams []status }
	w.must(json.Unmarshal(out, &reply))
	return reply.Streams
}

func (w *world) status() status {
	w.t.Helper()
	return w.statuses()[0]
}

func (w *world) awaitStatus(what string, holds func(status) bool) status {
	w.t.Helper()
	var s status
	integration.Eventually(w.t, what, func() error {
		s = w.status()
		if !holds(s) {
			return fmt.Errorf("the status is %+v", s)
		}
		return nil
	})
	return s
}

func (w *world) wantApplied(n int) {
	w.t.Helper()
	if s := w.status(); s.Applied != int64(n) {
		w.t.Fatalf("applied is %d, want %d", s.Applied, n)
	}
}

// wantHalt runs `run --once`, which must halt for the cause and store that. It returns the runbook.
func (w *world) wantHalt(cause string) string {
	w.t.Helper()
	out := w.tidemark(4, "run", "--once")
	s := w.status()
	if s.State != "halted" || s.Cause != cause {
		w.t.Fatalf("the status is %+v, want halted for %s", s, cause)
	}
	w.wantText(out, s.Runbook, "docs/runbooks.md#"+cause)
	return s.Runbook
}
