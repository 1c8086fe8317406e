-- A row if this session has locked the table named $1 against all others.
SELECT FROM pg_catalog.pg_locks
WHERE pid = pg_catalog.pg_backend_pid() AND mode = 'AccessExclusiveLock'
  AND relation = pg_catalog.to_regclass($1)
