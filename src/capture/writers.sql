-- The lock keys of the transactions that have taken records and are still
-- open, with a "p" if they are prepared.  A template for psprintf(), whose
-- argument is the capture's lock class.
SELECT coalesce(string_agg(objid || CASE WHEN pid IS NULL THEN 'p' ELSE '' END, ' '), '') FROM pg_locks
WHERE locktype = 'advisory' AND classid = %d AND objsubid = 2
	AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
