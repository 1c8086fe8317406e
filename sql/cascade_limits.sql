--
-- What a shard does by itself must neither block a transaction nor fail its commit.
--
CALL make_t('mixed');
SELECT on_shard('shard2', $$
	CREATE TABLE parent (n int PRIMARY KEY);
	INSERT INTO parent VALUES (20);
	ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES parent;
	CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
	CREATE TABLE one (); CREATE TABLE x.two ();
	CREATE CONSTRAINT TRIGGER late AFTER INSERT ON one INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION nothing();
	CREATE CONSTRAINT TRIGGER late AFTER INSERT ON x.two INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION nothing()$$);
CREATE FOREIGN TABLE parent (n int) SERVER shard2;
CREATE UNIQUE INDEX g ON t USING global (k);
CALL wait_ready();

-- Deferred triggers that are dropped after the transaction's snapshot was taken
BEGIN;
INSERT INTO t VALUES (2, 4, 'dog');
SELECT on_shard('shard2', 'SET client_min_messages = warning; DROP TABLE one; DROP SCHEMA x CASCADE');
COMMIT;

-- A key is free once a TRUNCATE has cascaded to its row, unless that is undone
BEGIN;
SAVEPOINT before;
TRUNCATE parent CASCADE;
ROLLBACK TO before;
INSERT INTO t VALUES (1, 5, 'bee');
ROLLBACK TO before;
TRUNCATE parent CASCADE;
INSERT INTO t VALUES (1, 5, 'bee'), (2, 6, 'dog');
SAVEPOINT after;
INSERT INTO t VALUES (3, 7, 'dog');
ROLLBACK TO after;
COMMIT;
SELECT s, id, k FROM t WHERE k IN ('bee', 'dog') ORDER BY k;
CALL wait_applied();
SELECT faults();
