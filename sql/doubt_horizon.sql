-- In READ COMMITTED, a read doubts a commit only if one of its snapshots may be
-- older than that.
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

CALL make_t('foreign');
CREATE INDEX by_k ON t USING global (k);
SELECT on_shard('shard2', 'CREATE TABLE x.other (a int)');
CREATE FOREIGN TABLE x.other (a int) SERVER shard2 OPTIONS (schema_name 'x');
CREATE TABLE x.router (a int) PARTITION BY LIST (a);
CREATE FOREIGN TABLE x.routed PARTITION OF x.router DEFAULT SERVER shard2 OPTIONS (schema_name 'x', table_name 'other');
CALL wait_ready();

-- Shard 2's row changes its key in another session, and is then looked for
-- under both.  One that is found twice, or not at all, is a wrong answer.
\set change 'SELECT elsewhere($$UPDATE public.t SET k = CASE k WHEN ''bee'' THEN ''bug'' ELSE ''bee'' END WHERE s = 2$$) \\gset'
CREATE FUNCTION look(OUT nrows bigint, OUT effort text) LANGUAGE plpgsql STABLE AS $$
BEGIN
	nrows := (SELECT count(live) FROM t WHERE k = 'bee') + (SELECT count(live) FROM t WHERE k = 'bug');
	effort := effort($q$SELECT live FROM t WHERE k IN ('bee', 'bug')$q$);
END $$;

-- No snapshot is older: not for a transaction's age, nor for its use of other shards.
BEGIN;
SELECT count(*) FROM t1;
INSERT INTO t VALUES (3, 30, 'cow');
:change
SELECT * FROM look();
-- But that read has left one on the shard,
:change
SELECT * FROM look();
ROLLBACK;

-- and so does each other way of reaching it.
BEGIN;
SELECT count(*) FROM x.other;
:change
SELECT * FROM look();
ROLLBACK;

BEGIN;
INSERT INTO x.router VALUES (1);
:change
SELECT * FROM look();
ROLLBACK;

BEGIN;
SAVEPOINT p;
INSERT INTO x.router SELECT 1 / i FROM generate_series(1, 0, -1) i;
ROLLBACK TO p;
:change
SELECT * FROM look();
ROLLBACK;

BEGIN;
ANALYZE x.other;
:change
SELECT * FROM look();
ROLLBACK;

ALTER FOREIGN TABLE x.other OPTIONS (use_remote_estimate 'on');
BEGIN;
SELECT route('SELECT * FROM x.other');
:change
SELECT * FROM look();
ROLLBACK;

-- That includes asking a partition directly.
BEGIN;
SELECT elsewhere($$UPDATE public.t SET k = CASE k WHEN 'bee' THEN 'bug' ELSE 'bee' END WHERE s = 2$$) \;
SELECT effort($$SELECT k FROM t WHERE k = 'bee'$$);
:change
SELECT * FROM look();
ROLLBACK;

-- A cursor has the entries of when it was opened, and so does what it calls.
UPDATE t SET k = 'bee' WHERE s = 2;
BEGIN;
DECLARE early CURSOR FOR SELECT k, live FROM t WHERE k = 'bug';
:change
SELECT effort($$SELECT k FROM t WHERE k = 'bug'$$);
FETCH ALL early;
ROLLBACK;

BEGIN;
DECLARE early CURSOR FOR SELECT nrows FROM look();
:change
FETCH ALL early;
ROLLBACK;

DROP FUNCTION look;
SELECT faults();
