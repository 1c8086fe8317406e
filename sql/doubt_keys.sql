-- Which keys a commit puts in doubt.  In REPEATABLE READ the entries are as of
-- the transaction's start and the shards as of their first use, so a key that is
-- wrongly out of doubt gives a wrong answer.
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

CALL make_t('foreign');
DELETE FROM t;
INSERT INTO t SELECT i % 3 + 1, i, 'k' || i, i * 10 FROM generate_series(1, 600) i;
CREATE INDEX by_n ON t USING global (n);
CREATE INDEX by_k ON t USING global (k);
CALL wait_ready();
ANALYZE t;
CALL analyze_entries();

CREATE FUNCTION doubted(statement text) RETURNS text LANGUAGE sql
RETURN coalesce(substring(effort(statement) FROM 'directly (.*)'), 'none');

-- Ranges, and the first rows in either direction
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT elsewhere($$INSERT INTO public.t VALUES (2, 1001, 'new', 305)$$);
SELECT statement, doubted(statement) FROM (VALUES
	('SELECT * FROM t WHERE n BETWEEN 280 AND 304'),
	('SELECT * FROM t WHERE n BETWEEN 280 AND 305'),
	('SELECT * FROM t WHERE n > 305::bigint AND n < 330'),
	('SELECT * FROM t WHERE n >= 305::bigint AND n < 330'),
	('SELECT * FROM t WHERE n IS NULL'),
	('SELECT * FROM t ORDER BY n LIMIT 30'),
	('SELECT * FROM t ORDER BY n LIMIT 31'),
	('SELECT * FROM t ORDER BY n LIMIT 1 OFFSET 30'),
	('SELECT n FROM t ORDER BY n LIMIT 30'),
	('SELECT n FROM t ORDER BY n LIMIT 31'),
	('SELECT * FROM t WHERE n < 330 ORDER BY n DESC LIMIT 2'),
	('SELECT * FROM t WHERE n < 330 ORDER BY n DESC LIMIT 3'),
	('SELECT * FROM t WHERE n > 300 AND n < 309 ORDER BY n LIMIT 1'),
	('SELECT min(n), max(n) FROM t')) v(statement);
COMMIT;

-- A read that rejects rows goes further than it expected to.
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT elsewhere($$UPDATE public.t SET live = false WHERE id IN (1, 2, 3);
				   INSERT INTO public.t VALUES (3, 1002, 'newer', 35)$$);
SELECT n FROM t WHERE live ORDER BY n LIMIT 2;
COMMIT;

-- Large commits leave out of doubt the keys between theirs, and wide gaps.
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT elsewhere($$INSERT INTO public.t SELECT 1, i, 'k' || i || 'x', CASE WHEN i % 2 = 0 THEN i ELSE -i END
				   FROM generate_series(10001, 13000) i$$);
SELECT statement, doubted(statement) FROM (VALUES
	('SELECT * FROM t WHERE n BETWEEN 1 AND 50'),
	('SELECT * FROM t WHERE n BETWEEN 10001 AND 10002'),
	('SELECT * FROM t WHERE n = 10003'),
	('SELECT * FROM t WHERE n = 10004'),
	($$SELECT * FROM t WHERE k = 'k110'$$),
	($$SELECT * FROM t WHERE k BETWEEN 'k20' AND 'k201'$$)) v(statement);
COMMIT;
DELETE FROM t WHERE id > 1000;
DROP INDEX by_n, by_k;

-- Whatever the index's order and the commit's size, no answer is wrong.
CREATE FUNCTION sweep(conditions text[], orders text[], OUT wrong text[], OUT some_routed bool)
LANGUAGE plpgsql AS $$
DECLARE
	statement text;
	routed text;
BEGIN
	some_routed := false;
	FOR statement IN
		SELECT format('SELECT n, k, id%s FROM t WHERE %s ORDER BY %s',
					  CASE WHEN v % 2 = 0 THEN ', live' END, format(c, v), o)
		FROM unnest(conditions) c, unnest(orders) o, unnest('{0,1,4,5,6,9}'::int[]) v
	LOOP
		routed := (outcome(statement)).result;
		some_routed := some_routed OR effort(statement) ~ 'fetched \d+$';
		SET LOCAL global_index.enable_routing = off;
		IF routed IS DISTINCT FROM (outcome(statement)).result THEN
			wrong := wrong || statement;
		END IF;
		SET LOCAL global_index.enable_routing = on;
	END LOOP;
END $$;

DELETE FROM t;
INSERT INTO t SELECT i % 3 + 1, i, 'k' || i, nullif(i % 11, 10) FROM generate_series(1, 66) i;
CREATE INDEX by_n ON t USING global (n DESC NULLS LAST, k);
CALL wait_ready();
SET enable_sort = off;
\set conditions '{n = %s, n < %s::bigint, n <= %s, n > %s, n >= %s::smallint, "n IN (%s, 7)", "n = %s AND k > ''k3''", n IS NULL AND id > %s}'
\set orders '{"n DESC NULLS LAST, k LIMIT 4", "n NULLS FIRST, k DESC LIMIT 4"}'

BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT elsewhere($$INSERT INTO public.t VALUES (1, 101, 'k0', 5), (2, 102, 'k99', 4), (3, 103, 'k2', NULL), (3, 104, NULL, 1)$$);
SELECT * FROM sweep(:'conditions', :'orders');
COMMIT;

-- Long keys fill a digest early, so that its boxes are joined.
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT elsewhere($$INSERT INTO public.t SELECT 2, i, 'k' || i % 10 || repeat(md5(i::text), 20), (ARRAY[0, 5, NULL])[i % 3 + 1]
				   FROM generate_series(201, 300) i$$);
SELECT * FROM sweep(:'conditions', :'orders');
COMMIT;
RESET enable_sort;

DROP FUNCTION doubted, sweep;
SELECT faults();
