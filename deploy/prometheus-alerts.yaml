# These are the alert rules for tidemark. Scrape every process, including standbys.
# docs/monitoring.md explains the metrics.
# If you keep the manual elsewhere, change the start of each runbook_url.
groups:
  - name: tidemark
    rules:
      - alert: TidemarkHalted
        expr: max by (stream, cause) (tidemark_state{state=~"halted|stopped", cause!=""}) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} has halted or cannot start ({{ $labels.cause }}), and needs an operator."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/runbooks.md#{{ $labels.cause }}"
      - alert: TidemarkBlocked
        expr: max by (stream, cause) (tidemark_state{state="blocked"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} is blocked ({{ $labels.cause }}). Its status page says what it is waiting for."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/runbooks.md#{{ $labels.cause }}"
      # This rule does not group by cause, because one outage can show several causes in turn.
      - alert: TidemarkRecovering
        expr: max by (stream) (tidemark_state{state=~"recovering|new"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} has been retrying after an error for five minutes."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/runbooks.md#recovering"
      # Without --stay, a process exits when its last stream halts. The missing metrics are then the only sign of that halt.
      - alert: TidemarkAbsent
        expr: absent(tidemark_state{state!="standby"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No scraped process holds the lease of any stream."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#no-holder"
      - alert: TidemarkNoHolder
        expr: max by (stream) (max_over_time(tidemark_state[1h])) unless on (stream) (tidemark_state{state!="standby"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No scraped process holds the lease of {{ $labels.stream }}."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#no-holder"
      - alert: TidemarkLagging
        expr: max by (stream) (tidemark_lag_seconds) > 300 unless on (stream) (tidemark_state{state="paused"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} is {{ $value | humanizeDuration }} behind."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#lag"
      - alert: TidemarkHistoryAtRisk
        expr: >-
          max by (stream) (tidemark_oplog_headroom_seconds) < (max by (stream) (tidemark_lag_seconds) > 60)
          unless on (stream) (tidemark_state{state="paused"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} is behind by over half of the oplog window, and has {{ $value | humanizeDuration }} of headroom left."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#oplog-headroom"
      # A paused stream falls behind on purpose, so it has this rule in place of the two above.
      - alert: TidemarkPauseRunningOut
        expr: >-
          (max by (stream) (tidemark_oplog_headroom_seconds) < 3600
          or max by (stream) (tidemark_oplog_headroom_seconds) < max by (stream) (tidemark_lag_seconds))
          and on (stream) (tidemark_state{state="paused"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} is paused, and has {{ $value | humanizeDuration }} of oplog headroom left. Resume it, or enlarge the oplog."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#oplog-headroom"
      # The two-hour wait gives a new replica set's oplog time to grow.
      - alert: TidemarkOplogShort
        expr: max by (stream) (tidemark_oplog_headroom_seconds) < 3600
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} would lose history in an outage of {{ $value | humanizeDuration }}."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#oplog-headroom"
      - alert: TidemarkReopening
        expr: sum by (stream, cause) (increase(tidemark_reopens_total{cause!="planned"}[15m])) > 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} keeps reopening its source ({{ $labels.cause }})."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/runbooks.md#{{ $labels.cause }}"
      - alert: TidemarkParkedEvents
        expr: max by (stream) (tidemark_parked_events) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} has {{ $value }} parked events in its dead letter queue."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/parking.md"
      # Parked events also count as a warning. This rule excludes them, because they have the alert above.
      - alert: TidemarkWarning
        expr: max by (stream) (tidemark_warning) == 1 unless on (stream) (tidemark_parked_events > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} has had a warning for 15 minutes. Its status page shows the text."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#warnings"
      - alert: TidemarkGap
        expr: time() - max by (stream) (tidemark_last_gap_timestamp_seconds) < 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} has skipped changes and recorded a gap, so its sink may differ from the source."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/copy.md#after-a-gap"
      - alert: TidemarkReloadFailed
        expr: min by (instance) (tidemark_config_last_reload_successful) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not reload its configuration, and still runs the earlier one."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#a-failed-reload"
