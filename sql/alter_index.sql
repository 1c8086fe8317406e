-- Changing, rebuilding and dropping an index, and the triggers that keep it.
CALL make_t('mixed');
CREATE INDEX g ON t USING global (k) WITH (row_key = 'id, s');
CREATE UNIQUE INDEX u ON t USING global (n);
CREATE VIEW options AS SELECT reloptions FROM pg_class WHERE relname = 'g';

-- SET and RESET
ALTER INDEX g SET (mode = async, max_staleness = '1h', on_stale = error), SET (max_backlog = 10);
TABLE options;
INSERT INTO t VALUES (2, 4, 'dog', 40);
ALTER INDEX g RESET (mode, max_staleness, on_stale, max_backlog);
TABLE options;
SELECT id FROM t WHERE k = 'dog';
CALL wait_ready();
SELECT contacted($$SELECT * FROM t WHERE k = 'dog'$$);

ALTER INDEX u SET (mode = async);
ALTER INDEX g SET (row_key = 's, id');
ALTER INDEX u RESET ("unique");
ALTER INDEX g SET (fillfactor = 50);
ALTER INDEX g SET (max_staleness = 'soon');

-- What a transaction wrote under an async index is not in the entries yet
ALTER INDEX g SET (mode = async);
BEGIN;
INSERT INTO t VALUES (3, 5, 'eel', 50);
ALTER INDEX g SET (mode = sync);
ROLLBACK;
ALTER INDEX g RESET (mode);

-- direct_writes takes effect on the shards at once, and is transactional
CREATE FUNCTION write_directly() RETURNS text
RETURN (outcome($$SELECT on_shard('shard2', 'UPDATE t SET k = k || ''s'' WHERE id = 4')$$)).result;
ALTER INDEX g SET (direct_writes = refuse);
SELECT write_directly();
ALTER INDEX g SET (direct_writes = accept);
SELECT write_directly();
BEGIN;
ALTER INDEX g SET (direct_writes = refuse);
ROLLBACK;
CALL wait_until($$write_directly() NOT LIKE 'error%'$$);
CALL wait_applied();
CALL wait_trimmed('shard2');

-- RENAME
ALTER INDEX u RENAME TO "Unique N";
INSERT INTO t VALUES (3, 5, 'eel', 10);
ALTER INDEX "Unique N" RENAME TO u;

-- SET TABLESPACE moves the entries
SET allow_in_place_tablespaces = on;
CREATE TABLESPACE regress_space LOCATION '';
CREATE VIEW spaces AS
SELECT spcname
FROM global_index.index_partitions
	 JOIN pg_class c ON c.oid = entry_table::regclass
	 LEFT JOIN pg_tablespace s ON s.oid = reltablespace
WHERE index_name = 'g';
ALTER INDEX g SET TABLESPACE regress_space;
TABLE spaces;
ALTER INDEX ALL IN TABLESPACE regress_space SET TABLESPACE pg_default;
TABLE spaces;
REINDEX (TABLESPACE regress_space) INDEX g;
TABLE spaces;
REINDEX (TABLESPACE pg_default, CONCURRENTLY) INDEX g;
REINDEX (TABLESPACE pg_default) INDEX g;
DROP TABLESPACE regress_space;

-- Each form of REINDEX restores lost entries
CREATE PROCEDURE lose_entries() LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('DELETE FROM %s', entry_table)
	FROM global_index.index_partitions WHERE index_name = 'g';
END $$;
CALL lose_entries();
SELECT count(*) FROM faults();
REINDEX (VERBOSE) INDEX g;
SELECT count(*) FROM faults();
CALL lose_entries();
REINDEX INDEX CONCURRENTLY g;
SELECT count(*) FROM faults();
CALL lose_entries();
REINDEX TABLE t;
SELECT count(*) FROM faults();
CALL lose_entries();
REINDEX TABLE CONCURRENTLY t;
SELECT count(*) FROM faults();
CALL lose_entries();
REINDEX SCHEMA twin;
SELECT count(*) FROM faults();
REINDEX SCHEMA public;
SELECT count(*) FROM faults();
CALL lose_entries();
REINDEX DATABASE regress_coordinator;
SELECT count(*) FROM faults();
SELECT contacted($$SELECT * FROM t WHERE k = 'cat'$$);
REINDEX (quickly) INDEX g;
BEGIN;
REINDEX INDEX CONCURRENTLY g;
ROLLBACK;

-- Only the owner changes an index
CREATE ROLE regress_gi_stranger;
SET ROLE regress_gi_stranger;
ALTER INDEX g SET (mode = async);
SELECT (outcome('REINDEX INDEX g')).result;
DROP INDEX CONCURRENTLY g;
RESET ROLE;

-- The triggers cannot be dropped or turned off
SELECT (outcome(format(command, tgname))).*
FROM pg_trigger, unnest(ARRAY['DROP TRIGGER %I ON t1', 'ALTER TABLE t1 DISABLE TRIGGER %I',
							  'ALTER TABLE t1 ENABLE REPLICA TRIGGER %I']) command
WHERE tgrelid = 't1'::regclass AND tgname ~ 'GlobalIndex_insert';
ALTER TABLE t1 DISABLE TRIGGER ALL;
INSERT INTO t1 VALUES (1, 5, 'eel', 20);
ALTER TABLE t1 ENABLE TRIGGER ALL;
SET session_replication_role = replica;
INSERT INTO t1 VALUES (1, 5, 'eel', 20);
RESET session_replication_role;

-- COPY maintains the index, whichever table it names
COPY t (s, id, k, n) FROM stdin (FORMAT csv);
1,5,eel,50
2,6,fox,60
\.
COPY t3 (s, id, k, n) FROM stdin (FORMAT csv);
3,7,gnu,70
\.
SELECT id FROM t WHERE k IN ('eel', 'fox', 'gnu') ORDER BY id;
INSERT INTO t VALUES (1, 8, 'hen', 70);
SELECT faults();

-- Event triggers see the commands, and may write while one is half done
CREATE FUNCTION report() RETURNS event_trigger LANGUAGE plpgsql AS $$
BEGIN
	RAISE NOTICE '%', tg_tag;
	IF tg_tag = 'CREATE TABLE' THEN
		INSERT INTO t VALUES (4, 8, 'hen', 80);
	END IF;
END $$;
CREATE EVENT TRIGGER report ON ddl_command_end EXECUTE FUNCTION report();
CREATE TABLE t4 PARTITION OF t (PRIMARY KEY (s, id)) FOR VALUES IN (4);
CREATE INDEX g2 ON t USING global (note);
ALTER INDEX g2 SET (mode = async);
DROP INDEX CONCURRENTLY g2;
DROP EVENT TRIGGER report;
SELECT id FROM t WHERE k = 'hen';
SELECT faults();

-- The triggers go with the last index
DROP INDEX CONCURRENTLY g, u;
DROP INDEX CONCURRENTLY IF EXISTS g;
DROP INDEX CONCURRENTLY IF EXISTS g;
INSERT INTO t VALUES (1, 9, 'ibis', 20);
DROP INDEX u;
INSERT INTO t VALUES (1, 9, 'ibis', 20);
SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'GlobalIndex%';
SELECT count(*) FROM pg_class WHERE relname LIKE 'entries\_%';
CALL wait_until($$NOT EXISTS (SELECT FROM shards, ask_shard(name, 'SELECT tgname FROM pg_trigger'))$$);
