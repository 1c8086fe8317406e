# Configuration for prometheus-sql-exporter.  Put a connection here for each
# database with global indexes, as a member of pg_monitor.
#
# The exporter runs the queries of a job in turn.  Those that wait for other
# servers have jobs of their own, so that a dead one delays no news of it.
jobs:
  - name: global_index
    interval: 15s
    connections: &connections
      - "postgres://prometheus:secret@localhost:5432/shop?sslmode=disable"
    queries:
      # While a query fails or hangs, the exporter serves its old values.
      - &collected
        name: global_index_collected
        help: When the job last ran, in seconds since 1970
        values: [timestamp_seconds]
        query: SELECT extract(epoch FROM now()) AS timestamp_seconds

      - name: global_index_state
        help: 1 for the state that an index is in
        labels: [schema_name, table_name, index_name, state]
        values: [present]
        allow_zero_rows: true
        query: SELECT schema_name, table_name, index_name, state, 1 AS present FROM global_index.indexes

      - name: global_index_activity
        help: The counters of an index, since the server started
        labels: [schema_name, table_name, index_name]
        values: [routed_reads, partitions_skipped, fallbacks, direct_writes, repairs]
        allow_zero_rows: true
        query: |
          SELECT schema_name, table_name, index_name,
                 routed_reads, partitions_skipped, fallbacks, direct_writes, repairs
          FROM global_index.indexes

      - name: global_index_partition
        help: How current an index is for a partition that is foreign, or is not ready
        labels: [schema_name, table_name, index_name, partition_name, server_name, state]
        values: [lag_seconds, backlog, failing]
        allow_zero_rows: true
        query: |
          SELECT schema_name, table_name, index_name, partition_name, coalesce(server_name, '') AS server_name, state,
                 coalesce(extract(epoch FROM lag), 'NaN') AS lag_seconds, backlog,
                 (last_error IS NOT NULL)::int AS failing
          FROM global_index.watermarks
          WHERE server_name IS NOT NULL OR state NOT IN ('ready', 'standby')

      - name: global_index_fallbacks
        help: Reads that had to ask a partition directly, since the server started
        labels: [schema_name, table_name, index_name, partition_name, server_name, reason]
        values: [fallbacks]
        allow_zero_rows: true
        query: |
          SELECT schema_name, table_name, index_name, partition_name, coalesce(server_name, '') AS server_name,
                 reason, fallbacks
          FROM global_index.fallbacks

  - name: global_index_servers
    interval: 1m
    connections: *connections
    queries:
      - *collected

      - name: global_index_entries
        help: The size of an index, and the unique keys that several rows have now
        labels: [schema_name, table_name, index_name]
        values: [size_bytes, duplicates_now]
        allow_zero_rows: true
        query: |
          SELECT schema_name, table_name, index_name, coalesce(size_bytes::float8, 'NaN') AS size_bytes,
                 coalesce(duplicates_now::float8, 'NaN') AS duplicates_now
          FROM global_index.indexes

      - name: global_index_prepared
        help: The transactions that wait, prepared, on a shard
        labels: [server_name, outcome]
        values: [transactions, oldest_seconds]
        allow_zero_rows: true
        query: |
          SELECT server_name, outcome, count(*) AS transactions,
                 coalesce(extract(epoch FROM max(age)), 'NaN') AS oldest_seconds
          FROM global_index.prepared_transactions GROUP BY server_name, outcome

  - name: global_index_advice
    interval: 5m
    connections: *connections
    queries:
      - name: global_index_missing
        help: Statements that asked all partitions for want of an index on these columns
        labels: [schema_name, table_name, columns]
        values: [calls, seconds]
        allow_zero_rows: true
        query: |
          SELECT schema_name, table_name, columns, sum(calls) AS calls, extract(epoch FROM sum(total_time)) AS seconds
          FROM global_index.advice WHERE kind = 'missing_index' GROUP BY schema_name, table_name, columns
