-- Whether the token's table $1 exists; a description of where the tables $2 are stored,
-- which is null if one is missing; and whether they all have row security.
-- Restoring a dump changes the description, and so does TRUNCATE.
SELECT to_regclass($1) IS NOT NULL,
       CASE WHEN count(filenode) = count(*) THEN
           ({cluster}) || ' ' ||
           coalesce(string_agg(filenode::text, ' ' ORDER BY name), '')
       END,
       bool_and((SELECT relrowsecurity FROM pg_class WHERE oid = to_regclass(name)))
FROM unnest($2::text[]) AS name, pg_relation_filenode(to_regclass(name)) AS filenode
