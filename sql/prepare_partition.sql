--
-- prepare_partition() of foreign tables
--
CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k);
CREATE INDEX later ON t USING global (n) WITH (mode = async);
\set SHOW_CONTEXT never

-- Makes x.<name> on a shard, with a foreign table of that name
CREATE PROCEDURE make_new(name text, shard text, source text) LANGUAGE plpgsql AS $$
BEGIN
	PERFORM on_shard(shard, format(
		'CREATE TABLE x.%1$s (LIKE t INCLUDING ALL); INSERT INTO x.%1$s %s', name, source));
	EXECUTE format(
		'CREATE FOREIGN TABLE %1$s (s int NOT NULL, id int NOT NULL, k text, n int, note text, live bool)
		 SERVER %s OPTIONS (schema_name ''x'')', name, shard);
END $$;
CREATE VIEW prepared AS
SELECT partition_name, index_name, state, shares_keys_with FROM global_index.preparations ORDER BY 1, 2;
CREATE PROCEDURE wait_prepared() LANGUAGE plpgsql AS $$
BEGIN
	CALL wait_until($q$NOT EXISTS (SELECT FROM prepared WHERE state <> 'ready')$q$);
	CALL wait_ready();
END $$;

CALL make_new('t4', 'shard1', $$VALUES (4, 4, 'dog', 40), (4, 5, 'ant', 50), (4, 6, 'elk', 60)$$);
CALL global_index.prepare_partition('t', 't4');
TABLE prepared;

-- Its entries answer nothing, and are in nobody's way
SELECT same($$SELECT * FROM t WHERE k IN ('ant', 'dog')$$);
SELECT same('SELECT k FROM t ORDER BY k LIMIT 5');
SELECT count(*) FROM global_index.locate('g', 'dog');
INSERT INTO t VALUES (2, 7, 'dog');
INSERT INTO t VALUES (3, 8, 'elk') ON CONFLICT (k) DO NOTHING RETURNING id;
SELECT * FROM global_index.verify('g', 't4');

-- It takes any write, through the coordinator or not
INSERT INTO t4 VALUES (4, 9, 'bee');
SELECT on_shard('shard1', $$INSERT INTO x.t4 VALUES (4, 10, 'fox'), (4, 11, 'fox')$$);

-- ATTACH finds each kind of duplicate, and reads no table for that
SET global_index.test_points = 'build_scan:error';
\set attach 'ALTER TABLE t ATTACH PARTITION t4 FOR VALUES IN (4)'
CALL wait_ready();
:attach;
UPDATE t4 SET k = 'asp' WHERE id = 5;
:attach;
DELETE FROM t WHERE k = 'dog';
:attach;
DELETE FROM t4 WHERE k = 'bee';
:attach;
DELETE FROM t WHERE k = 'elk';
:attach;
SELECT on_shard('shard1', $$UPDATE x.t4 SET k = 'gnu' WHERE id = 11$$);

-- After a rollback it is still prepared, and soon takes direct writes again
BEGIN;
:attach;
SELECT id FROM t WHERE k = 'gnu';
ROLLBACK;
CALL wait_until($q$SELECT (outcome($$SELECT on_shard('shard1', 'DELETE FROM x.t4 WHERE id = 6')$$)).result
				   = '("DELETE 1")'$q$);

-- The last write counts, although the worker cannot get at it
BEGIN;
LOCK TABLE t;
SELECT on_shard('shard1', $$INSERT INTO x.t4 VALUES (4, 12, 'hen')$$);
:attach;
INSERT INTO t VALUES (1, 13, 'hen');
ROLLBACK;
:attach;
RESET global_index.test_points;
TABLE prepared;
SELECT contacted($$SELECT * FROM t WHERE k = 'bee'$$), (SELECT id FROM t WHERE k = 'hen');
SELECT on_shard('shard1', $$INSERT INTO x.t4 VALUES (4, 14, 'ant')$$);
CALL wait_applied();
SELECT faults();
SELECT index_name, duplicates FROM global_index.indexes ORDER BY 1;

-- One transaction replaces a partition by two that have its keys
CALL make_new('old', 'shard2', $$SELECT 5 + i % 2, i, 'k' || i, i FROM generate_series(1, 2400) i$$);
CALL make_new('t5', 'shard2', 'SELECT * FROM x.old WHERE s = 5');
CALL make_new('t6', 'shard3', $$SELECT 6, i, 'k' || i, i FROM generate_series(1, 2400, 2) i$$);
ALTER TABLE t ATTACH PARTITION old FOR VALUES IN (5, 6);
CALL global_index.prepare_partition('t', 't5');
CALL global_index.prepare_partition('t', 't6');
TABLE prepared;
SET global_index.test_points = 'build_scan:error';
\set VERBOSITY terse
ALTER TABLE t ATTACH PARTITION t5 FOR VALUES IN (7);
\set VERBOSITY default

-- The two must not share a key either
INSERT INTO t5 VALUES (5, 0, 'k1');
\set swap 'ALTER TABLE t DETACH PARTITION old\\; ALTER TABLE t ATTACH PARTITION t5 FOR VALUES IN (5)\\; ALTER TABLE t ATTACH PARTITION t6 FOR VALUES IN (6)'
:swap;
CALL wait_until($q$SELECT (outcome($$SELECT on_shard('shard2', 'DELETE FROM x.t5 WHERE id IN (0, 2)')$$)).result
				   = '("DELETE 2")'$q$);

-- And they must have every key that a foreign key refers to
CREATE TABLE child (k text REFERENCES t (k));
INSERT INTO child VALUES ('k1'), ('k2');
CALL wait_prepared();
:swap;
CALL wait_until($q$SELECT (outcome($$SELECT on_shard('shard2', 'INSERT INTO x.t5 VALUES (5, 2, ''k2'')')$$)).result
				   = '("INSERT 0 1")'$q$);
CALL wait_prepared();
:swap;
DELETE FROM t WHERE k = 'k2';
DROP TABLE child;
RESET global_index.test_points;
SELECT k, partition_name, owner_epoch FROM unnest('{k1,k2}'::text[]) k, global_index.locate('g', k);
SELECT count(*) FROM global_index.collision;

-- A new index, and one that is rebuilt, take the prepared tables in
CALL make_new('t7', 'shard3', $$VALUES (7, 1, 'owl', 70, 'z')$$);
CALL global_index.prepare_partition('t', 't7');
CREATE UNIQUE INDEX notes ON t USING global (note)
	WITH (servers = 'shard1,shard2', index_partitions = 2, direct_writes = accept);
REINDEX INDEX g;
DROP INDEX later;
CALL wait_prepared();
TABLE prepared;
SET global_index.test_points = 'build_scan:error';
INSERT INTO t VALUES (1, 20, 'pig', 0, 'z') ON CONFLICT (note) DO NOTHING RETURNING id;
SELECT global_index.split_key('notes', '["z"]', 2);
CALL wait_prepared();
ALTER TABLE t ATTACH PARTITION t7 FOR VALUES IN (7);
DELETE FROM t WHERE k = 'pig';
BEGIN;
ALTER TABLE t ATTACH PARTITION t7 FOR VALUES IN (7);
SELECT partition_name FROM global_index.locate('notes', 'z');
ROLLBACK;
RESET global_index.test_points;
DROP INDEX notes;

-- Where the preparation does not suffice, ATTACH reads the table, and says why
CALL wait_until($q$SELECT (outcome($$SELECT on_shard('shard3', 'UPDATE x.t7 SET k = k || 1')$$)).result
				   = '("UPDATE 1")'$q$);
CALL wait_prepared();
BEGIN;
INSERT INTO t7 VALUES (7, 2, 'ant');
ALTER TABLE t ATTACH PARTITION t7 FOR VALUES IN (7);
ROLLBACK;
CALL make_new('t8', 'shard1', $$VALUES (8, 1, 'owl1')$$);
ALTER TABLE t ATTACH PARTITION t8 FOR VALUES IN (8);
CALL wait_prepared();
TABLE prepared;
ALTER TABLE t ATTACH PARTITION t7 FOR VALUES IN (7);
DELETE FROM t8;
CALL global_index.prepare_partition('t', 't7');
TABLE prepared;
CALL wait_trimmed('shard3', 'x.t7');
BEGIN;
LOCK TABLE t;
SELECT on_shard('shard3', $$ALTER TABLE x.t7 DISABLE TRIGGER USER; UPDATE x.t7 SET k = 'ant'$$);
ALTER TABLE t ATTACH PARTITION t7 FOR VALUES IN (7);
ROLLBACK;

-- What is abandoned or dropped leaves nothing behind
CALL global_index.abandon_preparation('t7');
CALL wait_until($$SELECT capture_schema('shard3', 'x.t7') IS NULL$$);
CALL global_index.prepare_partition('t', 't7');
DROP FOREIGN TABLE t7;
CALL wait_until($$SELECT capture_schema('shard3', 'x.t7') IS NULL$$);
CALL wait_applied();
SELECT faults();

-- What could never be built is refused at once
CREATE FOREIGN TABLE t9 (s int NOT NULL, id int NOT NULL, k text, n int, note text, live bool)
	SERVER shard1 OPTIONS (schema_name 'x');
CALL global_index.prepare_partition('t', 't9');
SELECT on_shard('shard1', 'CREATE TABLE x.t9 (LIKE t)');
CALL global_index.prepare_partition('t', 't9');
ALTER FOREIGN TABLE t9 OPTIONS (ADD table_name 't4');
CALL global_index.prepare_partition('t', 't9');

CALL global_index.prepare_partition('t', 'old');
DROP TABLE t;
CALL wait_until($$SELECT capture_schema('shard2', 'x.old') IS NULL$$);
SELECT (SELECT count(*) FROM global_index.preparation), (SELECT count(*) FROM global_index.collision);
DROP FOREIGN TABLE old, t9;
DROP VIEW prepared;
DROP PROCEDURE make_new, wait_prepared;
