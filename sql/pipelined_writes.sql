--
-- Writes that go to a shard in one pipeline with their take
--
SET client_min_messages = warning;
CALL make_t('foreign');
SELECT same('CREATE UNIQUE INDEX g ON t USING global (k)');
CALL wait_ready();

-- Rows and counts, through the table and through a partition
SELECT same($$INSERT INTO t VALUES (1, 4, 'doe') RETURNING id, live, upper(k)$$);
SELECT same($$INSERT INTO t VALUES (1, 5, 'eel'), (2, 6, 'fox'), (1, 7, NULL), (3, 8, 'it''s')$$);
SELECT same($$INSERT INTO t SELECT 2, i, 'k' || i FROM generate_series(100, 139) i RETURNING 0$$) = repeat('(0) ', 39) || '(0)' AS all_returned;
SELECT same($$INSERT INTO t VALUES (1, 4, 'gnu'), (1, 9, 'hen') ON CONFLICT DO NOTHING$$);
SELECT same($$INSERT INTO t VALUES (1, 10, 'ibis'), (2, 11, 'ibis')$$);
SELECT same($$UPDATE t SET k = k || '!' WHERE s = 2 AND id >= 138 RETURNING k$$);
SELECT same($$UPDATE t SET n = (SELECT max(n) FROM t WHERE s = 1) WHERE s = 1 AND id = 4 RETURNING n$$);
SELECT same($$UPDATE t SET note = 'none' WHERE s = 1 AND id = -1$$);
SELECT same($$DELETE FROM t WHERE s = 2 AND id >= 100$$);
INSERT INTO t3 VALUES (3, 12, 'jay') RETURNING tableoid::regclass, ctid < '(1,0)' AS has_tid, xmax, t3;
UPDATE t3 SET k = 'kea' WHERE id = 12 RETURNING tableoid::regclass, ctid < '(1,0)' AS has_tid, xmax, t3;
DELETE FROM t3 WHERE id = 12 RETURNING 'gone';
DO $$
DECLARE
	plan jsonb;
