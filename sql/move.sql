-- An UPDATE of the partition key moves the row.  t1 is local, t2 and t3 are on
-- shards, and t4 is local with its columns in another order.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = warning;

CALL make_t('mixed');
CREATE TABLE t4 (live bool, note text, n int CHECK (n > 0), k text, id int NOT NULL, s int NOT NULL,
	PRIMARY KEY (s, id));
ALTER TABLE t ATTACH PARTITION t4 FOR VALUES IN (4);
SELECT same('CREATE UNIQUE INDEX g ON t USING global (k)');
SELECT same('CREATE TABLE child (k text REFERENCES t (k) ON DELETE CASCADE ON UPDATE CASCADE)');
SELECT same($$INSERT INTO child VALUES ('bee'), ('cat')$$);
CALL wait_ready();

-- The outcome if the twin has the same, and where the rows are.  It is undone.
CREATE FUNCTION attempt(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	result text;
BEGIN
	result := same(statement);
	result := concat_ws(' | ', result,
		(SELECT string_agg(k || ' in ' || tableoid::regclass, ', ' ORDER BY id) FROM t),
		same('TABLE child'), substring(same('TABLE t') FROM 'MISMATCH.*'));
	RAISE SQLSTATE 'P0999';
EXCEPTION WHEN SQLSTATE 'P0999' THEN
	RETURN result;
END $$;

SELECT attempt($$UPDATE t SET s = 3 WHERE k = 'bee'$$);
SELECT attempt($$UPDATE t SET s = 1, k = 'wasp' WHERE k = 'bee' RETURNING *$$);
SELECT attempt($$UPDATE t SET s = 4 WHERE s > 1 RETURNING *$$);
SELECT attempt($$UPDATE t SET s = 3, k = 'cat' WHERE k = 'bee'$$);
-- No row is updated again where it arrives
SELECT attempt($$UPDATE t SET s = 3, n = n + 1 WHERE s > 1 RETURNING *$$);
SELECT attempt($$UPDATE t SET s = 5 - s, n = n + 1 WHERE s > 1$$);
SELECT attempt($$UPDATE t SET s = s + 1 WHERE n > 10 RETURNING s, k$$);
SELECT attempt($$UPDATE t SET s = v FROM (VALUES ('bee', 3), ('bee', 3), ('cat', 3)) w (key, v)
	WHERE k = key RETURNING key, v, s$$);
SELECT attempt($$WITH moved AS (UPDATE t SET s = 2 WHERE k = 'cat' RETURNING *) SELECT s, k FROM moved$$);
SELECT attempt($$WITH moved AS (UPDATE t SET s = 2 WHERE k = 'cat') SELECT 1$$);
SELECT attempt($$UPDATE t SET s = 2 WHERE k = 'cat' RETURNING id$$);

-- The row has to fit where it goes
SELECT outcome($$UPDATE t SET s = 9 WHERE k = 'bee'$$);
SELECT outcome($$UPDATE t SET s = 4, n = 0 WHERE k = 'bee'$$);
SELECT outcome($$UPDATE t2 SET s = 3$$);

-- An update that keeps the rows in place is still left to the shard
CREATE FUNCTION is_direct(statement text) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
	plan text;
BEGIN
	EXECUTE 'EXPLAIN (VERBOSE, FORMAT JSON) ' || statement INTO plan;
	RETURN plan !~ 'ctid = ';
END $$;
SELECT is_direct($$UPDATE t SET s = s$$), is_direct($$UPDATE t SET s = 2 WHERE k = 'bee'$$),
	is_direct($$UPDATE t SET s = 3 WHERE k = 'bee'$$);
PREPARE save (int, text) AS UPDATE t SET s = $1 WHERE k = $2;
SELECT bool_and(is_direct($$EXECUTE save(2, 'bee')$$)) FROM generate_series(1, 10);
SET plan_cache_mode = force_generic_plan;
EXECUTE save(3, 'bee');
EXECUTE save(2, 'bee');
RESET plan_cache_mode;

-- Between servers, the commit has to be atomic
SET global_index.atomic_commit = off;
\set VERBOSITY sqlstate
UPDATE t SET s = 3 WHERE k = 'bee';
UPDATE t SET s = 1 WHERE k = 'bee';
UPDATE t SET s = 2, k = NULL WHERE k = 'ant';
MERGE INTO t USING (VALUES ('ant')) w (key) ON k = key AND s = 1 WHEN MATCHED THEN UPDATE SET s = 2, k = NULL;
BEGIN; SAVEPOINT a; UPDATE t SET s = 3 WHERE k = 'bee'; RELEASE a; SAVEPOINT b; ROLLBACK TO b; COMMIT;
\set VERBOSITY default
-- ... unless the move has been undone
BEGIN; SAVEPOINT a; UPDATE t SET s = 3 WHERE k = 'bee'; ROLLBACK TO a; UPDATE t SET note = note; COMMIT;
RESET global_index.atomic_commit;
SELECT same('TABLE t');

-- Row triggers see a deletion and an insertion, and can cause a move
CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	RAISE WARNING '% % % on %', TG_WHEN, TG_LEVEL, TG_OP, TG_TABLE_NAME;
	IF TG_OP = 'UPDATE' AND NEW.note = 'go' THEN
		NEW.s := 3;
	END IF;
	RETURN coalesce(NEW, OLD);
END $$;
CREATE TRIGGER early BEFORE INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION tell();
CREATE TRIGGER late AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION tell();
CREATE TRIGGER once AFTER INSERT OR UPDATE OR DELETE ON t EXECUTE FUNCTION tell();
UPDATE t SET note = 'go' WHERE k = 'bee' RETURNING tableoid::regclass, *;
SELECT ask_shard('shard2', 'SELECT count(*) FROM t'), ask_shard('shard3', 'SELECT count(*) FROM t');
DROP FUNCTION tell CASCADE;

CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER whole AFTER UPDATE ON t REFERENCING NEW TABLE AS changed EXECUTE FUNCTION nothing();
UPDATE t SET s = 2 WHERE k = 'bee';

DROP TRIGGER whole ON t;

-- In a partitioned table on a shard, rows share a TID.  Neither may be harmed.
SELECT on_shard('shard1', 'CREATE TABLE t (s int NOT NULL, id int NOT NULL, k text, n int, note text, live bool,
		PRIMARY KEY (s, id)) PARTITION BY LIST (s);
	CREATE TABLE t5 PARTITION OF t FOR VALUES IN (5);
	CREATE TABLE t6 PARTITION OF t FOR VALUES IN (6)');
CREATE FOREIGN TABLE t5 PARTITION OF t FOR VALUES IN (5, 6) SERVER shard1 OPTIONS (table_name 't');
INSERT INTO t VALUES (5, 5, 'eel'), (6, 6, 'fox');
SELECT outcome($$UPDATE t SET s = 2 WHERE k = 'eel'$$);
SELECT outcome($$UPDATE t SET s = s + 1 WHERE k = 'eel'$$);
UPDATE t SET s = 6 WHERE k = 'eel';
SELECT s, k FROM t5 ORDER BY k;

SELECT same('TABLE child');
CALL wait_applied();
SELECT faults();
