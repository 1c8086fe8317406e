-- What version 1.0 made in its shared schema for one server's share of a store:
-- each object's kind, type and name.  $1 is the coordinator and the store, and
-- $2 the server's number out of $3.  With $4, the role that made them need not
-- be the present one.  Functions come first, since their names hold their tables'.
SELECT parts[1], type, name
FROM (SELECT 'FUNCTION', oid::regprocedure::text, proname, pronamespace, proowner FROM pg_proc
      UNION ALL
      SELECT 'TABLE', oid::regclass::text, relname, relnamespace, relowner FROM pg_class WHERE relkind = 'r'
      UNION ALL
      SELECT 'COLLATION', oid::regcollation::text, collname, collnamespace, collowner FROM pg_collation)
         AS object(type, name, bare_name, namespace, owner),
     regexp_match(bare_name COLLATE "C", '^(apply|entries|seal|order)_' || $1::text || '_([0-9]+)(_[0-9]+)?$') AS parts
WHERE namespace = to_regnamespace('global_index_shard')
  AND parts[2]::numeric % $3::integer = $2::integer
  AND ({is_ours} OR $4::boolean AND pg_has_role(owner, 'USAGE'))
ORDER BY type <> 'FUNCTION'