BEGIN
	EXECUTE 'EXPLAIN (ANALYZE, FORMAT JSON) UPDATE t1 SET n = 0' INTO plan;
	RAISE WARNING 'explained % rows', (plan #>> '{0,Plan,Plans,0,Actual Rows}')::numeric::int;
END $$;
UPDATE twin.t SET n = 0 WHERE s = 1;

-- batch_size still makes one statement of several rows
SELECT on_shard('shard1', $$
	CREATE TABLE x.statements (n bigint);
	CREATE FUNCTION x.count() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN INSERT INTO x.statements SELECT count(*) FROM rows; RETURN NULL; END';
	CREATE TRIGGER count AFTER INSERT ON t REFERENCING NEW TABLE rows EXECUTE FUNCTION x.count()$$);
SELECT same($$INSERT INTO t VALUES (1, 20, 'a20'), (1, 21, 'a21')$$);
ALTER FOREIGN TABLE t1 OPTIONS (ADD batch_size '3');
SELECT same($$INSERT INTO t SELECT 1, i, 'a' || i FROM generate_series(22, 29) i$$);
SELECT ask_shard('shard1', $$SELECT string_agg(n::text, ' ') FROM x.statements$$);

-- An error reads as postgres_fdw's
INSERT INTO t VALUES (2, 2, 'lynx');
UPDATE t SET n = n / 0 WHERE s = 2;

-- The shard's transaction and savepoints begin with the write
BEGIN;
SAVEPOINT a;
SAVEPOINT b;
INSERT INTO t VALUES (1, 30, 'mole');
ROLLBACK TO a;
INSERT INTO t VALUES (2, 31, 'mole');
SAVEPOINT c;
INSERT INTO t VALUES (2, 32, 'mole');
ROLLBACK TO c;
UPDATE t SET k = 'newt' WHERE s = 2 AND id = 31;
RELEASE a;
SELECT id, k FROM t2 WHERE id > 30;
COMMIT;
SELECT id, k FROM t WHERE k IN ('mole', 'newt');
DELETE FROM t WHERE k = 'newt';

-- A function applies the records of the statement around it, and is rolled back
CREATE FUNCTION x.collide(key text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO t VALUES (1, 99, key);
	RETURN 'no conflict';
EXCEPTION WHEN unique_violation THEN
	RETURN 'conflict';
END $$;
INSERT INTO t VALUES (1, 40, 'owl') RETURNING x.collide(k);
UPDATE t SET k = 'pig' WHERE s = 1 AND id = 40 RETURNING x.collide(k);
SELECT id FROM t WHERE k = 'pig';

-- The statement goes on to change the partition, by way of another foreign table
CREATE FOREIGN TABLE x.alias (s int, id int, k text) SERVER shard1 OPTIONS (schema_name 'public', table_name 't');
WITH added AS (INSERT INTO t VALUES (1, 41, 'ram') RETURNING id)
INSERT INTO x.alias SELECT 1, id + 1, 'bee' FROM added;
DELETE FROM t WHERE s = 1 AND id = 40;
SELECT same('SELECT * FROM t') !~ '^MISMATCH' AS same;

-- The shard's table can be altered between two writes
ALTER TABLE t ADD score float8;
CALL on_shards('ALTER TABLE t ADD score float4');
INSERT INTO t (s, id, score) VALUES (2, 50, 0.123456789012) RETURNING score;
INSERT INTO t (s, id, score) VALUES (2, 51, 0.123456789012) RETURNING score;
INSERT INTO t (s, id, score) VALUES (2, 52, 0.123456789012) RETURNING score;
CALL on_shards('ALTER TABLE t ALTER score TYPE float8');
INSERT INTO t (s, id, score) VALUES (2, 53, 0.123456789012) RETURNING score;
SET plan_cache_mode = force_generic_plan;
PREPARE rescore AS UPDATE t SET score = $1 WHERE s = $2 AND id = 50 RETURNING score;
CREATE FOREIGN TABLE x.statements (statement text)
SERVER shard2 OPTIONS (schema_name 'pg_catalog', table_name 'pg_prepared_statements');
CALL on_shards('ALTER TABLE t ALTER score TYPE float4');
CALL wait_applied();
EXECUTE rescore(0.123456789012, 2);
EXECUTE rescore(0.123456789012, 2);
UPDATE t SET score = 0.5 WHERE s = 2 AND id = 51;
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT statement FROM x.statements WHERE statement ~ '^UPDATE';
COMMIT;
CALL on_shards('ALTER TABLE t ALTER score TYPE float8');
EXECUTE rescore(0.123456789012, 2);
RESET plan_cache_mode;
INSERT INTO t (s, id, score) VALUES (2, 60, 0.5);
SELECT on_shard('shard2', 'ALTER TABLE t ALTER score TYPE text');
BEGIN;
SAVEPOINT a;
INSERT INTO t (s, id, score) VALUES (2, 61, 0.25);
INSERT INTO t (s, id, score) VALUES (2, 62, 0.25) RETURNING score;
ROLLBACK TO a;
INSERT INTO t (s, id, score) VALUES (2, 63, 0.75) RETURNING score;
COMMIT;
SELECT id, score FROM t2 WHERE id >= 60 ORDER BY id;

-- Values are sent in a form that does not depend on the session
ALTER TABLE t ADD day date;
CALL on_shards('ALTER TABLE t ADD day date');
SET datestyle = 'SQL, DMY';
INSERT INTO t (s, id, day) VALUES (2, 54, '2030-02-01') RETURNING day;
UPDATE t SET day = (SELECT date '2030-04-03') WHERE s = 2 AND id = 54 RETURNING day;
RESET datestyle;

-- A shard computes generated columns, also in a batch
ALTER TABLE t ADD twice int GENERATED ALWAYS AS (2 * id) STORED, ADD tail text;
CALL on_shards('ALTER TABLE t ADD twice int GENERATED ALWAYS AS (2 * id) STORED, ADD tail text');
INSERT INTO t (s, id, tail) VALUES (1, 70, 'a'), (1, 71, 'b'), (3, 72, 'c'), (3, 73, 'd');
SELECT id, twice, tail FROM t WHERE id >= 70 ORDER BY id;

-- A trigger on the shard changes the key of a later row than the first
SELECT on_shard('shard3', $$
	CREATE FUNCTION x.rename() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.k := NEW.note; RETURN NEW; END';
	CREATE TRIGGER rename BEFORE UPDATE ON t FOR EACH ROW WHEN (NEW.id = 73) EXECUTE FUNCTION x.rename()$$);
UPDATE t SET note = 'bee' WHERE s = 3 AND id >= 70;
UPDATE t SET note = 'yak' WHERE s = 3 AND id >= 70;
SELECT id FROM t WHERE k = 'yak';

-- Two partitions on one server get their rows in the order of the list
SELECT on_shard('shard1', $$
	CREATE TABLE x.parents (s int, id int PRIMARY KEY, parent int, k text);
	CREATE TABLE x.children (s int, id int PRIMARY KEY, parent int REFERENCES x.parents, k text)$$) \gset
CREATE TABLE x.family (s int, id int NOT NULL, parent int, k text) PARTITION BY LIST (s);
CREATE FOREIGN TABLE x.parents PARTITION OF x.family FOR VALUES IN (1) SERVER shard1;
CREATE FOREIGN TABLE x.children PARTITION OF x.family FOR VALUES IN (2) SERVER shard1;
CREATE UNIQUE INDEX ON x.family USING global (k);
CALL wait_ready();
INSERT INTO x.family VALUES (2, 1, NULL, 'a'), (2, 2, NULL, 'b'), (1, 3, NULL, 'c'), (2, 4, 3, 'd');
\echo :ROW_COUNT

CALL wait_applied();
SELECT faults();
