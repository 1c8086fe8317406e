-- Writes and row locks read and lock only the rows that the entries name.  No
-- partition has a B-tree on k or n.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = warning;

DO $$ BEGIN
	FOR i IN 1..3 LOOP
		-- A shard would rather scan so small a table
		EXECUTE format('ALTER DATABASE regress_shard_shard%s SET enable_seqscan = off', i);
		EXECUTE format($f$CREATE FOREIGN TABLE stats%s (schemaname name, relname name,
				seq_tup_read bigint, idx_tup_fetch bigint) SERVER shard%1$s
			OPTIONS (schema_name 'pg_catalog', table_name 'pg_stat_xact_user_tables')$f$, i);
	END LOOP;
END $$;

CREATE FUNCTION rows_read() RETURNS numeric LANGUAGE sql
RETURN (SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0))
		FROM (SELECT schemaname, relname, seq_tup_read, idx_tup_fetch FROM pg_stat_xact_user_tables
			  UNION ALL TABLE stats1 UNION ALL TABLE stats2 UNION ALL TABLE stats3) stats
		WHERE schemaname = 'public' AND relname ~ '^t[0-9]?$');

-- The outcome if the twin has the same, and whether a partition was scanned.
-- What the statement has done is undone.
CREATE FUNCTION attempt(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	before numeric := rows_read();
	result text;
BEGIN
	result := same(statement);
	result := result || CASE WHEN rows_read() - before > 50 THEN ', by scanning' ELSE '' END;
	IF EXISTS ((TABLE t EXCEPT TABLE twin.t) UNION ALL (TABLE twin.t EXCEPT TABLE t)) THEN
		result := result || ', BUT THE TABLES DIFFER';
	END IF;
	RAISE SQLSTATE 'P0999';
EXCEPTION WHEN SQLSTATE 'P0999' THEN
	RETURN result;
END $$;

CREATE TABLE wanted AS SELECT 'k' || i AS key, i + 100 AS number FROM generate_series(5, 6) i;
ANALYZE wanted;
CREATE SEQUENCE draws;
CREATE TABLE statements (position serial, statement text);
INSERT INTO statements (statement) SELECT unnest(string_to_array(trim(E'\n' FROM $$
UPDATE t SET note = 'y' WHERE k = 'k5'
UPDATE t SET note = 'y' WHERE k = 'k5' AND NOT live
UPDATE t SET id = -id, k = 'new' WHERE k = 'k5' RETURNING *
UPDATE t SET note = 'y' WHERE k = 'k5' AND random() < 2
UPDATE t SET n = n + 1 WHERE n BETWEEN 105 AND 112
UPDATE t SET note = 'y' WHERE s = 3 AND k = 'k5'
UPDATE t SET note = 'y' WHERE s = 1 AND k = 'k5'
UPDATE t SET note = 'y' WHERE k = (SELECT min(key) FROM wanted)
UPDATE t SET (note, live) = (SELECT t.k, false) WHERE k = 'k5' RETURNING *
DELETE FROM t WHERE k IN ('k5', 'k8', 'nobody') RETURNING id
DELETE FROM t WHERE k = 'k5' OR n = 106 OR n = 105 RETURNING id
UPDATE t SET note = v FROM (VALUES ('k5', 'a'), ('k6', 'b'), (NULL, 'c')) w (key, v) WHERE k = key
UPDATE t SET n = n + 1 FROM (VALUES ('k5'), ('k5')) w (key) WHERE key = k RETURNING n
UPDATE t SET k = b FROM (VALUES ('k8', 'k0'), ('k5', 'k8')) w (a, b) WHERE k = a AND b <> 'k8'
UPDATE t SET n = b FROM (VALUES (105, 108), (108, 111), (111, 114)) w (a, b) WHERE n = a
UPDATE t SET note = key FROM wanted WHERE n = number::bigint AND live RETURNING id, key
DELETE FROM t WHERE k IN (SELECT key FROM wanted)
DELETE FROM t WHERE k IN (SELECT key FROM wanted WHERE number < 0)
DELETE FROM t USING unnest('{k5,k6}'::varchar[]) key WHERE k = key
WITH gone AS (DELETE FROM t WHERE k = 'k5' RETURNING n) UPDATE t SET note = 'y' FROM gone WHERE t.n = gone.n + 1 RETURNING id
SELECT * FROM t WHERE k = 'k5' FOR UPDATE
SELECT t FROM t WHERE s = 3 AND k = 'k5' FOR KEY SHARE
SELECT id, xmin IS NULL FROM t WHERE k = 'k5' LIMIT 1 FOR UPDATE NOWAIT
SELECT id FROM t WHERE k = 'k5' OR n = 106 FOR NO KEY UPDATE
SELECT count(*) FROM (SELECT FROM t WHERE n BETWEEN 105 AND 114 FOR SHARE) locked
SELECT id, key FROM wanted JOIN t ON k = key FOR UPDATE OF t
SELECT key, id FROM wanted LEFT JOIN t ON k = key AND id = 5 FOR UPDATE OF wanted
SELECT key FROM wanted WHERE NOT EXISTS (SELECT FROM t WHERE k = key AND id = 5) FOR UPDATE
SELECT (SELECT id FROM t WHERE k = key FOR UPDATE) FROM wanted
SELECT id FROM t ORDER BY n LIMIT 2 OFFSET 1 FOR UPDATE SKIP LOCKED
DELETE FROM t WHERE k IN (SELECT k FROM t ORDER BY n LIMIT 2 FOR UPDATE SKIP LOCKED) RETURNING k
UPDATE t SET note = 'y' WHERE n > 0
$$), E'\n'));

CREATE PROCEDURE fill(layout text) LANGUAGE plpgsql AS $$
BEGIN
	CALL make_t(layout);
	INSERT INTO twin.t SELECT i % 3 + 1, i, 'k' || i, i + 100 FROM generate_series(4, 450) i;
	INSERT INTO t SELECT * FROM twin.t WHERE id > 3;
	COMMIT;
	CREATE UNIQUE INDEX g ON t USING global (k);
	CREATE INDEX by_n ON t USING global (n);
	COMMIT;
	CALL wait_ready();
	CALL on_shards('ANALYZE t');
	ANALYZE t;
END $$;

CALL fill('local');
CREATE TABLE outcomes AS SELECT position, statement, attempt(statement) AS result FROM statements;
SELECT statement || E'\n\t' || result FROM outcomes ORDER BY position;

SELECT attempt($$MERGE INTO t USING (TABLE wanted UNION ALL VALUES ('new', 0)) w ON k = key
				 WHEN MATCHED AND number = 105 THEN DELETE WHEN MATCHED THEN UPDATE SET s = 2
				 WHEN NOT MATCHED THEN INSERT VALUES (1, 0, key)$$);
SELECT attempt($$MERGE INTO t USING (VALUES ('new')) w (key) ON k = key
				 WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (1, 0, key)$$);
EXPLAIN (COSTS OFF) DELETE FROM t WHERE k IN (SELECT key FROM wanted);
EXPLAIN (COSTS OFF) SELECT id FROM t ORDER BY n LIMIT 1 FOR UPDATE SKIP LOCKED;

-- The source of the keys runs once, and may have more than fit in memory.
DELETE FROM t WHERE k IN (SELECT 'k' || nextval('draws') + 400 FROM wanted);
SELECT count(*) FROM t WHERE k IN ('k401', 'k402');
SELECT currval('draws');
DELETE FROM twin.t WHERE k IN ('k401', 'k402');
CREATE FUNCTION many() RETURNS SETOF text ROWS 2 LANGUAGE plpgsql AS
	$$ BEGIN RETURN QUERY SELECT 'k' || i FROM generate_series(440, 9000) i; END $$;
SET work_mem = 64;
SELECT attempt('DELETE FROM t USING many() key WHERE k = key');
RESET work_mem;

-- A prepared write is planned once for each partition, and once for all.
CREATE FUNCTION planned() RETURNS int IMMUTABLE LANGUAGE plpgsql AS
	$$ BEGIN PERFORM nextval('draws'); RETURN 0; END $$;
SET plan_cache_mode = force_generic_plan;
PREPARE one(text) AS UPDATE t SET n = n + planned() WHERE k = $1 RETURNING id, note;
PREPARE several(text[]) AS UPDATE t SET n = n + planned() WHERE k = ANY ($1);
CREATE FUNCTION plannings() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
	before bigint := currval('draws');
BEGIN
	FOR i IN 10..30 LOOP
		EXECUTE format($f$EXECUTE one('k%s')$f$, i);
		EXECUTE format($f$EXECUTE several('{k%s,k5}')$f$, i);
	END LOOP;
	RETURN currval('draws') - before;
END $$;
SELECT plannings() > 0;
SELECT plannings();

-- Those plans follow what happens to a partition.
CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.note := 'stamped'; RETURN NEW; END $$;
CREATE TRIGGER stamp BEFORE UPDATE ON t3 FOR EACH ROW EXECUTE FUNCTION stamp();
EXECUTE one('k5');
SET global_index.enable_routing = off;
EXECUTE one('k6');
RESET global_index.enable_routing;
RESET plan_cache_mode;
SELECT faults();

-- With shards, all goes the same way.
CALL fill('mixed');
SELECT * FROM (SELECT statement, result, attempt(statement) FROM outcomes OFFSET 0) o WHERE attempt <> result;
CALL fill('foreign');
SELECT * FROM (SELECT statement, result, attempt(statement) FROM outcomes OFFSET 0) o WHERE attempt <> result;

-- No other shard is contacted, and no other row is locked.
CREATE FUNCTION locked_rows() RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(k, ' ' ORDER BY k) FROM generate_series(1, 3) i,
		ask_shard('shard' || i, 'SELECT k FROM t EXCEPT SELECT * FROM (SELECT k FROM t FOR UPDATE SKIP LOCKED) free') k);
