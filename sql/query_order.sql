-- Order, LIMIT and OFFSET.  Each answer reads: route | shards | rows.
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

CREATE TABLE queries (statement text);
INSERT INTO queries VALUES
	($$SELECT id FROM t WHERE n IN (3, 3, 20, NULL)$$),
	($$SELECT k, note FROM t WHERE n = 4 ORDER BY k LIMIT 5 OFFSET 7$$),
	($$SELECT id, n, k FROM t WHERE n BETWEEN 2 AND 10 AND id % 2 = 0 ORDER BY n DESC, k LIMIT 9$$),
	($$SELECT n, k FROM t ORDER BY n, k DESC LIMIT 4$$),
	($$SELECT count(*) FROM t WHERE n = 5$$),
	($$SELECT n, k, live FROM t ORDER BY n DESC, k, s, id LIMIT 2$$),
	($$SELECT n, k, live FROM t WHERE n IN (30, 10, 20) ORDER BY n LIMIT 2$$),
	($$SELECT k, live FROM t WHERE n IS NULL ORDER BY k DESC LIMIT 1$$),
	($$SELECT k, live FROM t WHERE n = 4 ORDER BY k LIMIT 1 OFFSET 30$$),
	($$SELECT k, live FROM t WHERE n = 4 AND note LIKE '%5' ORDER BY k OFFSET 3$$),
	($$SELECT k FROM t WHERE n = 4 AND NOT live ORDER BY k LIMIT 2 OFFSET 1$$),
	($$SELECT k, live FROM t WHERE n = 4 ORDER BY k LIMIT 3 OFFSET 1000$$),
	($$SELECT k, live FROM t WHERE n = 4 AND (k, s, id) > ('k95', 3, 105) ORDER BY k, s, id LIMIT 3$$),
	($$SELECT k, live FROM t WHERE n = 4 AND (k, s, id) > ('k88', 1, 1) ORDER BY k, s, id LIMIT 3$$),
	($$SELECT n, live FROM t WHERE n > 6 ORDER BY n FETCH FIRST 2 ROWS WITH TIES$$),
	($$SELECT min(n), max(n) FROM t$$),
	($$SELECT n, count(*) FROM t WHERE n < 3 GROUP BY n ORDER BY n DESC$$),
	($$SELECT k, live FROM t WHERE n = 4 ORDER BY note LIMIT 2$$),
	($$SELECT k, live FROM t, LATERAL (SELECT WHERE id > 250 OFFSET 0) late WHERE n = 4 ORDER BY k LIMIT 3$$);

CREATE PROCEDURE fill(layout text, options text) LANGUAGE plpgsql AS $$
BEGIN
	CALL make_t(layout);
	PERFORM same('INSERT INTO t SELECT i % 3 + 1, 10 + i, ''k'' || i, nullif(i % 7, 0), ''x'' || i, i % 5 > 0
				  FROM generate_series(1, 300) i');
	PERFORM same('CREATE INDEX g ON t USING global (n DESC, k) INCLUDE (note)' || options);
	COMMIT;
	CALL wait_applied();
END $$;

CALL fill('foreign', '');
SELECT statement || E'\n    ' || try(statement) FROM queries;

-- The rows of an offset are not fetched, unless only they can tell which count
SELECT effort($$SELECT live FROM t WHERE n = 4 AND note > 'x' ORDER BY k LIMIT 2 OFFSET 30$$);
SELECT effort($$SELECT live FROM t WHERE n = 4 AND live IS NOT NULL ORDER BY k LIMIT 2 OFFSET 30$$);
SELECT try($$SELECT 1 / length(coalesce(live::text, '')) FROM t WHERE n = 4 ORDER BY k LIMIT 1 OFFSET 30$$);
SET plan_cache_mode = force_generic_plan;
PREPARE page (int, int) AS SELECT k, live FROM t WHERE n = 4 ORDER BY k LIMIT $1 OFFSET $2;
SELECT effort('EXECUTE page(2, 40)'), (outcome('EXECUTE page(2, 40)')).result;
SELECT effort('EXECUTE page(NULL, 41)'), (outcome('EXECUTE page(NULL, 41)')).result;
EXECUTE page(1, -1);
RESET plan_cache_mode;

-- A commit that the transaction may or may not see: t2 is merged in
BEGIN;
SELECT FROM t2 WHERE (SELECT false); -- might have taken a snapshot of that shard
SELECT elsewhere($$UPDATE public.t SET k = 'k0' WHERE s = 2 AND id = 14;
				   UPDATE twin.t SET k = 'k0' WHERE s = 2 AND id = 14$$);
SELECT effort($$SELECT k, live FROM t WHERE n = 4 ORDER BY k LIMIT 3 OFFSET 1$$);
SELECT statement, result FROM queries, same(statement) result WHERE result LIKE 'MISMATCH%';
COMMIT;

-- A row that is not where its entry says cannot upset the order
SELECT format($$UPDATE %s SET key2 = 'k00' WHERE key2 = 'k11'$$, entry_table) AS spoil
FROM global_index.index_partitions \gset
:spoil;
SELECT effort($$SELECT k, live FROM t WHERE n = 4 ORDER BY k LIMIT 3$$);
SELECT same($$SELECT k, live FROM t WHERE n = 4 ORDER BY k LIMIT 3$$);

-- Every shard is merged with the entries of a local partition
CALL fill('mixed', ' WITH (mode = async, index_partitions = 3, hash_columns = ''n'')');
SET global_index.max_staleness = 0;
SELECT effort($$SELECT k FROM t WHERE n = 4 ORDER BY k LIMIT 3$$);
SELECT statement, result FROM queries, same(statement) result WHERE result LIKE 'MISMATCH%';
RESET global_index.max_staleness;
SELECT statement, result FROM queries, same(statement) result WHERE result LIKE 'MISMATCH%';

CALL fill('local', '');
SELECT count(*) FROM queries WHERE route(statement) <> 'not routed';
SELECT statement, result FROM queries, same(statement) result WHERE result LIKE 'MISMATCH%';
SELECT faults();
