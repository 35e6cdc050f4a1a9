# Alerts for tidemark. Scrape every process, standbys too. docs/monitoring.md explains the metrics.
# If you keep the manual elsewhere, change the start of each runbook_url.
groups:
  - name: tidemark
    rules:
      - alert: TidemarkHalted
        expr: max by (stream, cause) (tidemark_state{state=~"halted|stopped", cause!=""}) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} has stopped for {{ $labels.cause }}, and needs an operator."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/runbooks.md#{{ $labels.cause }}"
      - alert: TidemarkBlocked
        expr: max by (stream, cause) (tidemark_state{state="blocked"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} is held and does not advance ({{ $labels.cause }}). Its status page says on what."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/runbooks.md#{{ $labels.cause }}"
      # Not by cause, since one outage can show as several in turn.
      - alert: TidemarkRecovering
        expr: max by (stream) (tidemark_state{state=~"recovering|new"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} has been retrying a fault for five minutes."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/runbooks.md#recovering"
      # A process whose last stream halts exits, and then has no metrics to say so.
      - alert: TidemarkAbsent
        expr: absent(tidemark_state{state!="standby"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No process that is scraped holds any stream."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#no-holder"
      - alert: TidemarkNoHolder
        expr: max by (stream) (max_over_time(tidemark_state[1h])) unless on (stream) (tidemark_state{state!="standby"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No process that is scraped holds {{ $labels.stream }}."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#no-holder"
      - alert: TidemarkLagging
        expr: max by (stream) (tidemark_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} is {{ $value | humanizeDuration }} behind."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#lag"
      - alert: TidemarkHistoryAtRisk
        expr: max by (stream) (tidemark_oplog_headroom_seconds) < (max by (stream) (tidemark_lag_seconds) > 60)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} has used over half of the oplog, and has {{ $value | humanizeDuration }} left."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#oplog-headroom"
      # The wait lets the oplog of a new replica set grow.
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
          summary: "{{ $labels.stream }} keeps reopening its source for {{ $labels.cause }}."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/runbooks.md#{{ $labels.cause }}"
      - alert: TidemarkParkedEvents
        expr: max by (stream) (tidemark_parked_events) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} has {{ $value }} parked events."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/parking.md"
      # Parked events are a warning too, and have the alert above.
      - alert: TidemarkWarning
        expr: max by (stream) (tidemark_warning) == 1 unless on (stream) (tidemark_parked_events > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} has had a warning for 15 minutes. Its status page gives it."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/monitoring.md#warnings"
      - alert: TidemarkGap
        expr: time() - max by (stream) (tidemark_last_gap_timestamp_seconds) < 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} has passed a gap, so its sink may differ from the source."
          runbook_url: "https://github.com/tidemark-cdc/tidemark/blob/main/docs/copy.md#after-a-gap"
