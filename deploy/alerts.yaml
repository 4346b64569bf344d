# Prometheus alert rules. Add this file to `rule_files`.
groups:
  - name: wasmweir
    rules:
      - alert: WasmweirDown
        expr: up{job=~".*wasmweir.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: WasmweirPartitionHalted
        expr: wasmweir_partition_state{state="halted"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }}[{{ $labels.partition }}] is halted. /status has the cause; deploy a fixed module or send SIGHUP."
      - alert: WasmweirPartitionStalled
        expr: wasmweir_partition_state{state="stalled"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }}[{{ $labels.partition }}] is stalled on a sink, a broker or a registry. /status has the cause."
      - alert: WasmweirLagHigh
        expr: wasmweir_partition_lag_seconds > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }}[{{ $labels.partition }}] is {{ $value | humanizeDuration }} behind."
      - alert: WasmweirPoisonRateHigh
        expr: >-
          sum without (outcome, stage) (rate(wasmweir_records_total{outcome="poison"}[5m]))
          / rate(wasmweir_records_in_total[5m]) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records on {{ $labels.instance }} are poison."
      - alert: WasmweirCommitsFailing
        expr: rate(wasmweir_failed_commits_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Offset commits keep failing on {{ $labels.instance }}."
      - alert: WasmweirRebalancesFrequent
        expr: increase(wasmweir_rebalances_total[15m]) > 10
        labels: { severity: warning }
        annotations:
          summary: "Partitions keep being revoked from {{ $labels.instance }}."
      # A reset at startup precedes the first scrape, so the counter does not increase.
      - alert: WasmweirOffsetReset
        expr: >-
          increase(wasmweir_offsets_out_of_range_total[1h]) > 0
          or wasmweir_offsets_out_of_range_total > 0 unless wasmweir_offsets_out_of_range_total offset 1h
        labels: { severity: critical }
        annotations:
          summary: "An offset was reset on {{ $labels.instance }}, so records may have been skipped or repeated."
      - alert: WasmweirSwapFailed
        expr: increase(wasmweir_swaps_total{result!="done"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A new module did not take over on {{ $labels.instance }}. The log has the cause."
      - alert: WasmweirTableErrors
        expr: increase(wasmweir_table_errors_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The lookup table {{ $labels.table }} on {{ $labels.instance }} has failed to reload, or has invalid records."
