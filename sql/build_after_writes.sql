--
-- A build, and the claims after it, in a transaction that has already written
-- to the shards.  Nothing recorded those writes.
--
SET client_min_messages = warning;
\pset tuples_only on
\pset format unaligned

-- A savepoint's writes count unless it was rolled back.  This comes first, while
-- no background work could cause the serialization failure of the last case.
CALL make_t('mixed');
BEGIN;
SAVEPOINT kept;
DELETE FROM t WHERE s = 2;
INSERT INTO t VALUES (2, 4, 'dog');
RELEASE kept;
SAVEPOINT undone;
DELETE FROM t WHERE s = 3;
INSERT INTO t VALUES (3, 5, 'eel');
ROLLBACK TO undone;
CREATE UNIQUE INDEX g ON t USING global (k);
INSERT INTO t VALUES (1, 6, 'bee'), (1, 7, 'cat'), (1, 8, 'dog'), (1, 9, 'eel')
	ON CONFLICT DO NOTHING RETURNING k;
COMMIT;
CALL wait_applied();
SELECT faults();

-- Keys freed by DELETE and UPDATE can be taken, and new ones cannot
CALL make_t('mixed');
BEGIN;
DELETE FROM t WHERE s = 2;
UPDATE t SET k = 'cow' WHERE s = 3;
INSERT INTO t VALUES (2, 4, 'dog');
CREATE UNIQUE INDEX g ON t USING global (k);
INSERT INTO t VALUES (1, 5, 'bee'), (1, 6, 'cow'), (3, 7, 'dog') ON CONFLICT DO NOTHING RETURNING k;
SELECT result FROM outcome($$INSERT INTO t VALUES (2, 8, 'cat')$$);
SELECT result FROM outcome($$INSERT INTO t VALUES (1, 9, 'cow')$$);
SELECT result FROM outcome($$INSERT INTO t VALUES (1, 9, 'dog')$$);
COMMIT;
CALL wait_applied();
SELECT s, id, k FROM t ORDER BY id;
SELECT faults();

-- A second index, on a column that the log did not have; and REINDEX
UPDATE t SET n = id;
BEGIN;
UPDATE t SET n = 80 WHERE id = 8;
DELETE FROM t WHERE id = 3;
CREATE UNIQUE INDEX g2 ON t USING global (n);
REINDEX INDEX g;
SELECT result FROM outcome($$INSERT INTO t VALUES (1, 10, 'cow', 8)$$);
SELECT result FROM outcome($$INSERT INTO t VALUES (1, 11, 'eel', 80)$$);
SELECT result FROM outcome($$INSERT INTO t VALUES (1, 11, 'fox', 3)$$);
COMMIT;
CALL wait_applied();
SELECT faults();

-- TRUNCATE
CALL make_t('mixed');
BEGIN;
TRUNCATE t2;
INSERT INTO t VALUES (2, 4, 'dog');
CREATE UNIQUE INDEX g ON t USING global (k);
INSERT INTO t VALUES (1, 5, 'bee'), (3, 6, 'dog') ON CONFLICT DO NOTHING RETURNING k;
COMMIT;
CALL wait_applied();
SELECT faults();

-- ATTACH
CALL make_t('mixed');
ALTER TABLE t DETACH PARTITION t3;
CREATE UNIQUE INDEX g ON t USING global (k);
INSERT INTO t3 VALUES (3, 4, 'ant');
BEGIN;
DELETE FROM t3;
INSERT INTO t3 VALUES (3, 5, 'bee');
DELETE FROM t WHERE k = 'bee';
ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (3);
INSERT INTO t VALUES (2, 6, 'cat'), (2, 7, 'bee') ON CONFLICT DO NOTHING RETURNING k;
COMMIT;
CALL wait_applied();
SELECT faults();

-- Entries on an index server
SELECT add_shard('ix');
CALL make_t('foreign');
BEGIN;
UPDATE t SET k = 'dog' WHERE s = 2;
CREATE UNIQUE INDEX g ON t USING global (k) WITH (servers = 'ix');
INSERT INTO t VALUES (1, 4, 'bee'), (3, 5, 'dog') ON CONFLICT DO NOTHING RETURNING k;
SELECT result FROM outcome($$INSERT INTO t VALUES (3, 5, 'dog')$$);
COMMIT;
CALL wait_applied();
SELECT faults();

-- What others commit after this transaction's snapshot of the shard counts too
CALL make_t('mixed');
BEGIN;
UPDATE t SET n = 0 WHERE s = 2;
SELECT on_shard('shard2', $$INSERT INTO t VALUES (2, 4, 'cat')$$);
CREATE UNIQUE INDEX g ON t USING global (k);
ROLLBACK;

BEGIN;
UPDATE t SET n = 0 WHERE id = 2;
SELECT on_shard('shard2', $$UPDATE t SET k = 'dog' WHERE id = 4; INSERT INTO t VALUES (2, 5, 'eel')$$);
SELECT on_shard('shard2', $$DO 'BEGIN PERFORM FROM t WHERE id > 2 FOR UPDATE; END'$$);
CREATE UNIQUE INDEX g ON t USING global (k);
INSERT INTO t VALUES (1, 6, 'dog'), (1, 7, 'eel'), (1, 8, 'fox') ON CONFLICT DO NOTHING RETURNING k;
COMMIT;
CALL wait_applied();
SELECT faults();

-- A row from another's subtransaction can pass for one that we deleted in ours
CALL make_t('mixed');
SELECT dblink_connect('other', conninfo('shard2'));
SELECT dblink_exec('other', $$BEGIN; SAVEPOINT p; INSERT INTO t VALUES (2, 4, 'cat')$$);
SELECT on_shard('shard2', $$INSERT INTO t VALUES (2, 5, 'eel')$$);
BEGIN;
UPDATE t SET n = 0 WHERE id = 2;
SELECT dblink_exec('other', $$COMMIT; DO 'BEGIN PERFORM FROM t WHERE id = 4 FOR UPDATE; END'$$);
CREATE UNIQUE INDEX g ON t USING global (k);
ROLLBACK;

-- Later, the records tell which keys were freed: those of each user mapping.
-- The lock keeps the janitor from rebuilding t2, so claims have to ask it.
CALL make_t('mixed');
CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept);
CREATE ROLE regress_gi_writer;
CREATE USER MAPPING FOR regress_gi_writer SERVER shard2 OPTIONS (user :'USER', password_required 'false');
GRANT ALL ON t2 TO regress_gi_writer;
CALL wait_ready();
BEGIN;
LOCK t IN ROW EXCLUSIVE MODE;
SELECT on_shard('shard2', $$TRUNCATE t; INSERT INTO t VALUES (2, 4, 'dog'), (2, 5, 'eel')$$);
SELECT dblink_connect('here', replace(conninfo('shard2'), 'shard_shard2', 'coordinator'));
SELECT dblink_exec('here', $q$CALL wait_until($$EXISTS (SELECT FROM global_index.watermarks
	WHERE last_error ~ 'rebuild waits')$$)$q$);
DELETE FROM t2 WHERE id = 4;
SET ROLE regress_gi_writer;
DELETE FROM t2 WHERE id = 5;
RESET ROLE;
INSERT INTO t VALUES (1, 6, 'dog'), (1, 7, 'eel') ON CONFLICT DO NOTHING RETURNING k;
COMMIT;
CALL wait_applied();
SELECT faults();
