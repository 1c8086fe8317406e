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

-- One deferred trigger counts on another's being deferred
SELECT on_shard('shard2', $$
	CREATE TABLE ledger (amount int);
	CREATE FUNCTION check_balance() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN IF (SELECT sum(amount) FROM public.ledger) <> 0 THEN RAISE check_violation; END IF; RETURN NULL; END';
	CREATE FUNCTION post() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN INSERT INTO public.ledger VALUES (5); INSERT INTO public.ledger VALUES (-NEW.id); RETURN NULL; END';
	CREATE CONSTRAINT TRIGGER "Check, ""it""" AFTER INSERT ON ledger INITIALLY DEFERRED
		FOR EACH ROW EXECUTE FUNCTION check_balance();
	CREATE CONSTRAINT TRIGGER post AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION post()$$);
CALL wait_applied();
INSERT INTO t VALUES (2, 5, 'balanced');
\set VERBOSITY terse
INSERT INTO t VALUES (2, 6, 'unbalanced');
\set VERBOSITY default
DELETE FROM t WHERE k LIKE '%balanced' RETURNING k;

-- They are run even if the user mapping has gone meanwhile
BEGIN;
INSERT INTO t VALUES (2, 5, 'balanced');
DROP USER MAPPING FOR CURRENT_USER SERVER shard2;
COMMIT;
CREATE USER MAPPING FOR CURRENT_USER SERVER shard2;
CALL wait_applied();
DELETE FROM t WHERE k = 'balanced' RETURNING k;
SELECT on_shard('shard2', 'DROP TABLE ledger; DROP TRIGGER post ON t');
CALL wait_applied();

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
