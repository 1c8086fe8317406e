--
-- A writer finds all that its shard transaction has changed in indexed tables,
-- and knows whether the shard has recorded it.
--
SET client_min_messages = warning;
CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k);

-- A table with no index, on which rows of t depend
SELECT on_shard('shard2', $$
	CREATE TABLE dealers (id int PRIMARY KEY);
	INSERT INTO dealers SELECT generate_series(20, 29);
	ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES dealers ON DELETE CASCADE$$);
CREATE FOREIGN TABLE dealers (id int) SERVER shard2;
INSERT INTO t SELECT 2, n, 'k' || n, n FROM generate_series(21, 29) n;
CALL wait_applied();

BEGIN;
DELETE FROM dealers WHERE id = 20;
SELECT k FROM t WHERE k = 'bee';
INSERT INTO t VALUES (3, 4, 'bee');
COMMIT;
SELECT s FROM t WHERE k = 'bee';

-- It follows savepoints
BEGIN;
SAVEPOINT p;
DELETE FROM dealers WHERE id = 21;
ROLLBACK TO p;
SELECT k FROM t WHERE k = 'k21';
INSERT INTO t VALUES (3, 5, 'k21');
ROLLBACK;

-- A trigger here sees it before the statement ends
CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	RAISE WARNING 'rows left: %', (SELECT count(k) FROM t WHERE k = 'k21');
	RETURN NULL;
END $$;
CREATE TRIGGER look AFTER DELETE ON dealers EXECUTE FUNCTION look();
DELETE FROM dealers WHERE id = 21;
DROP TRIGGER look ON dealers;

-- Through another server for the same database
SELECT add_server('alias', split_part(current_setting('unix_socket_directories'), ',', 1),
				  current_setting('port'), 'regress_shard_shard2');
CREATE FOREIGN TABLE dealers_too (id int) SERVER alias OPTIONS (table_name 'dealers');
DELETE FROM dealers_too WHERE id = 22;
SELECT k FROM t WHERE k = 'k22';

-- Through a view, by COPY, and by a trigger, whose keys are claimed
SELECT on_shard('shard2', $$
	CREATE VIEW v AS SELECT s, id, k FROM t;
	CREATE TABLE inbox (id int PRIMARY KEY, k text);
	CREATE FUNCTION deliver() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN INSERT INTO public.t VALUES (2, NEW.id, NEW.k); RETURN NULL; END';
	CREATE TRIGGER deliver AFTER INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION deliver()$$);
CREATE FOREIGN TABLE v (s int, id int, k text) SERVER shard2;
INSERT INTO v VALUES (2, 30, 'ant');
COPY v FROM STDIN;
2	30	dog
\.
SELECT id FROM t WHERE k = 'dog';

-- From one indexed table into another
CREATE TABLE inbox (id int NOT NULL, k text) PARTITION BY RANGE (id);
CREATE FOREIGN TABLE inbox2 PARTITION OF inbox DEFAULT SERVER shard2 OPTIONS (table_name 'inbox');
CREATE INDEX by_k ON inbox USING global (k);
INSERT INTO inbox VALUES (31, 'cat');
INSERT INTO inbox VALUES (31, 'eel');
SELECT id FROM t WHERE k = 'eel';
ALTER INDEX by_k SET (mode = async);
INSERT INTO inbox VALUES (32, 'eel');

-- By a trigger that waits for the commit
SELECT on_shard('shard2', $$
	DROP TRIGGER deliver ON inbox;
	CREATE CONSTRAINT TRIGGER deliver AFTER INSERT ON inbox INITIALLY DEFERRED
		FOR EACH ROW EXECUTE FUNCTION deliver()$$);
CALL wait_applied();
INSERT INTO inbox VALUES (33, 'ant');
INSERT INTO inbox VALUES (33, 'fox');
SELECT id FROM t WHERE k = 'fox';
SELECT on_shard('shard2', 'DROP TRIGGER deliver ON inbox');
SELECT faults();
SELECT direct_writes, repairs FROM global_index.indexes WHERE index_name = 'g';

-- TRUNCATE ... CASCADE leaves no rows to take
BEGIN;
TRUNCATE dealers CASCADE;
SELECT k FROM t WHERE k = 'fox';
COMMIT;
SELECT k FROM t WHERE k = 'fox';
CALL wait_applied();
SELECT faults();

-- A trigger that is disabled or dropped.  Our lock on t keeps the worker from
-- noticing, and the snapshot of shard 3 is older than the change.
CREATE FOREIGN TABLE am3 (amname name) SERVER shard3 OPTIONS (schema_name 'pg_catalog', table_name 'pg_am');
CREATE PROCEDURE try_without_trigger(damage text) LANGUAGE plpgsql AS $$
BEGIN
	CALL wait_applied();
	COMMIT;
	LOCK t;
	PERFORM FROM am3;
	PERFORM on_shard('shard3', format(damage, 'global_index_' || right(capture_schema('shard3', 't'), 16)));
	RAISE WARNING 'a taken key: %; another column: %',
		(outcome($q$INSERT INTO t VALUES (3, 40, 'ant')$q$)).result,
		(outcome($q$UPDATE t SET note = 'z' WHERE s = 3$q$)).result;
	DELETE FROM t WHERE s = 3 AND id = 3;
	RAISE WARNING 'rows after a delete: %', (SELECT count(k) FROM t WHERE k = 'cat');
	ROLLBACK;
END $$;
CALL try_without_trigger('ALTER TABLE t DISABLE TRIGGER ALL');
CALL try_without_trigger('ALTER TABLE t ENABLE REPLICA TRIGGER %I');
CALL try_without_trigger('DROP TRIGGER %I ON t');
CALL try_without_trigger('DROP TRIGGER %I_insert ON t');
CALL wait_applied();

-- Neither a change that was rolled back nor a newer trigger is damage
SELECT on_shard('shard3', 'BEGIN; ALTER TABLE t DISABLE TRIGGER ALL; ROLLBACK');
UPDATE t SET k = 'owl' WHERE s = 3 AND id = 0;
DROP INDEX g;
CALL wait_until('NOT EXISTS (TABLE global_index.leftover)');
BEGIN;
SELECT count(*) FROM t3;
CREATE UNIQUE INDEX g ON t USING global (k);
UPDATE t SET k = 'owl' WHERE s = 3 AND id = 0;
COMMIT;

-- A shard's table with partitions, only one of which has lost the trigger
SELECT on_shard('shard1', $$
	CREATE TABLE p (s int, id int PRIMARY KEY, k text, n int, note text, live bool) PARTITION BY LIST (id);
	CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
	CREATE TABLE p2 PARTITION OF p DEFAULT$$);
CREATE FOREIGN TABLE t4 PARTITION OF t FOR VALUES IN (4) SERVER shard1 OPTIONS (table_name 'p');
CALL wait_applied();
BEGIN;
LOCK t;
SELECT on_shard('shard1', 'ALTER TABLE p2 DISABLE TRIGGER ALL');
SELECT result FROM outcome($$INSERT INTO t VALUES (4, 1, 'gnu'), (4, 2, 'ant')$$);
COMMIT;
CALL wait_applied();
SELECT faults();
