--
-- What depends on a row that moves to or from a shard
--
\pset tuples_only on
\pset format unaligned
SET client_min_messages = warning;
CALL make_t('mixed');
CREATE UNIQUE INDEX g ON t USING global (k);
CALL wait_ready();
CREATE TABLE kids (k text REFERENCES t (k) ON UPDATE CASCADE);
INSERT INTO kids VALUES ('ant'), ('bee');

-- Its children keep their key, whichever columns are returned
UPDATE t SET s = 2 WHERE k = 'ant' RETURNING id;
INSERT INTO t (s, id, k) VALUES (3, 2, 'bee') ON CONFLICT (k) DO UPDATE SET s = excluded.s RETURNING id;
SELECT k FROM kids ORDER BY k;

-- And whatever the shard's batch_size is
ALTER FOREIGN TABLE t2 OPTIONS (ADD batch_size '10');
BEGIN;
INSERT INTO t VALUES (1, 5, 'eel');
INSERT INTO kids VALUES ('eel');
UPDATE t SET s = 2, k = 'elk' WHERE s = 1;
SELECT k FROM kids ORDER BY k;
ROLLBACK;

-- They follow the key that the shard has stored
SELECT on_shard('shard3', $$
	CREATE FUNCTION x.shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.k := upper(NEW.k); RETURN NEW; END';
	CREATE TRIGGER shout BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION x.shout()$$);
INSERT INTO t (s, id, k) VALUES (3, 1, 'ant') ON CONFLICT (k) DO UPDATE SET s = excluded.s;
INSERT INTO t VALUES (1, 4, 'dog');
INSERT INTO kids VALUES ('dog');
UPDATE t SET s = 3 WHERE k = 'dog';
SELECT k FROM kids ORDER BY lower(k);

-- Children on the shard itself cannot follow, and must not be deleted
SELECT on_shard('shard3', $$
	CREATE TABLE x.parts (s int, id int, FOREIGN KEY (s, id) REFERENCES t ON DELETE CASCADE);
	INSERT INTO x.parts VALUES (3, 3)$$);
UPDATE t SET s = 2 WHERE k = 'cat';
\set VERBOSITY sqlstate
INSERT INTO t (s, id, k) VALUES (2, 3, 'cat') ON CONFLICT (k) DO UPDATE SET s = excluded.s;
\set VERBOSITY default
SELECT ask_shard('shard3', 'SELECT count(*) FROM x.parts');
SELECT faults();