BEGIN;
SELECT contacted('UPDATE t SET note = key FROM wanted WHERE k = key'), locked_rows();
ROLLBACK;
BEGIN;
SELECT contacted($$DELETE FROM t WHERE k = (SELECT 'k7')$$), locked_rows();
ROLLBACK;
BEGIN;
SELECT id FROM t WHERE n > 0 AND id % 2 = 0 ORDER BY n LIMIT 2 FOR UPDATE;
SELECT id FROM t WHERE s = 3 ORDER BY n LIMIT 1 FOR UPDATE SKIP LOCKED;
SELECT id FROM t WHERE s = 1 AND id = 300 ORDER BY n LIMIT 1 FOR UPDATE;
SELECT locked_rows();
ROLLBACK;

-- Nor are those that mix the values of two keys.
UPDATE t SET note = 'v' || id % 2, live = id < 6 WHERE id BETWEEN 4 AND 7;
CREATE INDEX pairs ON t USING global (note, live);
CALL wait_applied();
BEGIN;
DELETE FROM t USING (VALUES ('v0', true), ('v1', false), ('v1', NULL)) w (a, b) WHERE note = a AND live = b;
SELECT locked_rows();
ROLLBACK;

-- A shard that is asked directly gets the keys too.
BEGIN;
WITH added AS (INSERT INTO t3 VALUES (3, 0, 'dog') RETURNING id)
SELECT outcome($$UPDATE t SET note = key FROM (VALUES ('dog'), ('k5')) w (key) WHERE k = key$$),
	   locked_rows()
