# Alerts for Prometheus, on the metrics of global_index.exporter.yml.
groups:
  - name: global_index
    rules:
      - alert: GlobalIndexDuplicateKeys
        expr: sql_global_index_entries{col="duplicates_now"} > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} keys of unique index {{ $labels.index_name }} are on several rows. global_index.verify() lists them."

      - alert: GlobalIndexServerUnavailable
        expr: sql_global_index_state{state="unavailable"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "An index server of {{ $labels.index_name }} is down. Reads ask every shard, and writes that need it fail."

      - alert: GlobalIndexPassive
        expr: sql_global_index_state{state="passive"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Another coordinator owns shards of {{ $labels.index_name }}. Writes that need a unique check fail."

      - alert: GlobalIndexInvalid
        expr: sql_global_index_state{state="invalid"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The build of {{ $labels.index_name }} was interrupted. Reindex it, or drop it."

      # A partition that goes from one of these states to the other stays pending.
      - alert: GlobalIndexNotReady
        expr: count without (partition_name, server_name, state) (sql_global_index_partition{col="failing", state=~"building|catching_up"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.index_name }} have been asked directly for half an hour."

      - alert: GlobalIndexShardFailing
        expr: count without (schema_name, table_name, index_name, partition_name, state) (sql_global_index_partition{col="failing", state=~"ready|building|catching_up"} > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Global indexes cannot follow server {{ $labels.server_name }}. See last_error in global_index.watermarks."

      - alert: GlobalIndexLagging
        expr: |
          max without (partition_name, state, col) (
            (sql_global_index_partition{col="lag_seconds", state="ready"} > 60 or sql_global_index_partition{col="backlog", state="ready"} > 100000)
            unless ignoring (col) sql_global_index_partition{col="failing"} > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.index_name }} is falling behind server {{ $labels.server_name }}, whose change log grows."

      - alert: GlobalIndexFallbacks
        expr: |
          rate(sql_global_index_activity{col="fallbacks"}[5m]) / ignoring (col) rate(sql_global_index_activity{col="routed_reads"}[5m]) > 0.5
          and ignoring (state, col) sql_global_index_state{state="ready"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Reads of {{ $labels.index_name }} often ask partitions directly. global_index.fallbacks says which, and why."

      - alert: GlobalIndexPreparedTransaction
        expr: max without (outcome) (sql_global_index_prepared{col="oldest_seconds"}) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A commit is not finished on server {{ $labels.server_name }}, and keeps its rows locked. See global_index.prepared_transactions."

      - alert: GlobalIndexMetricsStale
        expr: |
          max by (instance, host, database) (
            time() - sql_global_index_collected > 600 or sql_exporter_last_scrape_failed{sql_job=~"global_index.*"} > 0)
          or absent(sql_global_index_collected)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The metrics of global indexes are missing or old, so the other alerts cannot be relied on."
