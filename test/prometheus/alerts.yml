# For "promtool test rules".  Each test lists all alerts that fire at some times.
rule_files: [../../monitoring/global_index.rules.yml]
evaluation_interval: 1m

tests:
  - name: a duplicate raises an alert that clears when it is mended
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0+60x60
      - series: 'sql_global_index_entries{index_name="g", col="duplicates_now"}'
        values: 0 2x9 0x5
      - series: 'sql_global_index_entries{index_name="g", col="size_bytes"}'
        values: 8192x15
    promql_expr_test:
      - eval_time: 2m
        expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexDuplicateKeys"}', value: 1}]
      - eval_time: 12m
        expr: *firing
        exp_samples: []

  - name: an index server is down
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0+60x60
      - series: 'sql_global_index_state{index_name="g", state="unavailable", col="present"}'
        values: 1x4 stale
      - series: 'sql_global_index_partition{index_name="g", partition_name="t1", server_name="s1", state="unavailable", col="failing"}'
        values: 1x10
    promql_expr_test:
      - eval_time: 3m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexServerUnavailable"}', value: 1}]
      - eval_time: 8m
        expr: *firing
        exp_samples: []

  - name: a failover is passive for a moment, and a fenced coordinator for good
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0+60x60
      - series: 'sql_global_index_state{index_name="g", state="passive", col="present"}'
        values: 1 stale _x3 1x10
    promql_expr_test:
      - eval_time: 3m
        expr: *firing
        exp_samples: []
      - eval_time: 9m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexPassive"}', value: 1}]

  - name: an interrupted build
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0+60x60
      - series: 'sql_global_index_state{index_name="g", state="invalid", col="present"}'
        values: 1x20
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples: []
      - eval_time: 16m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexInvalid"}', value: 1}]

  - name: a partition that never gets ready
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0+60x60
      - series: 'sql_global_index_partition{index_name="g", partition_name="t1", server_name="s1", state="building", col="failing"}'
        values: 0x19 stale
      - series: 'sql_global_index_partition{index_name="g", partition_name="t1", server_name="s1", state="catching_up", col="failing"}'
        values: _x20 0x20
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples: []
      - eval_time: 31m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexNotReady"}', value: 1}]

  - name: a dead shard raises one alert, however many partitions it has
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0+60x60
      - series: 'sql_global_index_partition{index_name="g", partition_name="t1", server_name="s1", state="ready", col="failing"}'
        values: 1x9 0x5
      - series: 'sql_global_index_partition{index_name="g", partition_name="t2", server_name="s1", state="ready", col="failing"}'
        values: 1x9 0x5
      - series: 'sql_global_index_partition{index_name="g", partition_name="t1", server_name="s1", state="ready", col="lag_seconds"}'
        values: 100+60x9 0x5
    promql_expr_test:
      - eval_time: 3m
        expr: *firing
        exp_samples: []
      - eval_time: 8m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexShardFailing"}', value: 1}]
      - eval_time: 11m
        expr: *firing
        exp_samples: []

  - name: the worker falls behind, by time and then by changes
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0+60x60
      - series: 'sql_global_index_partition{index_name="g", partition_name="t1", server_name="s1", state="ready", col="failing"}'
        values: 0x30
      - series: 'sql_global_index_partition{index_name="g", partition_name="t1", server_name="s1", state="ready", col="lag_seconds"}'
        values: 90x9 1x20
      - series: 'sql_global_index_partition{index_name="g", partition_name="t1", server_name="s1", state="ready", col="backlog"}'
        values: 0x14 200000x15
    promql_expr_test:
      - eval_time: 6m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexLagging"}', value: 1}]
      - eval_time: 12m
        expr: *firing
        exp_samples: []
      - eval_time: 21m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexLagging"}', value: 1}]

  - name: reads fall back seldom, and then often
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0+60x60
      - series: 'sql_global_index_state{index_name="g", state="ready", col="present"}'
        values: 1x60
      - series: 'sql_global_index_activity{index_name="g", col="routed_reads"}'
        values: 0+100x60
      - series: 'sql_global_index_activity{index_name="g", col="fallbacks"}'
        values: 0+5x29 150+300x30
    promql_expr_test:
      - eval_time: 28m
        expr: *firing
        exp_samples: []
      - eval_time: 50m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexFallbacks"}', value: 1}]

  - name: a standby raises no alert
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0+60x60
      - series: 'sql_global_index_state{index_name="g", state="standby", col="present"}'
        values: 1x60
      - series: 'sql_global_index_partition{index_name="g", partition_name="t1", server_name="s1", state="standby", col="failing"}'
        values: 0x60
      - series: 'sql_global_index_partition{index_name="g", partition_name="t1", server_name="s1", state="standby", col="lag_seconds"}'
        values: 900x60
      - series: 'sql_global_index_activity{index_name="g", col="routed_reads"}'
        values: 0+100x60
      - series: 'sql_global_index_activity{index_name="g", col="fallbacks"}'
        values: 0+3200x60
    promql_expr_test:
      - eval_time: 50m
        expr: *firing
        exp_samples: []

  - name: a prepared transaction stays
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0+60x60
      - series: 'sql_global_index_prepared{server_name="s1", outcome="unknown", col="oldest_seconds"}'
        values: 0+60x9 stale
    promql_expr_test:
      - eval_time: 2m
        expr: *firing
        exp_samples: []
      - eval_time: 6m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexPreparedTransaction"}', value: 1}]
      - eval_time: 11m
        expr: *firing
        exp_samples: []

  - name: the exporter hangs
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0x30
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples: []
      - eval_time: 25m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexMetricsStale"}', value: 1}]

  - name: a query of the exporter fails
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0+60x60
      - series: 'sql_exporter_last_scrape_failed{sql_job="global_index_servers"}'
        values: 1x14 0x5
    promql_expr_test:
      - eval_time: 12m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexMetricsStale"}', value: 1}]
      - eval_time: 16m
        expr: *firing
        exp_samples: []

  - name: the exporter is gone
    interval: 1m
    input_series:
      - series: 'sql_global_index_collected{sql_job="global_index"}'
        values: 0 stale
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples: [{labels: '{alertname="GlobalIndexMetricsStale"}', value: 1}]
