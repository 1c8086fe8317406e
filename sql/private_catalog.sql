--
-- Entries, split keys and the catalog are closed to other roles.
--
CREATE ROLE regress_gi_owner;
CREATE ROLE regress_gi_all IN ROLE pg_read_all_data, pg_write_all_data;
CREATE ROLE regress_gi_backup BYPASSRLS IN ROLE pg_read_all_data;
CREATE ROLE regress_gi_report;

-- Default privileges do not reach the extension's objects
DROP EXTENSION global_index;
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO regress_gi_report;
ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO regress_gi_report;
ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO regress_gi_report;
ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO regress_gi_report;
DROP SCHEMA global_index;
CREATE EXTENSION global_index;
SELECT relname FROM pg_class
WHERE relnamespace = 'global_index'::regnamespace AND relkind IN ('r', 'S') AND relacl::text ~ 'report';
SELECT has_schema_privilege('regress_gi_report', 'global_index', 'CREATE') AS creates,
	   has_function_privilege('regress_gi_report', 'global_index.capture_row()', 'EXECUTE') AS captures;
DROP OWNED BY regress_gi_report;

CALL make_t('local');
ALTER TABLE t OWNER TO regress_gi_owner;
INSERT INTO t (s, id, k) SELECT 1, i, 'secret' FROM generate_series(10, 99) i;
CREATE INDEX g ON t USING global (k) WITH (index_partitions = 4);
SELECT FROM global_index.split_key('g', '["secret"]', 3);
ANALYZE;

CREATE VIEW readable WITH (security_invoker) AS
SELECT count(*) FILTER (WHERE (outcome(format('SELECT 1 FROM %s LIMIT 1', oid::regclass))).result = '(1)') AS tables,
	   (SELECT count(*) > 0 FROM pg_stats WHERE schemaname = 'global_index') AS statistics
FROM pg_class WHERE relnamespace = 'global_index'::regnamespace AND relkind = 'r';
SELECT tables > 4 AS tables, statistics FROM readable;

SET ROLE regress_gi_all;
TABLE readable;
SELECT pg_get_indexdef('g'::regclass);
SELECT * FROM global_index.list_splits();
DELETE FROM global_index.store RETURNING id;
INSERT INTO global_index.dumped_splits VALUES ('public.t', 'g', '{{2,ant}}');
SET ROLE regress_gi_backup;
SELECT * FROM global_index.list_splits();
SET ROLE regress_gi_owner;
SELECT * FROM global_index.list_splits();
RESET ROLE;

CREATE VIEW ways AS SELECT count(DISTINCT index_partition) AS ways FROM global_index.locate('public.g'::text::regclass, 'secret');
REINDEX INDEX g;
TABLE ways;

-- A dump of version 1.0 has the keys among the options
DROP INDEX g;
TABLE global_index.split;
CREATE INDEX g ON ONLY t USING global (k) WITH (index_partitions = 4, splits = '{{2,secret}}');
SELECT pg_get_indexdef('g'::regclass), * FROM ways;

-- A later one has them among the data, which comes before the index or after
DROP INDEX g;
INSERT INTO global_index.dumped_splits VALUES ('public.t', 'g', '{{3,secret}}'), ('public.omitted', 'g', '{{3,x}}');
CREATE INDEX g ON ONLY t USING global (k) WITH (index_partitions = 4, has_splits = true);
TABLE ways;
DROP INDEX g;
CREATE INDEX g ON ONLY t USING global (k) WITH (index_partitions = 4, has_splits = true);
TABLE ways;
INSERT INTO global_index.dumped_splits VALUES ('public.t', 'g', '{{4,secret},{2,ant}}');
SELECT * FROM ways, global_index.list_splits();
SELECT same($$SELECT count(*) FROM t WHERE k IN ('ant', 'bee')$$), (SELECT count(*) FROM faults()) AS faults;

DROP VIEW ways, readable;
DROP TABLE t;
TABLE global_index.split;
DROP ROLE regress_gi_owner, regress_gi_all, regress_gi_backup, regress_gi_report;
