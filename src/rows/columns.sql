-- The columns of table $1 with their base types, and what else decides how this
-- server evaluates an expression.
WITH RECURSIVE attribute(name, oid, typmod) AS (
    SELECT attname, atttypid, atttypmod FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT name, typbasetype, typtypmod FROM attribute JOIN pg_type USING (oid) WHERE typtype = 'd')
SELECT name, oid, typmod, typtype, typname, typnamespace::regnamespace,
       current_setting('server_version_num'), getdatabaseencoding()
FROM attribute JOIN pg_type USING (oid)
WHERE typtype <> 'd'