FROM added;
ROLLBACK;

-- A cursor finds a row whose row key its transaction has changed since.
BEGIN;
DECLARE c CURSOR FOR SELECT k FROM t WHERE k = 'k5' FOR UPDATE;
UPDATE t SET id = -5 WHERE k = 'k5';
FETCH ALL c;
ROLLBACK;
SELECT faults();

-- FOR KEY SHARE holds the key of a shard's row still
CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = refuse);
CALL wait_ready();
BEGIN;
SELECT note FROM t WHERE k = 'bee' FOR KEY SHARE;
SELECT (outcome($$SELECT on_shard('shard2', 'SELECT FROM t FOR NO KEY UPDATE NOWAIT')$$)).result;
COMMIT;

-- A condition that guards the key's expression is tested first
CREATE INDEX by_number ON t USING global (n);
CALL wait_ready();
PREPARE guarded(text) AS UPDATE t SET note = 'x' WHERE $1 ~ '^\d+$' AND n = $1::int RETURNING id;
SET plan_cache_mode = force_generic_plan;
EXECUTE guarded('twenty');
SELECT contacted($$EXECUTE guarded('20')$$);
PREPARE guarded_above(int) AS
	SELECT CASE WHEN $1 <> 0 THEN (SELECT note FROM t, (VALUES (1), (2)) v WHERE n = 20 / $1 FOR UPDATE OF t) END;
EXECUTE guarded_above(0);
RESET plan_cache_mode;

-- Both sides of a join can be partitioned
DO $$ BEGIN
	EXECUTE $q$EXPLAIN (VERBOSE) UPDATE t a SET note = b.note FROM t b WHERE a.k = 'ant' AND b.n = a.id * 20$q$;
END $$;
UPDATE t a SET note = b.k FROM t b WHERE a.k = 'ant' AND b.n = a.id * 20 RETURNING a.note;
