-- On a publisher: a relation whose updates or deletes are published under a
-- table's name, and whose replica identity lacks one of some columns.
-- To be filled in: the publications, the schema, the table and the columns.
SELECT leaf.oid::pg_catalog.regclass::text
FROM pg_catalog.pg_publication p
     JOIN pg_catalog.pg_publication_tables t USING (pubname)
     JOIN pg_catalog.pg_namespace n ON n.nspname = t.schemaname
     JOIN pg_catalog.pg_class root ON (root.relnamespace, root.relname) = (n.oid, t.tablename)
     JOIN pg_catalog.pg_class leaf
       ON leaf.oid = root.oid OR leaf.oid IN (SELECT relid FROM pg_catalog.pg_partition_tree(root.oid))
     JOIN pg_catalog.pg_index i ON i.indexrelid = pg_catalog.pg_get_replica_identity_index(leaf.oid)
WHERE p.pubname IN (%s) AND (p.pubupdate OR p.pubdelete)
  AND t.schemaname = %s AND t.tablename = %s AND leaf.relkind = 'r'
  AND EXISTS (SELECT FROM pg_catalog.pg_attribute
              WHERE attrelid = leaf.oid AND attname IN (%s)
                AND attnum <> ALL (i.indkey[0:i.indnkeyatts - 1]))
ORDER BY 1 LIMIT 1
