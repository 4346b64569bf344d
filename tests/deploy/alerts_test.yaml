# In each test, the alert must fire for the instance `failing` and not for `healthy`.
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: 'up{job="wasmweir",instance="failing"}'
        values: 1 0x20
      - series: 'up{job="wasmweir",instance="healthy"}'
        values: 1x4 0 1x15
    alert_rule_test:
      - alertname: WasmweirDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: wasmweir, instance: failing }
            exp_annotations:
              summary: "failing cannot be scraped."
  - interval: 1m
    input_series:
      - series: 'wasmweir_partition_state{job="wasmweir",instance="failing",topic="payments",partition="3",state="halted"}'
        values: 0x3 1x10
      - series: 'wasmweir_partition_state{job="wasmweir",instance="healthy",topic="payments",partition="3",state="halted"}'
        values: 1 0x10
    alert_rule_test:
      - alertname: WasmweirPartitionHalted
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: wasmweir, instance: failing, topic: payments, partition: "3", state: halted }
            exp_annotations:
              summary: "payments[3] is halted. /status has the cause; deploy a fixed module or send SIGHUP."
  - interval: 1m
    input_series:
      - series: 'wasmweir_partition_state{job="wasmweir",instance="failing",topic="payments",partition="3",state="stalled"}'
        values: 1x10
      - series: 'wasmweir_partition_state{job="wasmweir",instance="healthy",topic="payments",partition="3",state="stalled"}'
        values: 0x3 1x10
    alert_rule_test:
      - alertname: WasmweirPartitionStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, job: wasmweir, instance: failing, topic: payments, partition: "3", state: stalled }
            exp_annotations:
              summary: "payments[3] is stalled on a sink, a broker or a registry. /status has the cause."
  - interval: 1m
    input_series:
      - series: 'wasmweir_partition_lag_seconds{job="wasmweir",instance="failing",topic="payments",partition="3"}'
        values: 600x20
      - series: 'wasmweir_partition_lag_seconds{job="wasmweir",instance="healthy",topic="payments",partition="3"}'
        values: 600x5 20x15
    alert_rule_test:
      - alertname: WasmweirLagHigh
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: wasmweir, instance: failing, topic: payments, partition: "3" }
            exp_annotations:
              summary: "payments[3] is 10m 0s behind."
  - interval: 1m
    input_series:
      - series: 'wasmweir_records_total{job="wasmweir",instance="failing",outcome="poison",stage="step 1"}'
        values: 0+50x20
      - series: 'wasmweir_records_total{job="wasmweir",instance="healthy",outcome="poison",stage="step 1"}'
        values: 0+5x20
      - series: 'wasmweir_records_in_total{job="wasmweir",instance="failing"}'
        values: 0+1000x20
      - series: 'wasmweir_records_in_total{job="wasmweir",instance="healthy"}'
        values: 0+1000x20
    alert_rule_test:
      - alertname: WasmweirPoisonRateHigh
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: wasmweir, instance: failing }
            exp_annotations:
              summary: "5% of the records on failing are poison."
  - interval: 1m
    input_series:
      - series: 'wasmweir_failed_commits_total{job="wasmweir",instance="failing"}'
        values: 0+10x20
      - series: 'wasmweir_failed_commits_total{job="wasmweir",instance="healthy"}'
        values: 0x7 1x10
    alert_rule_test:
      - alertname: WasmweirCommitsFailing
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: warning, job: wasmweir, instance: failing }
            exp_annotations:
              summary: "Offset commits keep failing on failing."
  - interval: 1m
    input_series:
      - series: 'wasmweir_rebalances_total{job="wasmweir",instance="failing"}'
        values: 0+2x20
      - series: 'wasmweir_rebalances_total{job="wasmweir",instance="healthy"}'
        values: 0x7 3x10
    alert_rule_test:
      - alertname: WasmweirRebalancesFrequent
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: wasmweir, instance: failing }
            exp_annotations:
              summary: "Partitions keep being revoked from failing."
  - interval: 1m
    input_series:
      - series: 'wasmweir_offsets_out_of_range_total{job="wasmweir",instance="failing"}'
        values: 1x70 2x10
      - series: 'wasmweir_offsets_out_of_range_total{job="wasmweir",instance="healthy"}'
        values: 1x80
    alert_rule_test:
      - alertname: WasmweirOffsetReset
        eval_time: 75m
        exp_alerts:
          - exp_labels: { severity: critical, job: wasmweir, instance: failing }
            exp_annotations:
              summary: "An offset was reset on failing, so records may have been skipped or repeated."
  # A reset before the first scrape.
  - interval: 1m
    input_series:
      - series: 'wasmweir_offsets_out_of_range_total{job="wasmweir",instance="failing"}'
        values: 1x10
      - series: 'wasmweir_offsets_out_of_range_total{job="wasmweir",instance="healthy"}'
        values: 0x10
    alert_rule_test:
      - alertname: WasmweirOffsetReset
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: wasmweir, instance: failing }
            exp_annotations:
              summary: "An offset was reset on failing, so records may have been skipped or repeated."
  - interval: 1m
    input_series:
      - series: 'wasmweir_swaps_total{job="wasmweir",instance="failing",result="refused"}'
        values: 0x3 1x10
      - series: 'wasmweir_swaps_total{job="wasmweir",instance="healthy",result="refused"}'
        values: 1x13
    alert_rule_test:
      - alertname: WasmweirSwapFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: wasmweir, instance: failing, result: refused }
            exp_annotations:
              summary: "A new module did not take over on failing. The log has the cause."
  - interval: 1m
    input_series:
      - series: 'wasmweir_table_errors_total{job="wasmweir",instance="failing",table="customers"}'
        values: 0x3 1x10
      - series: 'wasmweir_table_errors_total{job="wasmweir",instance="healthy",table="customers"}'
        values: 1x13
    alert_rule_test:
      - alertname: WasmweirTableErrors
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: wasmweir, instance: failing, table: customers }
            exp_annotations:
              summary: "The lookup table customers on failing has failed to reload, or has invalid records."
