-- The columns of the primary key of the table named $1, in order.  A deferrable
-- key does not count: it lets two rows share a value for a while.
SELECT a.attname
FROM pg_catalog.pg_index i,
	 pg_catalog.generate_series(0, i.indnkeyatts - 1) n,
	 pg_catalog.pg_attribute a
WHERE i.indrelid = $1::pg_catalog.regclass AND i.indisprimary AND i.indimmediate
  AND a.attrelid = i.indrelid AND a.attnum = i.indkey[n]
ORDER BY n
