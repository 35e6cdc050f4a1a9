package monitor

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// stateStandby is what a standby reports, so that only the holder raises an alert for the stream's state.
const stateStandby pipeline.State = "standby"

var states = []pipeline.State{
	pipeline.StateNew, pipeline.StateCopying, pipeline.StateRunning, pipeline.StateRecovering, pipeline.StateBlocked,
	pipeline.StateHalted, pipeline.StatePaused, pipeline.StateStopped, stateStandby,
}

var viewStates = []pipeline.ViewFreshness{pipeline.ViewCurrent, pipeline.ViewBehind, pipeline.ViewFilling, pipeline.ViewFailed}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"stream"}, labels...), nil)
}

var (
	stateDesc    = describe("tidemark_state", "1 for the stream's state in this process, with its cause if it has one.", "state", "cause")
	lagDesc      = describe("tidemark_lag_seconds", "How far the mark is behind the source.")
	markDesc     = describe("tidemark_mark_timestamp_seconds", "The cluster time of the high-water mark.")
	headroomDesc = describe("tidemark_oplog_headroom_seconds", "The mark's time minus that of the oldest oplog entry.")
	parkedDesc   = describe("tidemark_parked_events", "Events that are parked.")
	warningDesc  = describe("tidemark_warning", "1 while the stream has a warning, which its status and the page give.")
	gapsDesc     = describe("tidemark_gaps", "Gaps that the stream has passed, of the 20 that its status keeps.")
	lastGapDesc  = describe("tidemark_last_gap_timestamp_seconds", "When the stream last passed a gap.")
	doneDesc     = describe("tidemark_copy_done_documents", "Documents that a copy, rebuild or verify has read.", "target", "mode")
	totalDesc    = describe("tidemark_copy_estimated_documents", "Documents that it has to read, as the source estimates.", "target", "mode")
	viewDesc     = describe("tidemark_view_state", "1 for the state of a view.", "view", "state")
	refreshDesc  = describe("tidemark_view_refreshed_timestamp_seconds", "When a view was last computed whole.", "view")
	otherDesc    = describe("tidemark_other_total", "Any further count of the source or the sink.", "name")

	targetAppliedDesc = describe("tidemark_target_applied_total", "Changes that have taken effect in a target, over the stream's life.", "target")
	targetCopiedDesc  = describe("tidemark_target_copied_total", "Documents that were copied into a target, over the stream's life.", "target")
	targetParkedDesc  = describe("tidemark_target_parked_events", "Events that are parked for a target.", "target")

	reloadOKDesc   = prometheus.NewDesc("tidemark_config_last_reload_successful", "1 if the configuration was applied when it was last read.", nil, nil)
	reloadTimeDesc = prometheus.NewDesc("tidemark_config_last_reload_success_timestamp_seconds", "When the configuration was last applied.", nil, nil)

	counterDescs = map[string]*prometheus.Desc{
		"late_lookups":        describe("tidemark_late_lookups_total", "Lookups that were too late for a document's exact state."),
		"split_transactions":  describe("tidemark_split_transactions_total", "Source transactions that were too large to apply whole."),
		"replaced_characters": describe("tidemark_replaced_characters_total", "NULs and invalid UTF-8 that were written as U+FFFD."),
		"nulled_values":       describe("tidemark_nulled_values_total", "Invalid values that were written as NULL, in columns that allow it."),
		"duplicate_ids":       describe("tidemark_duplicate_ids_total", "Times that an _id was found on more than one shard."),
	}
)

// Describe implements prometheus.Collector.
func (m *Monitor) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{stateDesc, lagDesc, markDesc, headroomDesc, parkedDesc, warningDesc, gapsDesc, lastGapDesc,
		doneDesc, totalDesc, viewDesc, refreshDesc, otherDesc, targetAppliedDesc, targetCopiedDesc, targetParkedDesc, reloadOKDesc, reloadTimeDesc} {
		out <- desc
	}
	for _, desc := range counterDescs {
		out <- desc
	}
	for _, vec := range m.meters.all() {
		vec.Describe(out)
	}
}

// Collect implements prometheus.Collector. It does not depend on any server.
func (m *Monitor) Collect(out chan<- prometheus.Metric) {
	for _, v := range m.shown() {
		v.collect(out)
	}
	for _, vec := range m.meters.all() {
		vec.Collect(out)
	}
	m.lastReload().collect(out)
}

func (r reloadState) collect(out chan<- prometheus.Metric) {
	if !r.at.IsZero() {
		out <- prometheus.MustNewConstMetric(reloadOKDesc, prometheus.GaugeValue, oneIf(r.failure == ""))
	}
	if !r.succeededAt.IsZero() {
		out <- prometheus.MustNewConstMetric(reloadTimeDesc, prometheus.GaugeValue, float64(r.succeededAt.Unix()))
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// collect omits the values that are not known, because a zero would look like a measurement.
func (v view) collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{v.Name}, labels...)...)
	}
	state, cause := v.State, v.Cause
	if v.role == roleStandby {
		state, cause = stateStandby, ""
	}
	gauge(stateDesc, 1, label(state), label(cause))
	for _, other := range slices.DeleteFunc(slices.Clone(states), func(s pipeline.State) bool { return s == state }) {
		gauge(stateDesc, 0, string(other), "")
	}
	if v.ledgerRead {
		gauge(parkedDesc, float64(v.Parked))
		gauge(gapsDesc, float64(len(v.Gaps)))
		if len(v.Gaps) > 0 {
			gauge(lastGapDesc, float64(v.Gaps[len(v.Gaps)-1].At.Unix()))
		}
	}
	if !v.role.reportsProgress() || v.Lanes == 0 {
		return
	}
	gauge(warningDesc, oneIf(v.Warning != ""))
	gauge(lagDesc, v.Lag.Seconds())
	gauge(markDesc, float64(v.Mark.Time.Seconds()))
	if v.headroom != nil {
		gauge(headroomDesc, *v.headroom)
	}
	for _, t := range v.Targets {
		out <- prometheus.MustNewConstMetric(targetAppliedDesc, prometheus.CounterValue, float64(t.Applied), v.Name, label(t.Name))
		out <- prometheus.MustNewConstMetric(targetCopiedDesc, prometheus.CounterValue, float64(t.Copied), v.Name, label(t.Name))
		if v.ledgerRead {
			gauge(targetParkedDesc, float64(t.Parked), label(t.Name))
		}
	}
	for _, walk := range v.Walks {
		gauge(doneDesc, float64(walk.Done), label(walk.Target), label(walk.Mode))
		gauge(totalDesc, float64(max(walk.Done, walk.Total)), label(walk.Target), label(walk.Mode))
	}
	for _, view := range v.Views {
		gauge(viewDesc, 1, label(view.Name), label(view.Freshness))
		for _, other := range slices.DeleteFunc(slices.Clone(viewStates), func(f pipeline.ViewFreshness) bool { return f == view.Freshness }) {
			gauge(viewDesc, 0, label(view.Name), string(other))
		}
		if !view.Refreshed.IsZero() {
			gauge(refreshDesc, float64(view.Refreshed.Unix()), label(view.Name))
		}
	}
	for name, n := range v.Counters {
		if desc, known := counterDescs[name]; known {
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), v.Name)
		} else {
			out <- prometheus.MustNewConstMetric(otherDesc, prometheus.CounterValue, float64(n), v.Name, label(name))
		}
	}
}

// label makes text valid UTF-8, as Prometheus requires. A stream's name is valid already.
func label[T ~string](text T) string { return strings.ToValidUTF8(string(text), "\uFFFD") }
