-- What the present role has of the stores of coordinator $1: the store's number,
-- the kind and the name.  Tokens come first, and schemas last.  Version 1.0 had
-- its objects in one shared schema.
WITH home AS (
    SELECT oid AS namespace, nspname AS schema, nspowner
    FROM pg_namespace
    WHERE nspname COLLATE "C" ~ ('^global_index_shard(_' || $1::text || '_[0-9]+_[0-9]+)?$'))
SELECT parts[2]::integer, parts[1], name
FROM (SELECT relname, schema || '.' || relname, relowner
      FROM pg_class JOIN home ON namespace = relnamespace WHERE relkind = 'r'
      UNION ALL
      SELECT collname, schema || '.' || collname, collowner
      FROM pg_collation JOIN home ON namespace = collnamespace
      UNION ALL
      SELECT schema, schema, nspowner FROM home) AS object(bare_name, name, owner),
     regexp_match(bare_name COLLATE "C",
                  '^(seal|entries|order|global_index_shard)_' || $1 || '_([0-9]+)_[0-9_]+$') AS parts
WHERE parts IS NOT NULL AND {is_ours}
ORDER BY array_position(ARRAY['seal', 'entries', 'order', 'global_index_shard'], parts[1])
