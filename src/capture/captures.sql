-- The captures that a coordinator, $1, owns in this database: the id, the
-- partition and its source, whether it guards any column, and whether it is
-- still where format 1.0 had it.
SELECT id, definition->>'partition', definition->>'source', definition->>'guarded' <> '{}', is_old
FROM (SELECT right(CASE WHEN is_old THEN relname ELSE nspname END, 16) AS id, is_old,
			 obj_description(c.oid, 'pg_class')::jsonb AS definition
	  FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid,
		   LATERAL (SELECT nspname = 'global_index_shard') AS format(is_old)
	  WHERE starts_with(nspname, 'global_index_shard') AND relkind = 'r' AND pg_has_role(relowner, 'USAGE')
		AND nspname || '.' || relname ~ '^global_index_shard(_[0-9a-f]{16}[.]state|[.]state_[0-9a-f]{16})$'
	  OFFSET 0) AS capture
WHERE definition->>'owner' = $1
