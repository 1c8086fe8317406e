-- The transactions that hold a lock of one of the modes $2 on the table $1 or on
-- a partition of it, and that are among $3 unless that is null; and a process
-- of theirs, which a prepared transaction does not have.
SELECT array_agg(DISTINCT virtualtransaction), min(pid) FROM pg_locks
WHERE locktype = 'relation' AND granted AND mode = ANY ($2::text[])
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND (virtualtransaction = ANY ($3::text[])) IS NOT FALSE
  AND to_regclass($1) IN (SELECT relation UNION ALL SELECT relid FROM pg_partition_ancestors(relation))
