package monitor

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// alertCase gives series with a sample each minute, in promtool's notation, and the only alerts that fire at some time.
type alertCase struct {
	name   string
	series map[string]string
	at     string
	firing []string
}

const (
	runningSeries  = `tidemark_state{stream="s", state="running", cause=""}`
	pausedSeries   = `tidemark_state{stream="s", state="paused", cause=""}`
	standbySeries  = `tidemark_state{stream="s", state="standby", cause=""}`
	lagSeries      = `tidemark_lag_seconds{stream="s"}`
	headroomSeries = `tidemark_oplog_headroom_seconds{stream="s"}`
	parkedSeries   = `tidemark_parked_events{stream="s"}`
	warningSeries  = `tidemark_warning{stream="s"}`
	reloadSeries   = `tidemark_config_last_reload_successful{instance="a:9464"}`
)

// constant returns the samples of a series that keeps its value for three hours.
func constant(value int) string { return fmt.Sprintf("%d+0x180", value) }

// well returns the series of a running stream, and more series as pairs of a name and its samples.
func well(more ...string) map[string]string {
	series := map[string]string{
		runningSeries: constant(1), pausedSeries: constant(0), lagSeries: constant(0), headroomSeries: constant(86400),
		parkedSeries: constant(0), warningSeries: constant(0), reloadSeries: constant(1),
	}
	for pair := range slices.Chunk(more, 2) {
		series[pair[0]] = pair[1]
	}
	return series
}

func inState(state, cause string, more ...string) map[string]string {
	series := fmt.Sprintf(`tidemark_state{stream="s", state=%q, cause=%q}`, state, cause)
	return well(append(more, runningSeries, constant(0), series, constant(1))...)
}

func alertCases() []alertCase {
	const reopens, gap = `tidemark_reopens_total{stream="s", cause="source-failed"}`, `tidemark_last_gap_timestamp_seconds{stream="s"}`
	const otherStream = `tidemark_state{stream="other", state="running", cause=""}`
	return []alertCase{
		{"all is well", well(), "3h", nil},
		{"a halt", inState("halted", "bad-event"), "0m", []string{"TidemarkHalted"}},
		{"a failed start", inState("stopped", "misconfigured"), "0m", []string{"TidemarkHalted"}},
		{"a short block", inState("blocked", "busy"), "1m", nil},
		{"a block", inState("blocked", "busy"), "2m", []string{"TidemarkBlocked"}},
		{"a short outage", inState("recovering", "sink-failed"), "4m", nil},
		{"an outage whose cause changes", well(runningSeries, constant(0),
			`tidemark_state{stream="s", state="recovering", cause="sink-failed"}`, "1 1 1 stale",
			`tidemark_state{stream="s", state="recovering", cause="sink-unreachable"}`, "_ _ _ 1 1 1"), "5m", []string{"TidemarkRecovering"}},
		{"a takeover", well(runningSeries, "1 0 1 1 1", standbySeries, constant(1)), "4m", nil},
		{"only a standby", well(runningSeries, constant(0), standbySeries, constant(1)), "2m", []string{"TidemarkAbsent", "TidemarkNoHolder"}},
		{"one stream is gone", well(runningSeries, "1 stale", otherStream, constant(1)), "3m", []string{"TidemarkNoHolder"}},
		{"a short lag", well(lagSeries, constant(400)), "9m", nil},
		{"a lag", well(lagSeries, constant(400)), "10m", []string{"TidemarkLagging"}},
		{"a small lag in a new oplog", well(lagSeries, constant(50), headroomSeries, constant(10)), "10m", nil},
		{"more lag than headroom", well(lagSeries, constant(200), headroomSeries, constant(100)), "2m", []string{"TidemarkHistoryAtRisk"}},
		{"a new oplog", well(headroomSeries, "0+60x180"), "3h", nil},
		{"a short oplog", well(headroomSeries, constant(600)), "2h", []string{"TidemarkOplogShort"}},
		{"a pause with time left", inState("paused", "", lagSeries, "0+60x180", headroomSeries, "86400-60x180"), "3h", nil},
		{"a pause with under an hour left", inState("paused", "", lagSeries, "0+60x180", headroomSeries, "4000-60x180"), "9m", []string{"TidemarkPauseRunningOut"}},
		{"a pause of half the window", inState("paused", "", lagSeries, "0+60x180", headroomSeries, "18000-60x180"), "155m", []string{"TidemarkPauseRunningOut"}},
		{"planned reopens", well(`tidemark_reopens_total{stream="s", cause="planned"}`, "0+5x180", reopens, "0+1x180"), "1h", nil},
		{"many reopens", well(reopens, "0+5x180"), "30m", []string{"TidemarkReopening"}},
		{"events that are soon retried", well(parkedSeries, "3 3 3 0 0 0"), "5m", nil},
		{"parked events", well(parkedSeries, constant(3), warningSeries, constant(1)), "20m", []string{"TidemarkParkedEvents"}},
		{"a short warning", well(warningSeries, constant(1)), "14m", nil},
		{"a warning", well(warningSeries, constant(1)), "15m", []string{"TidemarkWarning"}},
		{"a new gap", well(gap, constant(0)), "59m", []string{"TidemarkGap"}},
		{"an old gap", well(gap, constant(0)), "61m", nil},
		{"a reload that is corrected", well(reloadSeries, "1 0 0 1"), "3m", nil},
		{"a failed reload", well(reloadSeries, "1 0 0"), "2m", []string{"TidemarkReloadFailed"}},
	}
}

