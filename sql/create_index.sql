-- CREATE INDEX: its clauses, and what it refuses.
CALL make_t('mixed');

CREATE VIEW definitions AS
SELECT indexdef FROM pg_indexes
WHERE schemaname = 'public' AND indexdef LIKE '%USING global%' ORDER BY indexname;

-- Every clause
CREATE UNIQUE INDEX g ON t USING global (lower(k) COLLATE "POSIX" DESC NULLS LAST, n NULLS FIRST)
	INCLUDE (note) NULLS NOT DISTINCT WITH (direct_writes = accept) WHERE live;
CREATE INDEX ON t USING global (n) WITH (MODE = 'Async', row_key = ' ID,S ', max_staleness = '1 min');
CREATE INDEX CONCURRENTLY IF NOT EXISTS g2 ON t USING GLOBAL (k, n)
	WITH (index_partitions = 3, hash_columns = 'k');
CREATE INDEX IF NOT EXISTS g ON t USING global (note);
CREATE INDEX CONCURRENTLY IF NOT EXISTS g2 ON t USING global (note);
CREATE INDEX g ON t USING global (note);
COMMENT ON INDEX g IS 'names';
\d t
\d t1
SELECT obj_description('g'::regclass);
CALL wait_ready();
SELECT index_name, mode, is_unique, state FROM global_index.indexes ORDER BY 1;
SELECT contacted($$SELECT * FROM t WHERE k = 'bee' AND n = 20$$);
INSERT INTO t VALUES (1, 4, NULL, NULL), (3, 4, NULL, NULL);
SELECT faults();

-- LIKE copies the index; on a table without partitions, as a B-tree
DROP INDEX t_n_idx, g2;
CREATE TABLE parted (LIKE t INCLUDING ALL) PARTITION BY LIST (s);
CREATE TABLE parted1 PARTITION OF parted FOR VALUES IN (1);
CREATE TABLE parted2 PARTITION OF parted FOR VALUES IN (2);
INSERT INTO parted VALUES (1, 1, 'ant', 1), (2, 2, 'ANT', 1);
CREATE TABLE plain (LIKE t INCLUDING INDEXES);
SELECT indexdef FROM pg_indexes WHERE tablename IN ('parted', 'plain') ORDER BY tablename;
DROP INDEX g;

-- Tables that cannot have one
CREATE INDEX ON t1 USING global (k);
CREATE INDEX ON t2 USING global (k);
CREATE INDEX ON definitions USING global (indexdef);
CREATE TEMP TABLE temporary (s int PRIMARY KEY) PARTITION BY LIST (s);
CREATE INDEX ON temporary USING global (s);
CREATE TABLE outermost (LIKE t) PARTITION BY LIST (n);
ALTER TABLE outermost ATTACH PARTITION parted DEFAULT;

-- Partitions that cannot be under one
CREATE UNLOGGED TABLE parted3 PARTITION OF parted FOR VALUES IN (3);
ALTER TABLE parted1 SET UNLOGGED;
CREATE FOREIGN DATA WRAPPER other;
CREATE SERVER elsewhere FOREIGN DATA WRAPPER other;
CREATE FOREIGN TABLE parted3 PARTITION OF parted FOR VALUES IN (3) SERVER elsewhere;
DROP TABLE parted, plain;
CREATE FOREIGN TABLE t4 PARTITION OF t FOR VALUES IN (4) SERVER elsewhere;
CREATE INDEX ON t USING global (k);
DROP FOREIGN TABLE t4;

-- Keys
CREATE INDEX ON t USING global (missing);
CREATE INDEX ON t USING global (ctid);
CREATE INDEX ON t USING global (point(n, n));
CREATE INDEX ON t USING global ((t IS NULL));
CREATE INDEX ON t USING global ((random()));

-- Options
CREATE INDEX ON t USING global (k) WITH (fillfactor = 50);
CREATE INDEX ON t USING global (k) WITH (mode = 'later');
CREATE INDEX ON t USING global (k) WITH (max_staleness = 5);
CREATE UNIQUE INDEX ON t USING global (k) WITH (mode = async);
CREATE UNIQUE INDEX ON t USING global (k) WITH ("unique" = false);
CREATE INDEX ON t USING global (k, n) WITH (index_partitions = 2);
CREATE INDEX ON t USING global (k, n) WITH (index_partitions = 2, hash_columns = 'n');
CREATE INDEX ON t USING global ((n::bit(8))) WITH (index_partitions = 2);
CREATE INDEX ON t USING global (k) WITH (servers = 'nowhere');
CREATE INDEX ON t USING global (k) WITH (servers = 'elsewhere');
CREATE INDEX ON t USING global (k) WITH (servers = 'shard1');

