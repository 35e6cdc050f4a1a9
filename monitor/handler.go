package monitor

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/internal/statusjson"
	"github.com/tidemark-cdc/tidemark/monitor/internal/history"
)

const (
	// freshFor is how long a response is cached, so that many requests cost little more than one.
	freshFor     = 100 * time.Millisecond
	writeTimeout = 10 * time.Second
)

// ServeHTTP implements http.Handler.
func (m *Monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // if the writer has no deadlines, the server's timeout applies
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch route := m.routes[strings.TrimPrefix(r.URL.Path, "/")]; {
	case route == nil:
		http.Error(w, "not found; there are /, /metrics, /healthz, /readyz and /status", http.StatusNotFound)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "this is read-only", http.StatusMethodNotAllowed)
	default:
		route.ServeHTTP(w, r)
	}
}

func (m *Monitor) newRoutes() map[string]http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := map[string]http.Handler{
		"":        newPage(),
		"metrics": promhttp.HandlerFor(prometheus.GathererFunc(cached(registry.Gather)), promhttp.HandlerOpts{}),
		"healthz": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }),
		"readyz":  http.HandlerFunc(m.serveReadiness),
		"status":  serveJSON(m.status),
		"history": m.servePage(serveJSON(m.history)),
	}
	addRunbooks(routes)
	return routes
}

// servePage notes that a page is open. A browser slows the timers of a hidden page down so much that it would miss a halt,
// so such a page asks with ?wait, and the time between its requests passes here.
func (m *Monitor) servePage(history http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		m.pageAskedAt = time.Now()
		m.mu.Unlock()
		if r.URL.Query().Has("wait") && sleep.For(r.Context(), pagePollInterval) != nil {
			return
		}
		history.ServeHTTP(w, r)
	})
}

func (m *Monitor) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	views := m.views()
	var reasons []string
	for _, v := range views {
		if !v.ready() {
			reasons = append(reasons, strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", v.Name, v.State, v.Cause), ": "))
		}
	}
	if len(views) == 0 {
		reasons = []string{"no stream is running"}
	}
	if len(reasons) > 0 {
		http.Error(w, strings.Join(reasons, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
}

// streamJSON is a stream of `tidemark status --json`, with what only a running process knows.
type streamJSON struct {
	statusjson.Stream
	Role     role     `json:"role"`
	Headroom *float64 `json:"oplog_headroom_seconds,omitempty"`
}

func (v view) json() streamJSON { return streamJSON{statusjson.Of(v.Status), v.role, v.headroom} }

func (m *Monitor) status() ([]byte, error) {
	reply := struct {
		Streams     []streamJSON `json:"streams"`
		ReloadError string       `json:"reload_error,omitempty"`
	}{[]streamJSON{}, m.lastReload().failure}
	for _, v := range m.shown() {
		reply.Streams = append(reply.Streams, v.json())
	}
	return json.MarshalIndent(reply, "", "  ")
}

// history returns the JSON that the page reads. Its form may change with any release.
func (m *Monitor) history() ([]byte, error) {
	type entry struct {
		streamJSON
		Advice      string             `json:"advice,omitempty"`
		SecondsLeft map[string]float64 `json:"seconds_left,omitempty"`
		Points      []history.Point    `json:"points"`
		Recoveries  []history.Episode  `json:"recoveries"`
	}
	reply := struct {
		Now         int64   `json:"now"`
		Span        float64 `json:"span"`
		Streams     []entry `json:"streams"`
		ReloadError string  `json:"reload_error,omitempty"`
	}{time.Now().Unix(), history.Span.Seconds(), []entry{}, m.lastReload().failure}
	for _, v := range m.shown() {
		reply.Streams = append(reply.Streams, entry{v.json(), v.Advice, v.secondsLeft, v.points, v.episodes})
	}
	return json.Marshal(reply)
}

func serveJSON(render func() ([]byte, error)) http.Handler {
	render = cached(render)
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		body, err := render()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, "%s\n", body)
	})
}

// cached reuses a result for freshFor. Callers must not change it.
func cached[T any](compute func() (T, error)) func() (T, error) {
	var mu sync.Mutex
	var value T
	var err error
	var at time.Time
	return func() (T, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(at) >= freshFor {
			value, err = compute()
			at = time.Now()
		}
		return value, err
	}
}

var (
	//go:embed page/page.html
	pageHTML string
	//go:embed page/page.css
	pageCSS string
	//go:embed page/dom.js
	domJS string
	//go:embed page/card.js
	cardJS string
	//go:embed page/page.js
	pageJS string
)

// newPage serves one document, the same for every request. Its Content-Security-Policy allows only its own script
// and style, by their hashes, and Trusted Types stop the browser from turning any string into markup.
func newPage() http.Handler {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	unix := strings.NewReplacer("\r\n", "\n") // a browser normalizes line breaks before it computes the hash
	style, script := unix.Replace(pageCSS), unix.Replace(domJS+cardJS+pageJS)
	page := strings.NewReplacer("<style>", "<style>"+style, "<script>", "<script>"+script).Replace(pageHTML)
	policy := "default-src 'none'; script-src " + hash(script) + "; style-src " + hash(style) + "; connect-src 'self'; img-src data:; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", policy)
		fmt.Fprint(w, page)
	})
}
