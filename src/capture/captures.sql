-- The captures that a coordinator, $1, owns in this database
SELECT substr(relname, length('state_') + 1), definition->>'partition', definition->>'source'
FROM (SELECT relname, obj_description(oid, 'pg_class')::jsonb AS definition
	  FROM pg_class
	  WHERE relnamespace = to_regnamespace('global_index_shard') AND relkind = 'r'
		AND relname ~ '^state_[0-9a-f]{16}$' AND pg_has_role(relowner, 'USAGE')
	  OFFSET 0) AS capture
WHERE definition->>'owner' = $1
