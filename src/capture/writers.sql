-- The lock keys of the transactions that have taken records and are still
-- open.  A template for psprintf(), whose argument is the capture's lock class.
SELECT coalesce(string_agg(objid::text, ' '), '') FROM pg_locks
WHERE locktype = 'advisory' AND classid = %d AND objsubid = 2
	AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
