package monitor

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/monitor/internal/history"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func get(h http.Handler, path string) (code int, body string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code, w.Body.String()
}

// reading is a stream as /history has it, which is /status and more.
type reading struct {
	streamJSON
	Points     []history.Point
	Recoveries []history.Episode
}

func read(t *testing.T, m *Monitor, path string) []reading {
	t.Helper()
	var reply struct{ Streams []reading }
	if _, body := get(m, path); json.Unmarshal([]byte(body), &reply) != nil {
		t.Fatalf("%s: %s", path, body)
	}
	return reply.Streams
}

// metric sums the series of a name that have all the labels, and reports whether there was one.
func metric(m *Monitor, name string, labels ...string) (sum float64, found bool) {
	_, body := get(m, "/metrics")
series:
	for line := range strings.Lines(body) {
		if !strings.HasPrefix(line, name+"{") {
			continue
		}
		for _, label := range labels {
			if key, value, _ := strings.Cut(label, "="); !strings.Contains(line, key+`="`+value+`"`) {
				continue series
			}
		}
		n, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
		sum, found = sum+n, true
	}
	return sum, found
}

func value(m *Monitor, name string, labels ...string) float64 {
	sum, _ := metric(m, name, labels...)
	return sum
}

// shows returns how the monitor's only stream differs from a role and a state, on any of its routes.
// The cause is matched by its beginning.
func shows(t *testing.T, m *Monitor, role role, state pipeline.State, cause string) error {
	t.Helper()
	if code, _ := get(m, "/healthz"); code != http.StatusOK {
		t.Fatalf("/healthz: %d", code)
	}
	streams := read(t, m, "/status")
	if len(streams) != 1 {
		return fmt.Errorf("there are %d streams", len(streams))
	}
	s := streams[0]
	if s.Role != role || s.State != state || !strings.HasPrefix(s.Cause, cause) || (cause == "") != (s.Runbook == "") ||
		(cause != "" && !strings.HasSuffix(s.Runbook, "(docs/runbooks.md#"+s.Cause+")")) {
		return fmt.Errorf("/status has %+v", s.streamJSON)
	}
	labels, ready := []string{"state=" + string(state), "cause=" + s.Cause}, cause == ""
	if role == roleStandby {
		labels, ready = []string{"state=standby"}, true
	}
	if value(m, "tidemark_state", labels...) != 1 || value(m, "tidemark_state") != 1 {
		return fmt.Errorf("tidemark_state is not 1 for %s alone", labels)
	}
	if code, body := get(m, "/readyz"); (code == http.StatusOK) != ready {
		return fmt.Errorf("/readyz: %d %s", code, body)
	}
	return nil
}

// fake attaches a stream that the test drives through its hooks.
func fake(t *testing.T, m *Monitor, probe hooks.Probe[pipeline.Status]) hooks.Hooks[pipeline.Status] {
	attached := m.attach(t.Context(), probe)
	t.Cleanup(func() { attached.Ended(hooks.Failure{}, false) })
	return attached
}
