-- Joins, cursors, and the planner's choice.  try() gives: route | shards | rows.
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

CALL make_t('foreign');
SELECT same($$INSERT INTO t SELECT i % 2 + 1, 10 + i, 'k' || i,
			  CASE WHEN i % 3 = 0 THEN 0 WHEN i % 5 = 0 THEN 1 ELSE 100 + i END, 'x' || i
			  FROM generate_series(1, 9000) i$$);
SELECT same('CREATE UNIQUE INDEX by_k ON t USING global (k)');
SELECT same('CREATE INDEX by_n ON t USING global (n)');
CREATE TABLE wanted AS SELECT unnest('{bee,cat,nobody,NULL}'::text[]) AS k;
ANALYZE wanted;
CALL wait_ready();

EXPLAIN (COSTS OFF) SELECT note FROM t WHERE k = 'bee' AND live;
EXPLAIN (COSTS OFF) SELECT id FROM t WHERE n > 5 ORDER BY n DESC LIMIT 1;
SELECT effort($$SELECT note FROM t WHERE k = 'bee'$$);

-- The partitions that are skipped are not locked
BEGIN;
SELECT note FROM t WHERE k = 'bee';
SELECT relname FROM pg_locks JOIN pg_class c ON c.oid = relation
WHERE pid = pg_backend_pid() AND relispartition;
COMMIT;

-- Values from other tables
SELECT try($$SELECT note FROM wanted JOIN t USING (k)$$);
SELECT try($$SELECT k, note FROM wanted LEFT JOIN t USING (k)$$);
SELECT try($$SELECT k FROM wanted w WHERE NOT EXISTS (SELECT FROM t WHERE t.k = w.k)$$);
SELECT try($$SELECT note FROM t WHERE k IN (SELECT k FROM wanted)$$);
SELECT try($$SELECT (SELECT note FROM t WHERE t.k = w.k) FROM wanted w$$);
SELECT try($$SELECT l.* FROM wanted w, LATERAL (SELECT note FROM t WHERE t.k > w.k ORDER BY t.k LIMIT 1) l$$);
SELECT try($$SELECT note FROM (VALUES (10.0), (30.0), (30.5)) v (x) JOIN t ON n = x$$);
SELECT try($$SELECT b.note FROM t a JOIN t b ON b.n = a.n + 10 WHERE a.k = 'bee'$$);
SELECT try($$WITH RECURSIVE r AS (SELECT n, note FROM t WHERE k = 'bee'
			 UNION ALL SELECT x.* FROM r, LATERAL (SELECT n, note FROM t WHERE n = r.n + 10 OFFSET 0) x) TABLE r$$);
SELECT try($$SELECT * FROM (SELECT k, note FROM t UNION ALL SELECT k, 'w' FROM wanted) u WHERE k = 'cat'$$);
SELECT try($$SELECT note FROM t WHERE k = 'bee' AND (SELECT false)$$);

-- Views, functions and writes that only read the table
CREATE VIEW v AS SELECT k, upper(note) AS note FROM t;
SELECT contacted($$SELECT * FROM v WHERE k = 'cat'$$);
CREATE FUNCTION note_of(key text) RETURNS text LANGUAGE plpgsql
AS $$ BEGIN RETURN (SELECT note FROM t WHERE k = key); END $$;
SELECT contacted($$SELECT note_of('bee') FROM generate_series(1, 10)$$);
SELECT contacted($$INSERT INTO wanted SELECT note FROM t WHERE k = 'cat'$$);

-- Cursors
BEGIN;
DECLARE scrolling SCROLL CURSOR FOR SELECT k, note FROM t WHERE k < 'd' ORDER BY k;
DECLARE holding CURSOR WITH HOLD FOR SELECT note FROM t WHERE k < 'd' ORDER BY k DESC;
FETCH 2 FROM scrolling;
FETCH 1 FROM holding;
FETCH BACKWARD 1 FROM scrolling;
FETCH LAST FROM scrolling;
COMMIT;
FETCH ALL FROM holding;
CLOSE holding;

-- A cursor outlives the index that it was planned with
BEGIN;
DECLARE late CURSOR FOR SELECT note FROM t WHERE k < 'd' ORDER BY k;
DROP INDEX by_k, by_n;
FETCH ALL FROM late;
ROLLBACK;

-- A transaction reads its own writes
BEGIN;
UPDATE t SET note = 'changed' WHERE s = 3;
SELECT note FROM t WHERE k = 'cat';
ROLLBACK;

-- A statement does not
BEGIN;
SELECT same($$INSERT INTO t (s, id, n) SELECT 3, i, m FROM (VALUES (-1, 88), (-2, 88)) v (i, m)
			  WHERE NOT EXISTS (SELECT FROM t WHERE n = m)$$);
SELECT same($$INSERT INTO t (s, id, n, note) SELECT s, id + i, n, note
			  FROM (VALUES (20000, 30), (40000, 30)) v (i, m) JOIN t ON n = m$$);
ROLLBACK;

-- Without statistics a query is routed, and gives way if it finds many entries
SELECT effort('SELECT note FROM t WHERE n = 0');
SELECT try('SELECT note FROM t WHERE n = 0');
SELECT effort('SELECT note FROM t WHERE n = 1');
SELECT try('SELECT note FROM t WHERE n = 1');
SELECT try('SELECT note FROM t WHERE n BETWEEN 100 AND 3000 ORDER BY n');
SELECT try($$SELECT note FROM t WHERE n > 100 AND note LIKE '%999' ORDER BY n LIMIT 3$$);
SET work_mem = '64kB';
SELECT try('SELECT repeat(note, 2), t.* FROM t WHERE n BETWEEN 100 AND 3000 ORDER BY n');
RESET work_mem;

-- With them, the planner knows
CALL analyze_entries();
SELECT route('SELECT note FROM t WHERE n = 0');
SELECT route('SELECT count(*) FROM t WHERE n = 0');
SELECT route('SELECT note FROM t WHERE n = 101');
SELECT route($$SELECT note FROM t WHERE k > 'k' AND n = 101$$);
SELECT route($$SELECT note FROM t WHERE k = 'k3' AND n = 0$$);
SELECT route($$SELECT note FROM t WHERE k > 'k'$$);
SELECT route('SELECT note FROM t ORDER BY n');
SELECT route('SELECT note FROM t ORDER BY n LIMIT 10');
SELECT route($$SELECT note FROM generate_series(1, 100000) i JOIN t ON n = i$$);

-- Among the partitions that the shard key leaves
ANALYZE t;
SELECT try($$SELECT note FROM t WHERE s IN (1, 2) AND k = 'bee'$$);
SELECT try($$SELECT count(note) FROM t WHERE s > 2 AND n >= 0$$);

-- Remote estimates are not asked for
ALTER SERVER shard1 OPTIONS (use_remote_estimate 'true');
ALTER SERVER shard3 OPTIONS (use_remote_estimate 'true');
SELECT try($$SELECT note FROM t WHERE k = 'bee'$$);

SET global_index.enable_routing = off;
SELECT try($$SELECT note FROM t WHERE k = 'bee'$$);
