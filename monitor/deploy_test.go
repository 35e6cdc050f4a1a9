package monitor

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func file(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// everything returns a monitor that serves each metric.
func everything(t *testing.T) *Monitor {
	m, status := New(), running(time.Now())
	status.Gaps, status.Parked = []checkpoint.Gap{{At: time.Now()}}, 3
	status.Walks = []pipeline.Progress{{Target: "orders\xff", Mode: pipeline.WalkCopy, Done: 1, Total: 2}}
	status.Targets = []pipeline.TargetStatus{{Name: "orders", Applied: 5, Copied: 1, Parked: 3}}
	status.Views = []pipeline.ViewStatus{{Name: "revenue", Freshness: pipeline.ViewCurrent, Refreshed: time.Now()}}
	status.Counters = map[string]int64{"late_lookups": 1, "split_transactions": 1, "replaced_characters": 1, "nulled_values": 1, "duplicate_ids": 1, "a sink's own": 1}
	attached := fake(t, m, hooks.Probe[pipeline.Status]{Stream: "s", Read: stored(status), Oldest: func(context.Context) (checkpoint.Time, error) { return 1, nil }})
	attached.Holding(status)
	_, ended := attached.Attempt(t.Context(), 0, 1)
	ended(hooks.AttemptResult{Applied: 1, Committed: true})
	m.Reloaded(nil)
	m.shown()
	m.streams["s"].polls.Wait()
	return m
}

type rule struct {
	Alert, Expr string
	Annotations map[string]string
}

func rules(t *testing.T) []rule {
	t.Helper()
	var alerts struct{ Groups []struct{ Rules []rule } }
	if err := yaml.Unmarshal([]byte(file(t, "../deploy/prometheus-alerts.yaml")), &alerts); err != nil || len(alerts.Groups) != 1 {
		t.Fatalf("the alerts: %v", err)
	}
	return alerts.Groups[0].Rules
}

type target struct{ Expr, LegendFormat string }

func targets(t *testing.T) (all []target) {
	t.Helper()
	var dashboard struct{ Panels []struct{ Targets []target } }
	if err := json.Unmarshal([]byte(file(t, "../deploy/grafana-dashboard.json")), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("the dashboard: %v", err)
	}
	for _, panel := range dashboard.Panels {
		all = append(all, panel.Targets...)
	}
	return all
}

func groups(pattern, text string) (all [][]string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1:])
	}
	return all
}

func TestAlertsDashboardAndManualUseWhatIsServed(t *testing.T) {
	_, body := get(everything(t), "/metrics")
	served := map[string]string{} // the labels of all of a metric's series
	for _, series := range groups(`(?m)^(tidemark_\w+)(?:\{(.*)\})? `, body) {
		served[series[0]] += `,instance="Prometheus adds it",` + series[1]
	}
	check := func(expr, text string) {
		selectors, grouped := groups(`(tidemark_\w+)(?:\{(.*?)\})?`, expr), []string{}
		for _, by := range groups(`(?:by|on) \((.*?)\)`, expr) {
			grouped = append(grouped, strings.Split(by[0], ", ")...)
		}
		for _, selector := range selectors {
			labels, ok := served[selector[0]]
			for _, label := range grouped {
				ok = ok && strings.Contains(labels, ","+label+`="`)
			}
			for _, matcher := range groups(`(\w+)[=!]~?=?"(.*?)"`, selector[1]) {
				for value := range strings.SplitSeq(strings.ReplaceAll(matcher[1], "$stream", "s"), "|") {
					ok = ok && strings.Contains(labels, ","+matcher[0]+`="`+value+`"`)
				}
			}
			if !ok {
				t.Errorf("%s: %s is not served with those labels", expr, selector[0])
			}
		}
		for _, label := range groups(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`, text) {
			if !slices.Contains(grouped, label[0]) {
				t.Errorf("%s leaves no label %s for %q", expr, label[0], text)
			}
		}
		if len(selectors) == 0 {
			t.Errorf("%q uses no metric", expr)
		}
	}
	for _, target := range targets(t) {
		check(target.Expr, target.LegendFormat)
	}
	manual := file(t, "../docs/monitoring.md")
	for _, r := range rules(t) {
		check(r.Expr, strings.Join(slices.Collect(maps.Values(r.Annotations)), " "))
		_, link, _ := strings.Cut(r.Annotations["runbook_url"], "/docs/")
		page, anchor, _ := strings.Cut(strings.ReplaceAll(link, "{{ $labels.cause }}", "busy"), "#")
		heading := regexp.MustCompile(`(?im)^#+ ` + strings.ReplaceAll(anchor, "-", "[- ]"))
		if !heading.MatchString(file(t, "../docs/"+page)) || !strings.Contains(manual, "`"+r.Alert+"`") {
			t.Errorf("%s is not in the manual, or its link %s leads nowhere", r.Alert, link)
		}
	}
	for _, family := range groups(`(?m)^# TYPE (tidemark_\w+)`, body) {
		if !strings.Contains(manual, "`"+family[0]+"`") {
			t.Errorf("the manual lacks %s", family[0])
		}
	}
	for _, name := range groups("`(tidemark_\\w+)`", manual) {
		if !strings.Contains(body, "# TYPE "+name[0]+" ") {
			t.Errorf("the manual has %s, which is not served", name[0])
		}
	}
}

func TestMonitorIsASoundCollectorForAnotherRegistry(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(everything(t))
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}
