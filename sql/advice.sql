-- The advice on missing indexes: what is counted, and that its statements route the queries.
CREATE VIEW missing AS
SELECT table_name, calls, total_time > '0' AS timed, statement FROM global_index.advice
WHERE kind = 'missing_index' ORDER BY statement COLLATE "C";

-- The keys that a statement is advised, and whether it is routed once they are indexed
CREATE FUNCTION try(query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    keys text;
    command text;
    plan text := '';
    verdict text;
BEGIN
    PERFORM global_index.reset_advice();
    EXECUTE query;
    SELECT string_agg('(' || columns || ')', ' ' ORDER BY columns COLLATE "C") INTO keys
    FROM global_index.advice WHERE kind = 'missing_index';
    IF keys IS NULL THEN
        RETURN 'none';
    END IF;
    FOR command IN SELECT statement FROM missing LOOP
        EXECUTE command;
    END LOOP;
    FOR command IN EXECUTE 'EXPLAIN ' || query LOOP
        plan := plan || command;
    END LOOP;
    EXECUTE query;
    verdict := CASE WHEN plan !~ 'Global Index' THEN ' NOT ROUTED'
                    WHEN EXISTS (TABLE missing) THEN ' STILL ADVISED' ELSE '' END;
    RAISE transaction_rollback;
EXCEPTION WHEN transaction_rollback THEN
    RETURN keys || verdict;
END $$;

CREATE DOMAIN code AS int;
CREATE TABLE l (day int NOT NULL, id int NOT NULL, gone int, k text, "Odd Name" varchar(20), n int, data jsonb, live bool, code code,
                PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
ALTER TABLE l DROP gone;
CREATE TABLE l0 PARTITION OF l FOR VALUES FROM (0) TO (1);
CREATE TABLE l1 PARTITION OF l FOR VALUES FROM (1) TO (2);
CREATE TABLE l2 PARTITION OF l FOR VALUES FROM (2) TO (4) PARTITION BY HASH (id);
CREATE TABLE l2a PARTITION OF l2 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE l2b PARTITION OF l2 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO l SELECT i % 4, i, 'k' || i, 'o' || i, i, jsonb_build_object('a', i), true, i FROM generate_series(1, 4000) i;
CREATE TABLE few AS SELECT i AS n, 'k' || i AS k, i % 4 AS day FROM generate_series(1, 3) i;
ANALYZE l, few;

\pset format unaligned
\pset fieldsep '  =>  '
\pset tuples_only
SELECT q, try(q) FROM unnest(ARRAY[
    $$SELECT * FROM l WHERE k = 'k5'$$,
    $$SELECT * FROM l WHERE 'o5' = "Odd Name" AND live$$,
    $$SELECT * FROM l WHERE n = 5 AND k IN ('k5', 'k6') AND day >= 0$$,
    $$SELECT * FROM l WHERE n = 5.0$$,
    $$SELECT * FROM l WHERE n BETWEEN 5 AND 9$$,
    $$SELECT * FROM l WHERE k > 'k998' COLLATE "POSIX"$$,
    $$SELECT * FROM l WHERE k LIKE 'k399%'$$,
    $$SELECT * FROM l WHERE lower("Odd Name") = 'o5'$$,
    $$SELECT * FROM l WHERE lower(k COLLATE "POSIX") = 'k5'$$,
    $$SELECT * FROM l WHERE data->>'a' = '5'$$,
    $$SELECT * FROM l WHERE (data['a'])::int = 5$$,
    $$SELECT * FROM l WHERE k = 'k5' OR n = 7 OR k = 'k6'$$,
    $$SELECT * FROM l ORDER BY n DESC, k LIMIT 3$$,
    $$SELECT * FROM l WHERE k = 'k5' ORDER BY n NULLS FIRST LIMIT 3$$,
    $$SELECT count(*) FROM l WHERE k = 'k5'$$,
    $$SELECT id FROM l WHERE code = 5$$,
    $$SELECT * FROM l WHERE k = 'k5' UNION ALL SELECT * FROM l WHERE day = 1 AND n = 5$$,
    $$SELECT (SELECT id FROM l WHERE l.k = few.k) FROM few$$,
    $$SELECT * FROM few JOIN l USING (k)$$,
    $$SELECT * FROM few WHERE EXISTS (SELECT FROM l WHERE l.n = few.n)$$,
    $$SELECT * FROM l a JOIN l b ON b.n = a.id WHERE a.k = 'k5'$$,
    $$SELECT * FROM l WHERE k = 'k5' FOR UPDATE$$,
    $$UPDATE l SET live = true WHERE k = 'k5'$$,
    $$UPDATE l SET live = true FROM few WHERE l.k = few.k$$,
    $$DELETE FROM l WHERE n = -1$$,
    -- Some partition is pruned, or no index would route these
    $$SELECT * FROM l WHERE k = 'k5' AND day = 1$$,
    $$SELECT * FROM l WHERE k = 'k5' AND day >= 1$$,
    $$SELECT * FROM l WHERE k = 'k5' AND day >= (SELECT 1)$$,
    $$SELECT * FROM l WHERE id = 5$$,
    $$SELECT * FROM l2 WHERE k = 'k6'$$,
    $$SELECT * FROM l$$,
    $$SELECT * FROM l WHERE n > 5$$,
    $$SELECT sum(id) FROM l WHERE n > 5$$,
    $$SELECT * FROM l WHERE n <> 5 AND n = id AND k LIKE '%55'$$,
    $$SELECT * FROM l WHERE n + random() = 5$$,
    $$SELECT * FROM l WHERE k = 'k5' OR id % 2 <> n % 2$$,
    $$SELECT ctid FROM l WHERE k = 'k5'$$,
    $$SELECT * FROM l ORDER BY day LIMIT 3$$,
    $$SELECT count(*) FROM l a JOIN l b USING (k)$$,
    $$SELECT * FROM few JOIN l USING (day, k)$$,
    $$EXPLAIN SELECT * FROM l WHERE k = 'k5'$$]) q;

-- Shards, where the conditions are in the remote SQL and nothing is analyzed
CALL make_t('foreign');
SELECT q, try(q) FROM unnest(ARRAY[
    $$SELECT * FROM t WHERE k = 'ant'$$,
    $$SELECT * FROM t WHERE s = 1 AND k = 'ant'$$]) q;
\pset format aligned
\pset tuples_only off
SELECT global_index.reset_advice();
SET enable_partitionwise_aggregate = on;
SELECT count(*) FROM t WHERE k = 'ant';
UPDATE t SET note = 'x' WHERE k = 'ant';
DELETE FROM t WHERE n = 0;
BEGIN ISOLATION LEVEL SERIALIZABLE;
DELETE FROM t WHERE n = 0;
COMMIT;
TABLE missing;

-- An async index routes no write
CREATE INDEX ON t USING global (k) WITH (mode = async);
TABLE missing;
ALTER INDEX t_k_idx SET (mode = sync);
SELECT statement FROM missing \gexec
CALL wait_ready();
SELECT contacted($$DELETE FROM t WHERE n = 10$$);
TABLE missing;

-- Each execution of a generic plan counts, also after a reset, unless it prunes
SET plan_cache_mode = force_generic_plan;
PREPARE since(int, text) AS SELECT id FROM l WHERE day >= $1 AND k = $2;
EXECUTE since(0, 'k5');
SELECT global_index.reset_advice('l');
EXECUTE since(0, 'k5');
EXECUTE since(0, 'k6');
EXECUTE since(1, 'k5');
SET global_index.track_advice = off;
EXECUTE since(0, 'k5');
RESET global_index.track_advice;
TABLE missing;

-- A cursor counts once, and not if it is likely to find much of the table
BEGIN;
DECLARE some_rows CURSOR FOR SELECT id FROM l WHERE k IN ('k5', 'k6');
MOVE 1 IN some_rows;
MOVE ALL IN some_rows;
DECLARE most_rows CURSOR FOR SELECT id FROM l WHERE n > 5;
MOVE 1 IN most_rows;
COMMIT;
TABLE missing;

-- The advice follows new names, and forgets what is gone
CREATE FUNCTION twice(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN 2 * n; END';
SELECT id FROM l WHERE twice(n) = 10;
SELECT id FROM l WHERE "Odd Name" = 'o5';
ALTER TABLE l RENAME k TO "order";
ALTER TABLE l RENAME TO "L l";
TABLE missing;
DROP FUNCTION twice;
ALTER TABLE "L l" DROP "Odd Name";
TABLE missing;

-- Another index on the key counts as following it, until the queries show otherwise
CREATE INDEX narrow ON "L l" USING global ("order") WHERE n < 0;
TABLE missing;
SELECT id FROM "L l" WHERE "order" = 'k5';
TABLE missing;

-- Memory is bounded, and a flood of rare keys leaves the frequent one
DO $$ BEGIN FOR i IN 1..100 LOOP PERFORM FROM "L l" WHERE "order" = 'x'; END LOOP; END $$;
TRUNCATE "L l";
DO $$ BEGIN FOR i IN 1..1200 LOOP EXECUTE format('SELECT FROM "L l" WHERE n + %s = 0', i); END LOOP; END $$;
SELECT count(*) BETWEEN 800 AND 1000 AS bounded, max(calls) FROM missing;
DROP TABLE "L l";
TABLE missing;

-- No statement is given that would fail
CREATE TABLE keyless (a int, b int) PARTITION BY LIST (a);
CREATE TABLE keyless1 PARTITION OF keyless FOR VALUES IN (1);
CREATE TABLE keyless2 PARTITION OF keyless FOR VALUES IN (2);
SELECT FROM keyless WHERE b = 1;
SELECT columns, statement, detail FROM global_index.advice WHERE table_name = 'keyless' \gx
ALTER TABLE keyless ADD PRIMARY KEY (a, b);
TABLE missing;
