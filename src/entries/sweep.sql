-- The objects of one coordinator's stores that the present role may drop: the
-- store's number, the kind and the name.  Seals come first, collations last.
SELECT parts[2]::integer, parts[1], schema || '.' || name
FROM (SELECT relname, relnamespace, relowner FROM pg_class WHERE relkind = 'r'
      UNION ALL
      SELECT collname, collnamespace, collowner FROM pg_collation) AS object(name, namespace, owner)
     JOIN (SELECT oid, nspname FROM pg_namespace WHERE nspname = $1) AS home(namespace, schema) USING (namespace),
     regexp_match(name COLLATE "C", '^(seal|entries|order)_' || $2 || '_([0-9]+)_[0-9_]+$') AS parts
WHERE parts IS NOT NULL AND pg_has_role(owner, 'USAGE')
ORDER BY array_position(ARRAY['seal', 'entries', 'order'], parts[1])
