-- Long lists of keys, an OR of two indexes, and a key beside the shard key.
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

CALL make_t('mixed');
INSERT INTO twin.t SELECT i % 3 + 1, i, CASE WHEN i % 100 > 0 THEN 'k' || i END, nullif(i / 2, 3), 'x' || i % 7, i % 5 > 0
FROM generate_series(4, 9000) i;
ALTER SERVER shard2 OPTIONS (ADD batch_size '1000');
ALTER SERVER shard3 OPTIONS (ADD batch_size '1000');
INSERT INTO t SELECT * FROM twin.t WHERE id > 3;
CREATE UNIQUE INDEX g ON t USING global (k);
CREATE INDEX by_n ON t USING global (n DESC);
CREATE INDEX by_note ON t USING global (note, id);
ANALYZE t, twin.t;
CALL analyze_entries();
CALL wait_ready();

-- With this little memory a slice has 163 keys.  The lists are in no order, and
-- have duplicates and a null.
SET work_mem = '64kB';
CREATE VIEW list AS SELECT nullif(i * 7919 % 1499 * 4, 0) AS v FROM generate_series(1, 500) i, generate_series(1, 2) UNION ALL SELECT NULL;
CREATE TABLE shapes (name text, statement text);
INSERT INTO shapes VALUES
	('list', 'SELECT k FROM t WHERE n = ANY (ARRAY(TABLE list))'),
	('covering', 'SELECT n, id FROM t WHERE n = ANY (ARRAY(TABLE list))'),
	('text', $$SELECT note FROM t WHERE k = ANY (ARRAY(SELECT 'k' || v FROM list)) AND live$$),
	('bigint', 'SELECT k FROM t WHERE n = ANY (ARRAY(SELECT v::int8 * v * v FROM list))'),
	('numeric', 'SELECT k FROM t WHERE n = ANY (ARRAY(SELECT v / 8.0 FROM list))'),
	('forward', 'SELECT n, live IS NULL FROM t WHERE n = ANY (ARRAY(TABLE list)) ORDER BY n DESC LIMIT 5 OFFSET 400'),
	('backward', 'SELECT n, live IS NULL FROM t WHERE n = ANY (ARRAY(TABLE list)) ORDER BY n LIMIT 5 OFFSET 400'),
	('second column', $$SELECT k FROM t WHERE note = 'x1' AND id = ANY (ARRAY(TABLE list))$$),
	('two lists', 'SELECT k FROM t WHERE n = ANY (ARRAY(TABLE list)) AND n = ANY (ARRAY(SELECT v * 2 FROM list))'),
	('after an OR', 'SELECT k FROM t WHERE (n = ANY (ARRAY(SELECT v * 2 FROM list)) OR n = 1) AND n = ANY (ARRAY(TABLE list))'),
	('hull', 'SELECT k FROM t WHERE n = 4000 OR n = ANY (ARRAY(SELECT i % 40 * 2 FROM generate_series(1, 1400) i))'),
	('null', 'SELECT k FROM t WHERE n = ANY ((SELECT NULL::int[])::int[])'),
	('either', $$SELECT id, note FROM t WHERE k = 'k5' OR n = 6$$),
	('both', $$SELECT id FROM t WHERE k = 'k12' OR n = 6$$),
	('null in the other', $$SELECT id FROM t WHERE k = 'k6' OR n = 50$$),
	('three', $$SELECT id FROM t WHERE n = 9 OR k IN ('k18', 'k20') OR (note = 'x6' AND id = 20) OR n IS NULL$$),
	('filtered', $$SELECT id FROM t WHERE (k = 'k5' OR n BETWEEN 5 AND 7) AND live AND now() IS NOT NULL$$),
	('list in an arm', $$SELECT id FROM t WHERE k = 'k8' OR n = ANY (ARRAY(TABLE list))$$),
	('no index for an arm', $$SELECT id FROM t WHERE k = 'k5' OR id = 6$$),
	('arms rescanned', $$SELECT (SELECT sum(id) FROM t WHERE k = 'k' || i OR n = i) FROM generate_series(4, 7) i$$),
	('arms in a join', $$SELECT i, id FROM (VALUES (8), (9)) v (i) JOIN t ON k = 'k' || i OR n = i$$),
	('local shard key', $$SELECT note FROM t WHERE s = 1 AND k = 'k6'$$),
	('foreign shard key', $$SELECT note FROM t WHERE s = 2 AND k = 'k7'$$),
	('key elsewhere', $$SELECT note FROM t WHERE s = (SELECT 2) AND k = 'k8'$$),
	('keys everywhere', $$SELECT k FROM t WHERE s = 3 AND n BETWEEN 5 AND 9$$),
	('shard key and arms', $$SELECT k FROM t WHERE s = 2 AND (k = 'k8' OR n = 8)$$);
