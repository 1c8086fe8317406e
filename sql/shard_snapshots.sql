-- Reads that need a shard to have taken its snapshot, although the entries could do without it
\set ECHO none
\i test/lib/queries.sql
\set ECHO all
SET client_min_messages = warning;

CALL make_t('foreign');
INSERT INTO t SELECT 1, i, 'k' || i, i FROM generate_series(100001, 120000) i;
INSERT INTO t SELECT 3, i, 'k' || i, i FROM generate_series(101, 300) i;
CREATE UNIQUE INDEX by_k ON t USING global (k) INCLUDE (n);
CREATE INDEX by_n ON t USING global (n);
CALL wait_applied();
ANALYZE t;
CALL analyze_entries();

-- In REPEATABLE READ, a row that was read cannot be updated after another has
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT n FROM t WHERE k = 'cat';
SELECT elsewhere($$UPDATE public.t SET n = 31 WHERE k = 'cat'$$);
SELECT n FROM t WHERE k = 'cat';
SELECT result FROM outcome($$UPDATE t SET n = 32 WHERE k = 'cat'$$);
ROLLBACK;

-- Between two batches of a join, a row gets a key of the first for one of the last
SET work_mem = '64kB';
CREATE TABLE wanted AS
SELECT unnest(21 || ARRAY(SELECT generate_series(101, 300)) || ARRAY(SELECT generate_series(1001, 1600))
			  || ARRAY(SELECT generate_series(401, 600)) || 20) AS n;
ANALYZE wanted;
EXPLAIN (COSTS OFF) SELECT t.id, t.note FROM wanted JOIN t USING (n);
CREATE FUNCTION interfere(id int) RETURNS bool STABLE LANGUAGE plpgsql AS $$
BEGIN
	PERFORM elsewhere('UPDATE public.t SET n = 21 WHERE s = 2') WHERE id = 101;
	RETURN true;
END $$;
SELECT count(*) FILTER (WHERE interfere(t.id) AND t.note = 'b') FROM wanted JOIN t USING (n);

-- A loop gives each row the key of a later batch
DO $$
DECLARE
	r record;
BEGIN
	FOR r IN EXECUTE 'SELECT t.id, t.note FROM wanted JOIN t USING (n)' LOOP
		UPDATE t SET n = n + 300 WHERE s = 3 AND id = r.id;
	END LOOP;
END $$;
SELECT min(n), max(n) FROM t WHERE s = 3 AND id > 100;
