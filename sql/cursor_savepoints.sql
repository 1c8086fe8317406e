--
-- Cursors over shards that are fetched within savepoints
--
\pset tuples_only on
\pset format unaligned
SET client_min_messages = warning;
CALL make_t('foreign');
INSERT INTO t SELECT 1, i, 'k' || i, i FROM generate_series(1000, 1400) i;
CREATE UNIQUE INDEX g ON t USING global (k);
CALL wait_applied();

-- A cursor outlives the savepoint of its first FETCH: if its answer is large, ...
BEGIN;
DECLARE c CURSOR FOR SELECT id FROM t WHERE s = 1 ORDER BY id;
SAVEPOINT a; FETCH c; ROLLBACK TO a;
MOVE 300 c; FETCH c;
COMMIT;

-- ... if the transaction has written to the shard, ...
BEGIN;
INSERT INTO t VALUES (2, 20, 'dog');
DECLARE c CURSOR FOR SELECT id FROM t WHERE s = 2 ORDER BY id;
SAVEPOINT a; SAVEPOINT b; FETCH c;
INSERT INTO t VALUES (2, 21, 'elk');
ROLLBACK TO a;
FETCH ALL c;
COMMIT;
SELECT k FROM t WHERE s = 2 ORDER BY k;

-- ... if it locks rows, ...
BEGIN;
DECLARE c CURSOR FOR SELECT id FROM t WHERE k IN ('k1000', 'k1001') FOR UPDATE;
SAVEPOINT a; MOVE c; ROLLBACK TO a;
MOVE ALL c; CLOSE c;
COMMIT;

-- ... if it has a routed subquery, ...
BEGIN;
DECLARE c CURSOR FOR SELECT id FROM t WHERE s = 1 AND n >= (SELECT n FROM t WHERE k = 'k1000') ORDER BY id;
SAVEPOINT a; FETCH c; ROLLBACK TO a;
MOVE 300 c; FETCH c;
COMMIT;

-- ... and if it has to ask a partition directly
BEGIN;
DECLARE c CURSOR FOR SELECT id, note FROM t WHERE k IN ('ant', 'k1000', 'k1001') ORDER BY k;
INSERT INTO t VALUES (1, 22, 'fox');
SAVEPOINT a; FETCH c; ROLLBACK TO a;
FETCH ALL c;
COMMIT;

-- The savepoint still covers what a function writes during the FETCH, ...
CREATE FUNCTION scribble() RETURNS text LANGUAGE sql AS $$ UPDATE t SET note = 'undone' WHERE k = 'k1002' RETURNING note $$;
BEGIN;
DECLARE c CURSOR FOR SELECT scribble(), note FROM t WHERE k = 'k1000';
SAVEPOINT a; FETCH c; ROLLBACK TO a;
COMMIT;
SELECT count(*) FROM t WHERE note = 'undone';

-- ... what the statement around the FETCH writes, in a session that is new, ...
SELECT on_shard('shard1', 'CREATE TABLE x.copied (n int)');
CREATE FOREIGN TABLE copied (n int) SERVER shard1 OPTIONS (schema_name 'x');
CREATE FUNCTION next_of(c refcursor, OUT n int) LANGUAGE plpgsql AS 'BEGIN FETCH c INTO n; END';
\connect
BEGIN;
DECLARE c CURSOR FOR SELECT n FROM t WHERE k = 'k1000';
SAVEPOINT a; INSERT INTO copied VALUES (next_of('c')); ROLLBACK TO a;
COMMIT;
SELECT count(*) FROM copied;

-- ... and the failure of a scan that begins there
BEGIN;
UPDATE t SET note = 'kept' WHERE k = 'k1002';
DECLARE c CURSOR FOR SELECT id FROM t WHERE k = 'k1000' AND 1 / (n - 1000) > 0 FOR UPDATE;
\set VERBOSITY sqlstate
SAVEPOINT a; FETCH c; ROLLBACK TO a;
\set VERBOSITY default
COMMIT;
SELECT note FROM t WHERE k = 'k1002';

-- Any other FETCH that fails on a shard aborts all of the transaction there
BEGIN;
UPDATE t SET k = 'asp' WHERE k = 'ant';
DECLARE c CURSOR FOR SELECT id FROM t WHERE 1 / (n - 1000) >= 0;
\set VERBOSITY sqlstate
SAVEPOINT a; FETCH c; ROLLBACK TO a;
COMMIT;
\set VERBOSITY default
SELECT k FROM t WHERE k IN ('ant', 'asp');
SELECT faults();

-- A cursor that locks rows keeps the user mapping of the role that opened it
CREATE ROLE regress_gi_fetcher;
CREATE FUNCTION open_locking(c refcursor) RETURNS refcursor SECURITY DEFINER LANGUAGE plpgsql
AS $$ BEGIN OPEN c FOR SELECT note FROM t WHERE k = 'bee' FOR UPDATE; RETURN c; END $$;
BEGIN;
SET LOCAL ROLE regress_gi_fetcher;
SELECT open_locking('c');
FETCH ALL c;
COMMIT;
DROP ROLE regress_gi_fetcher;