SELECT name, try(statement) FROM shapes;
EXPLAIN (COSTS OFF) SELECT id FROM t WHERE k = 'k5' OR n = 6;

-- A constant list that covers the whole table is still not left to core
SELECT try(format('SELECT count(k) FROM t WHERE n = ANY (%L)', array_agg(i))) FROM generate_series(1, 10000) i;

-- A partition's own B-tree is better still
CREATE INDEX ON t1 (k);
SELECT route($$SELECT note FROM t WHERE s = 1 AND k = 'k6'$$);
DROP INDEX t1_k_idx;

-- A generic plan asks only the partition that it is given
SET plan_cache_mode = force_generic_plan;
PREPARE one AS SELECT k FROM t WHERE s = $1 AND n = $2;
SELECT effort('EXECUTE one(2, 8)'), contacted('EXECUTE one(2, 8)');
EXECUTE one(2, 8);
EXECUTE one(NULL, 8);
EXECUTE one(4, 8);
RESET plan_cache_mode;

-- A cursor over arms
BEGIN;
DECLARE c SCROLL CURSOR FOR SELECT id FROM t WHERE k = 'k9' OR n = 6;
FETCH ALL c;
FETCH FIRST c;
UPDATE t1 SET note = 'current' WHERE CURRENT OF c RETURNING id;
ROLLBACK;

-- Between two arms, a row moves from the second to the first.  It is not lost.
CREATE FUNCTION move() RETURNS int STABLE LANGUAGE plpgsql AS $$
BEGIN
	PERFORM elsewhere($q$UPDATE public.t SET k = 'moved', n = -1 WHERE s = 2 AND id = 16$q$);
	RETURN 8;
END $$;
PREPARE moving AS SELECT id, k FROM t WHERE (k = 'moved' OR n = (SELECT move())) AND id = 16;
SELECT route('EXECUTE moving');
EXECUTE moving;
UPDATE twin.t SET k = 'moved', n = -1 WHERE id = 16;

-- A snapshot that is older than the indexes has every partition asked directly
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT count(*) FROM shapes;
SELECT elsewhere('REINDEX INDEX public.g'), elsewhere('REINDEX INDEX public.by_n'), elsewhere('REINDEX INDEX public.by_note');
SELECT effort($$SELECT note FROM t WHERE s = 2 AND k = 'k7'$$);
SELECT name, try(statement) FROM shapes;
ROLLBACK;

-- On an index server, each slice is read at another moment, so rows are fetched
CALL make_t('foreign');
INSERT INTO twin.t SELECT i % 3 + 1, i, 'k' || i, i FROM generate_series(4, 3000) i;
INSERT INTO t SELECT * FROM twin.t WHERE id > 3;
CREATE INDEX g ON t USING global (n) WITH (servers = 'shard1');
CALL wait_ready();
SELECT try('SELECT n FROM t WHERE n = ANY (ARRAY(TABLE list))');
SELECT try('SELECT n FROM t WHERE n = ANY (ARRAY(TABLE list)) ORDER BY n DESC LIMIT 3');
SELECT try('SELECT v, id FROM list JOIN t ON n = v WHERE v < 50');
