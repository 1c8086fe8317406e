--
-- direct_writes = refuse, which is the default of a sync index
--
CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k);
CREATE INDEX later ON t USING global (n) WITH (mode = async);
SET client_min_messages = warning;
CREATE FUNCTION directly(statements text, shard text DEFAULT 'shard2') RETURNS text
RETURN (outcome(format('SELECT on_shard(%L, %L)', shard, statements))).result;

\set SHOW_CONTEXT never
SELECT on_shard('shard2', $$INSERT INTO t VALUES (2, 4, 'ant')$$);

-- Only the columns of the indexes that refuse are guarded
SELECT statement, directly(statement) FROM (VALUES
	('UPDATE t SET k = ''owl'''), ('UPDATE t SET id = 9'), ('DELETE FROM t'), ('TRUNCATE t'),
	('UPDATE t SET k = k'), ('UPDATE t SET note = ''z'''), ('UPDATE t SET n = 21'),
	('UPDATE t SET n = 22; UPDATE t SET k = ''owl''; UPDATE t SET n = 23')) AS s(statement);

-- No setting gets a change past the check
SELECT capture_schema('shard2', 't') AS home \gset
SELECT directly($$INSERT INTO t VALUES (2, 4, 'ant'); RESET ALL$$);
SELECT directly($$SET session_replication_role = replica; INSERT INTO t VALUES (2, 4, 'ant')$$);
SELECT directly($$BEGIN; SAVEPOINT p; INSERT INTO t VALUES (2, 4, 'ant'); ROLLBACK TO p;
				  INSERT INTO t VALUES (2, 4, 'ant'); COMMIT$$);
INSERT INTO t VALUES (2, 5, 'dog');
SELECT DISTINCT directly(format($$SET %s.head = '(0,%s)'; INSERT INTO t VALUES (2, 4, 'ant')$$, :'home', item))
FROM generate_series(1, 9) item;

-- A trigger that makes all constraints immediate changes neither answer
SELECT on_shard('shard2', $$
	CREATE FUNCTION x.hurry() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN SET CONSTRAINTS ALL IMMEDIATE; RETURN NULL; END';
	CREATE TRIGGER hurry AFTER INSERT ON t EXECUTE FUNCTION x.hurry()$$);
INSERT INTO t VALUES (2, 6, 'eel'), (2, 7, 'fox');
SELECT directly($$INSERT INTO t VALUES (2, 4, 'ant')$$);
SELECT on_shard('shard2', 'DROP TRIGGER hurry ON t');
DELETE FROM t WHERE id IN (6, 7);

-- The coordinator is never refused, however soon after the index has gone
CREATE PROCEDURE write() LANGUAGE sql AS $$
	UPDATE t2 SET id = id + 10, n = n + 1;
	UPDATE t3 SET id = id + 10, n = n + 1;
$$;
BEGIN;
DROP INDEX g;
CALL write();
COMMIT;
CALL write();
CALL wait_until($$directly('UPDATE t SET id = id + 10') !~ 'error'$$);

CREATE UNIQUE INDEX g ON t USING global (k);
DROP INDEX CONCURRENTLY g;
CALL write();

BEGIN;
ALTER INDEX later SET (direct_writes = refuse);
ROLLBACK;
CALL write();
DROP INDEX later;

BEGIN;
CREATE INDEX g ON t USING global (k);
ROLLBACK;
CALL write();

CREATE UNIQUE INDEX g ON t USING global (k);
BEGIN;
ALTER TABLE t DETACH PARTITION t3;
CALL write();
COMMIT;
CALL write();
BEGIN;
ALTER TABLE t DETACH PARTITION t1;
TRUNCATE t1;
COMMIT;

-- A further index, after writes in the same transaction
CALL wait_until('NOT EXISTS (TABLE global_index.leftover)');
CALL wait_applied();
BEGIN;
CALL write();
CREATE INDEX g2 ON t USING global (n);
CALL write();
COMMIT;
CALL wait_applied();
SELECT faults();

-- An index that becomes sync says that it now refuses
RESET client_min_messages;
CREATE INDEX later ON t USING global (note) WITH (mode = async);
ALTER INDEX later SET (mode = sync);
SELECT directly($$UPDATE t SET note = 'y'$$);