// promtoolTest returns the case as an entry of the list tests in promtool's file.
func (c alertCase) promtoolTest() string {
	var inputs, samples []string
	for series, values := range c.series {
		inputs = append(inputs, fmt.Sprintf("{series: %q, values: %q}", series, values))
	}
	for _, alert := range c.firing {
		samples = append(samples, fmt.Sprintf(`{labels: '{alertname="%s"}', value: 1}`, alert))
	}
	const firing = `count by (alertname) (ALERTS{alertstate="firing"})`
	return fmt.Sprintf("- {name: %q, interval: 1m, input_series: [%s], promql_expr_test: [{expr: %q, eval_time: %s, exp_samples: [%s]}]}\n",
		c.name, strings.Join(inputs, ", "), firing, c.at, strings.Join(samples, ", "))
}

func TestPromtoolFiresEachAlertOnlyWhenItShould(t *testing.T) {
	t.Parallel()
	must := (&site{t: t}).must
	promtool, err := servers.Find(t.Context(), "promtool", "")
	must(err)
	alerts, err := filepath.Abs("../deploy/prometheus-alerts.yaml")
	must(err)
	_, served := get(everything(t), "/metrics")

	tests, fired := fmt.Sprintf("rule_files: [%q]\nevaluation_interval: 1m\ntests:\n", alerts), map[string]bool{}
	for _, c := range alertCases() {
		tests += c.promtoolTest()
		for series := range c.series {
			wantServed(t, served, series)
		}
		for _, alert := range c.firing {
			fired[alert] = true
		}
	}
	for _, r := range rules(t) {
		if !fired[r.Alert] {
			t.Errorf("no case makes %s fire", r.Alert)
		}
	}
	path := filepath.Join(t.TempDir(), "tests.yaml")
	must(os.WriteFile(path, []byte(tests), 0o600))
	for _, args := range [][]string{{"check", "rules", alerts}, {"test", "rules", path}} {
		if out, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s rules: %v\n%s", args[0], err, out)
		}
	}
}

// wantServed checks that the monitor serves a series' metric with the same labels, apart from the one that Prometheus adds.
func wantServed(t *testing.T, served, series string) {
	t.Helper()
	labelsOf := func(text string) []string {
		labels := slices.Concat(groups(`(\w+)="`, text)...)
		return slices.Sorted(slices.Values(slices.DeleteFunc(labels, func(label string) bool { return label == "instance" })))
	}
	name, _, _ := strings.Cut(series, "{")
	lines := groups(`(?m)^`+name+`([{ ].*)`, served)
	if len(lines) == 0 || !slices.Equal(labelsOf(lines[0][0]), labelsOf(series)) {
		t.Errorf("the monitor serves no series like %s", series)
	}
}
