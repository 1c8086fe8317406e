-- For column $2 of table $1: the equality operator of its type's default B-tree
-- operator class, and the type's name.  A type that has no class of its own, as
-- an array, uses one in pg_catalog.  There is a row also for a missing column,
-- which the statement that needs these then reports.
WITH RECURSIVE type(oid, depth) AS (
    SELECT atttypid, 0 FROM pg_attribute WHERE attrelid = $1::regclass AND attname = $2
    UNION ALL
    SELECT typbasetype, depth + 1 FROM type JOIN pg_type USING (oid) WHERE typtype = 'd')
SELECT coalesce((SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
                 FROM type JOIN pg_opclass ON opcintype = type.oid
                 JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype) = (opcfamily, opcintype, opcintype)
                 JOIN pg_operator ON pg_operator.oid = amopopr
                 WHERE opcdefault AND opcmethod = 403 AND amopstrategy = 3
                 ORDER BY depth DESC LIMIT 1), 'OPERATOR(pg_catalog.=)'),
       coalesce((SELECT format_type(oid, -1) FROM type WHERE depth = 0), 'text')
