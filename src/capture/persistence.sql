-- LOGGED or UNLOGGED, if a capture's tables have to be made that.  A template
-- for format(), whose argument is the capture's schema.
--
-- Logical decoding passes over unlogged tables, whatever the publication or the
-- plug-in, and can begin at any moment where wal_level allows it.  Elsewhere
-- they are logged, which spares a reconciliation after each crash.  PostgreSQL
-- refuses the change for a table that a publication lists.
SELECT CASE relpersistence WHEN 'p' THEN 'UNLOGGED' ELSE 'LOGGED' END
FROM pg_class
WHERE oid = to_regclass('%1$s.log') AND (relpersistence = 'p') = (current_setting('wal_level') = 'logical')
  AND NOT EXISTS (SELECT FROM pg_publication_rel WHERE prrelid IN (to_regclass('%1$s.log'), to_regclass('%1$s.state')))
