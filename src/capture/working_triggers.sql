-- The versions of those triggers of a capture that are in working order, on its
-- table and all partitions of that.  A template for format(), whose arguments are
-- the capture's schema, its id, and the table.
SELECT array_agg(concat_ws(':', tgrelid, t.xmin, relfilenode) ORDER BY t.oid)
FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid
WHERE tgrelid = ANY (ARRAY(SELECT to_regclass(%3$L) UNION SELECT relid FROM pg_partition_tree(to_regclass(%3$L))))
  AND starts_with(tgname, 'global_index_%2$s') AND tgfoid = to_regprocedure('%1$s.capture()') AND tgenabled = 'A'
  AND relkind IN ('r', 'p') AND relpersistence = 'p'
  AND NOT (relkind = 'r' AND relhassubclass AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))
