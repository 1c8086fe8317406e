-- The users' constraint triggers that can run as late as the commit, as a list
-- for SET CONSTRAINTS, or NULL.  postgres_fdw's snapshot also shows those that
-- have been dropped since, but they have no description.  To describe one of ours
-- could fail, since a janitor may be dropping it.
SELECT string_agg(DISTINCT connamespace::regnamespace || '.' || quote_ident(conname), ', ')
FROM pg_constraint
WHERE contype = 't' AND condeferrable AND has_schema_privilege(connamespace, 'USAGE')
  AND CASE WHEN NOT starts_with((SELECT nspname FROM pg_namespace n WHERE n.oid = connamespace), 'global_index_shard')
	  THEN pg_describe_object(tableoid, oid, 0) IS NOT NULL END
