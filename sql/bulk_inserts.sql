--
-- An INSERT of many rows, which a shard records in bundles
--
CALL make_t('foreign');
SET client_min_messages = warning;
ALTER SERVER shard1 OPTIONS (batch_size '5000');
ALTER SERVER shard2 OPTIONS (batch_size '5000');
ALTER SERVER shard3 OPTIONS (batch_size '7');
CREATE UNIQUE INDEX g ON t USING global (k);
CREATE UNIQUE INDEX ON twin.t (k);
CREATE INDEX later ON t USING global (n) WITH (mode = async);
CREATE FUNCTION directly(statements text) RETURNS text
RETURN btrim((outcome(format('SELECT on_shard(''shard2'', %L)', statements))).result, '(")');
CREATE FUNCTION logged() RETURNS text
RETURN (SELECT ask_shard('shard2', format($$SELECT count(*) || ' for ' || sum(coalesce(nrows, 1)) FROM %s.log$$,
										  capture_schema('shard2', 't'))));

SELECT same($$INSERT INTO t SELECT i % 3 + 1, i, 'k' || i || E'",\\{', i FROM generate_series(100, 20000) i$$);
SELECT same($$INSERT INTO t SELECT i % 3 + 1, i, 'm' || i % 2999, i FROM generate_series(30001, 33000) i$$);
SELECT same($$INSERT INTO t SELECT 2, i, CASE i WHEN 32000 THEN 'ant' ELSE 'm' || i END FROM generate_series(30001, 33000) i$$);
SELECT same($$INSERT INTO t SELECT 2, i, nullif('m' || i, 'm' || i / 2 * 2) FROM generate_series(30001, 33000) i$$);
SELECT same($$INSERT INTO t SELECT 2, i, 'n' || i FROM generate_series(32001, 34000) i ON CONFLICT DO NOTHING$$);

-- A key can be freed after many have been taken
WITH new AS (INSERT INTO t SELECT 1, i, CASE i WHEN 41000 THEN 'cat' ELSE 'o' || i END
			 FROM generate_series(40001, 43000) i RETURNING 1)
DELETE FROM t WHERE s = 3 AND id = 3 AND (SELECT count(*) FROM new) > 0;
SELECT s, id FROM t WHERE k = 'cat';
CALL wait_applied();
SELECT faults();

-- A bundle is limited in rows and in bytes.  The lock keeps the worker away.
ALTER INDEX g SET (direct_writes = accept);
CALL wait_until($$directly('DELETE FROM t WHERE id = 2') !~ 'error'$$);
CALL wait_trimmed('shard2');
SELECT direct_writes AS before FROM global_index.indexes WHERE index_name = 'g' \gset
BEGIN;
LOCK t;
SELECT directly($$INSERT INTO t SELECT 2, i, 'p' || i, i FROM generate_series(50001, 53000) i$$), logged();
SELECT directly($$INSERT INTO t SELECT 2, i, repeat(i::text, 20000), i FROM generate_series(54001, 54009) i$$), logged();
SELECT directly($$DELETE FROM t WHERE id > 54000$$), logged();
SELECT directly($$INSERT INTO t SELECT * FROM t WHERE false$$), logged();
COMMIT;
CALL wait_trimmed('shard2');
SELECT direct_writes - :before AS direct_writes FROM global_index.indexes WHERE index_name = 'g';

-- The rows may have entries that the worker has yet to remove
BEGIN;
LOCK t;
SELECT directly($$DELETE FROM t WHERE id > 50000 AND id % 100 = 0$$);
INSERT INTO t SELECT 2, i, 'q' || i FROM generate_series(50100, 53000, 100) i
UNION ALL SELECT 2, i, 'q' || i FROM generate_series(53001, 55000) i;
SELECT (SELECT count(*) FROM global_index.locate('g', 'p50100'::text)) AS old,
	   (SELECT count(*) FROM global_index.locate('g', 'q50100'::text)) AS new;
COMMIT;

-- Where the statement trigger does not fire, each row is recorded, and only once
CALL wait_trimmed('shard2');
BEGIN;
LOCK t;
SELECT directly($$CREATE TABLE x.parent (LIKE t) PARTITION BY LIST (s);
				  ALTER TABLE x.parent ATTACH PARTITION t FOR VALUES IN (2)$$);
SELECT directly($$INSERT INTO x.parent VALUES (2, 60003, 'r3'), (2, 60004, 'r4')$$), logged();
SELECT directly($$INSERT INTO t VALUES (2, 60005, 'r5'), (2, 60006, 'r6')$$), logged();
SELECT directly($$ALTER TABLE x.parent DETACH PARTITION t$$);
SELECT directly($$INSERT INTO t VALUES (2, 60007, 'r7'), (2, 60008, 'r8')$$), logged();

-- No setting decides which of the triggers records a row
SELECT directly($x$
	CREATE FUNCTION x.switch() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		PERFORM set_config('session_replication_role', NEW.note, true);
		RETURN NULL;
	END $$;
	CREATE TRIGGER switch AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION x.switch();
	ALTER TABLE t ENABLE ALWAYS TRIGGER switch;
	INSERT INTO t VALUES (2, 60001, 'r1', 0, 'replica');
	INSERT INTO t VALUES (2, 60002, 'r2', 0, 'origin');
	DROP TRIGGER switch ON t$x$), logged();
COMMIT;
CALL wait_applied();
SELECT faults();

-- A bundle is refused like any direct write
ALTER INDEX g SET (direct_writes = refuse);
CALL wait_until($$directly('UPDATE t SET k = k || ''x'' WHERE id = 60001') ~ 'error'$$);
SELECT directly($$INSERT INTO t SELECT 2, i, 's' || i FROM generate_series(70001, 73000) i$$);
SELECT directly($$INSERT INTO t VALUES (2, 70001, 's1'), (2, 70002, 's2'); RESET ALL$$);

-- A table that has lost a column stays writable
BEGIN;
LOCK t;
SELECT directly($$ALTER TABLE t RENAME n TO count$$);
ALTER FOREIGN TABLE t2 ALTER n OPTIONS (column_name 'count');
INSERT INTO t VALUES (2, 70001, 's1', 1), (2, 70002, 's2', 2);
SELECT (outcome($$INSERT INTO t VALUES (2, 70003, 's3'), (2, 70004, 'ant')$$)).result;
COMMIT;
CALL wait_applied();
SELECT faults();