-- The row key
CREATE INDEX ON t USING global (k) WITH (row_key = 'missing');
CREATE TABLE t4 PARTITION OF t FOR VALUES IN (4);
CREATE INDEX ON t USING global (k);
ALTER TABLE t4 ADD PRIMARY KEY (id);
CREATE INDEX ON t USING global (k);
ALTER TABLE t4 DROP CONSTRAINT t4_pkey;
INSERT INTO t4 VALUES (4, 1, 'dog'), (4, 1, 'eel');
CREATE INDEX ON t USING global (k) WITH (row_key = 's, id');
CREATE INDEX ON t USING global (k) WITH (row_key = 's, id, k, n');
DROP TABLE t4;

-- A shard's primary key is read through the foreign table's column names
CREATE TABLE u (s int, "User Id" int, k text) PARTITION BY LIST (s);
CREATE FOREIGN TABLE u1 PARTITION OF u FOR VALUES IN (1) SERVER shard1;
CREATE INDEX ON u USING global (k);
SELECT on_shard('shard1', 'CREATE TABLE u1 (s int, uid int PRIMARY KEY, k text)');
CREATE INDEX ON u USING global (k);
ALTER FOREIGN TABLE u1 ALTER "User Id" OPTIONS (column_name 'uid');
CREATE INDEX ON u USING global (k);
SELECT label FROM pg_seclabels WHERE objoid = 'u'::regclass;
DROP TABLE u;

-- A build sees what its own transaction has copied in
BEGIN;
COPY t (s, id, k) FROM stdin (FORMAT csv);
3,4,ant
\.
CREATE UNIQUE INDEX g ON t USING global (k);
ROLLBACK;

-- A duplicate is named
INSERT INTO t VALUES (3, 4, 'ant');
CREATE UNIQUE INDEX g ON t USING global (k);

-- A concurrent build that fails leaves an invalid index, as with a B-tree
CREATE UNIQUE INDEX CONCURRENTLY g ON t USING global (k);
SELECT indisvalid FROM pg_index WHERE indexrelid = 'g'::regclass;
SELECT id FROM t WHERE k = 'ant' ORDER BY id;
REINDEX INDEX CONCURRENTLY g;
DELETE FROM t WHERE id = 4;
REINDEX INDEX CONCURRENTLY g;
SELECT indisvalid FROM pg_index WHERE indexrelid = 'g'::regclass;
SELECT contacted($$SELECT * FROM t WHERE k = 'cat'$$);

-- A definition copied from pg_indexes is built where the shards are ours
CREATE INDEX g2 ON ONLY t USING global (n);
SELECT contacted('SELECT * FROM t WHERE n = 20');
SELECT faults();
DROP INDEX g, g2;

-- Where no index can be created
BEGIN;
CREATE INDEX CONCURRENTLY ON t USING global (k);
ROLLBACK;
BEGIN READ ONLY;
CREATE INDEX ON t USING global (k);
ROLLBACK;
CREATE ROLE regress_gi_stranger;
SET ROLE regress_gi_stranger;
CREATE INDEX ON t USING global (k);
RESET ROLE;

-- Neither those failures nor a rollback leave anything behind
BEGIN;
CREATE INDEX g ON t USING global (k);
ROLLBACK;
TABLE definitions;
SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'GlobalIndex%';
SELECT count(*) FROM pg_class WHERE relname LIKE 'entries\_%';
CALL wait_until($$NOT EXISTS (SELECT FROM shards, ask_shard(name,
	'SELECT tgname FROM pg_trigger UNION ALL
	 SELECT nspname FROM pg_namespace WHERE nspname ~ ''^global_index_shard'''))$$);

-- What pg_dump writes gives a valid index that leaves the shards alone
CREATE INDEX g ON ONLY public.t USING global (k) WITH ("unique" = 'true', row_key = 's, id');
SELECT indisvalid FROM pg_index WHERE indexrelid = 'g'::regclass;
SELECT partition_name, state FROM global_index.watermarks ORDER BY 1;
ALTER TABLE t ALTER k TYPE varchar(20) COLLATE "POSIX";
CREATE INDEX g2 ON t USING global (n);
CREATE FOREIGN TABLE t4 PARTITION OF t FOR VALUES IN (4) SERVER shard1 OPTIONS (table_name 'u1');
SELECT DISTINCT partition_name, state FROM global_index.watermarks ORDER BY 1;
SELECT name FROM shards, ask_shard(name, 'SELECT tgname FROM pg_trigger');

SELECT amvalidate(oid) FROM pg_opclass WHERE opcname = 'any_ops';
