-- The users' constraint triggers that can run as late as the commit, as a list
-- for SET CONSTRAINTS, or NULL
SELECT string_agg(DISTINCT connamespace::regnamespace || '.' || quote_ident(conname), ', ')
FROM pg_constraint
WHERE contype = 't' AND condeferrable AND has_schema_privilege(connamespace, 'USAGE')
  AND NOT starts_with(connamespace::regnamespace::text, 'global_index_shard')
