-- What a cursor can do on a table without a global index, it can do with one.
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

CALL make_t('local');
CREATE INDEX g ON t USING global (k);

-- WHERE CURRENT OF, by the table or by a partition
EXPLAIN (COSTS OFF) DECLARE c CURSOR FOR SELECT k FROM t WHERE k < 'c';
BEGIN;
DECLARE c CURSOR FOR SELECT k FROM t WHERE k < 'c';
SELECT result FROM outcome('DELETE FROM t WHERE CURRENT OF c');
FETCH c;
UPDATE t SET n = n + 1 WHERE CURRENT OF c RETURNING k, n;
UPDATE t1 SET n = n + 1, k = 'asp' WHERE CURRENT OF c RETURNING k, n;
UPDATE t2 SET n = n + 1 WHERE CURRENT OF c RETURNING k, n;
FETCH c;
DELETE FROM t WHERE CURRENT OF c RETURNING k;
FETCH PRIOR FROM c;
UPDATE t SET n = n + 1 WHERE CURRENT OF c RETURNING k, n;
FETCH ALL FROM c;
SELECT result FROM outcome('DELETE FROM t WHERE CURRENT OF c');
ROLLBACK;

-- Under a LIMIT, through a view, and with a partition that is asked directly
CREATE VIEW v WITH (security_barrier) AS SELECT k, n FROM t WHERE k > 'a';
BEGIN;
DECLARE paged SCROLL CURSOR FOR SELECT upper(k) FROM t WHERE k > 'a' ORDER BY k LIMIT 2 OFFSET 1;
DECLARE viewed CURSOR FOR SELECT n + 1 FROM v WHERE k = 'cat';
DECLARE direct CURSOR FOR SELECT n FROM t WHERE k = 'ant';
FETCH LAST FROM paged;
UPDATE t SET note = 'paged' WHERE CURRENT OF paged RETURNING k;
FETCH FIRST FROM paged;
UPDATE t SET note = 'paged' WHERE CURRENT OF paged RETURNING k;
FETCH viewed;
UPDATE t SET note = 'viewed' WHERE CURRENT OF viewed RETURNING k;
SET LOCAL global_index.enable_routing = off;
FETCH direct;
UPDATE t SET note = 'direct' WHERE CURRENT OF direct RETURNING k;
ROLLBACK;

-- Backward without SCROLL, from the middle and from both ends, and after COMMIT
BEGIN;
DECLARE c CURSOR WITH HOLD FOR SELECT k, note FROM t WHERE k > 'a' ORDER BY k;
FETCH 2 FROM c;
FETCH BACKWARD 1 FROM c;
FETCH ALL FROM c;
FETCH BACKWARD ALL FROM c;
FETCH ABSOLUTE 2 FROM c;
COMMIT;
FETCH PRIOR FROM c;
FETCH LAST FROM c;
CLOSE c;

-- PL/pgSQL
DO $$
DECLARE
	c CURSOR (key text) FOR SELECT id FROM t WHERE k >= key ORDER BY k;
	r refcursor;
	found_id int;
BEGIN
	FOR row IN c('bee') LOOP
		UPDATE t SET n = -row.id WHERE CURRENT OF c;
	END LOOP;
	OPEN r FOR SELECT id FROM t WHERE k < 'c' ORDER BY k;
	FETCH LAST FROM r INTO found_id;
	FETCH PRIOR FROM r INTO found_id;
	UPDATE t SET n = found_id WHERE CURRENT OF r;
END $$;
SELECT id, n FROM t ORDER BY id;

-- System columns
SELECT tableoid::regclass, ctid IS NOT NULL, xmin IS NOT NULL FROM t WHERE k = 'bee';
SELECT b.k FROM t a JOIN t b ON a.ctid = b.ctid AND a.tableoid = b.tableoid WHERE a.k = 'bee';
SELECT faults();

-- Beside shards, which are still skipped, and with rows that were held back
CALL make_t('mixed');
INSERT INTO t SELECT 1, i, 'k' || i FROM generate_series(1001, 2500) i;
CREATE INDEX g ON t USING global (k) WITH (direct_writes = accept);
CALL wait_ready();
BEGIN;
SELECT mark();
DECLARE c CURSOR FOR SELECT k, note FROM t WHERE k > 'c' ORDER BY k;
FETCH c;
UPDATE t1 SET n = 0 WHERE CURRENT OF c RETURNING k;
FETCH c;
UPDATE t1 SET n = 0 WHERE CURRENT OF c RETURNING k;
FETCH LAST FROM c;
UPDATE t1 SET n = 0 WHERE CURRENT OF c RETURNING k;
SELECT contacted();
ROLLBACK;

-- The table may show only once a function is inlined
CREATE FUNCTION by_key(text) RETURNS SETOF t LANGUAGE sql STABLE AS 'SELECT * FROM t WHERE k = $1';
ANALYZE t;
EXPLAIN (COSTS OFF) DECLARE c CURSOR FOR SELECT note FROM by_key('ant');
BEGIN;
DECLARE c CURSOR FOR SELECT note FROM by_key('ant');
MOVE c;
UPDATE t1 SET n = 0 WHERE CURRENT OF c RETURNING k;
ROLLBACK;
DROP FUNCTION by_key;
