--
-- What the extension puts on other servers is removed again: after a drop,
-- after an abort, by cleanup() and by DROP EXTENSION.
--
CALL make_t('mixed');

CREATE FUNCTION traces(shard text) RETURNS bool
RETURN (SELECT ask_shard(shard, $$
	SELECT EXISTS (TABLE pg_trigger)
		OR EXISTS (SELECT FROM pg_namespace WHERE nspname ~ '^global_index_shard')$$)::bool);
CREATE VIEW traces AS SELECT name, traces(name) FROM shards ORDER BY name;
CREATE PROCEDURE wait_swept() LANGUAGE plpgsql AS $$
BEGIN
	CALL wait_until('NOT EXISTS (TABLE global_index.leftover)');
END $$;

-- The last index takes the captures with it
CREATE UNIQUE INDEX g ON t USING global (k);
CREATE INDEX g2 ON t USING global (n) WITH (direct_writes = accept);
DROP INDEX g;
CALL wait_swept();
TABLE traces;
SELECT global_index.cleanup('shard2');
CALL wait_until($q$(outcome($$SELECT on_shard('shard2', 'INSERT INTO t VALUES (2, 4, ''dog'', 40)')$$)).result
				   NOT LIKE 'error%'$q$);
CALL wait_applied();
SELECT partition_name FROM global_index.locate('g2', 40);
DROP INDEX g2;
CALL wait_swept();
TABLE traces;

-- The note of a leftover outlives the transaction that made it
BEGIN;
CREATE INDEX g ON t USING global (k);
TABLE traces;
ROLLBACK;
CALL wait_swept();
TABLE traces;

BEGIN;
SAVEPOINT p;
CREATE INDEX g ON t USING global (k);
ROLLBACK TO p;
COMMIT;
CALL wait_swept();
TABLE traces;

-- A drop that is rolled back removes nothing
CREATE UNIQUE INDEX g ON t USING global (k);
BEGIN;
DROP INDEX g;
ROLLBACK;
CALL wait_swept();
TABLE traces;

-- A server that cannot be reached is swept when it can
ALTER SERVER shard3 OPTIONS (SET dbname 'regress_none');
DROP INDEX g;
CALL wait_until($$NOT traces('shard2')$$);
TABLE traces;
\set VERBOSITY sqlstate
SELECT global_index.cleanup('shard3');
\set VERBOSITY default
ALTER SERVER shard3 OPTIONS (SET dbname 'regress_shard_shard3');
CALL wait_swept();
TABLE traces;

-- cleanup() needs no note
CREATE UNIQUE INDEX g ON t USING global (k);
CALL wait_swept();
BEGIN;
DROP INDEX g;
DELETE FROM global_index.leftover;
COMMIT;
SELECT global_index.cleanup('shard2');
TABLE traces;
SELECT global_index.cleanup('shard3');
SELECT global_index.cleanup('shard3');
SELECT global_index.cleanup('nowhere');

-- The extension stays where it is
ALTER SCHEMA global_index RENAME TO elsewhere;

-- DROP EXTENSION clears shards and index servers
CALL make_t('foreign');
ALTER TABLE t DETACH PARTITION t1;
CREATE UNIQUE INDEX g ON t USING global (k) WITH (servers = 'shard1', direct_writes = refuse);
CREATE INDEX g2 ON t USING global (n);
TABLE traces;
\set VERBOSITY terse
DROP EXTENSION global_index;
\set VERBOSITY default

-- Rolled back, it leaves indexes that mend themselves
BEGIN;
DROP EXTENSION global_index CASCADE;
ROLLBACK;
SELECT id FROM t WHERE k = 'bee';
CALL wait_applied();
SELECT outcome($$INSERT INTO t VALUES (3, 4, 'bee')$$);
SELECT faults();

DROP EXTENSION global_index CASCADE;
TABLE traces;
SELECT count(*) FROM pg_trigger;
INSERT INTO t VALUES (3, 4, 'bee');

-- The same session sees the extension come back
CREATE EXTENSION global_index;
CREATE INDEX g ON t USING global (k);
INSERT INTO t VALUES (2, 5, 'bee');
SELECT partition_name, row_key FROM global_index.locate('g', 'bee') ORDER BY 1, 2;

-- A shard that is cleared while in use is set up again
SELECT on_shard('shard2', format($$DROP SCHEMA %s CASCADE; INSERT INTO t VALUES (2, 6, 'eel')$$,
								 capture_schema('shard2', 't')));
CALL wait_until($$EXISTS (SELECT FROM global_index.locate('g', 'eel'))$$);
CALL wait_applied();
SELECT faults();

-- One that is out of reach gets a warning
ALTER SERVER shard3 OPTIONS (SET dbname 'regress_none');
\set VERBOSITY terse
DROP EXTENSION global_index CASCADE;
TABLE traces;
