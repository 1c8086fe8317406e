--
-- In READ COMMITTED, each statement sees what was committed before it began
--
SET client_min_messages = warning;
CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k);
CALL wait_ready();

-- Another session commits a change of the note of "bee"
CREATE PROCEDURE note(note text) LANGUAGE sql AS $$
	SELECT on_shard('shard2', format('UPDATE t SET note = %L WHERE id = 2', note))
$$;

-- By key, by shard key, and through a partition; reading, and then writing
BEGIN;
SELECT note FROM t WHERE k = 'bee';
CALL note('one');
SELECT note FROM t WHERE k = 'bee';
SELECT note FROM t WHERE s = 2;
CALL note('two');
SELECT note FROM t WHERE s = 2;
SAVEPOINT p;
CALL note('three');
SELECT note FROM t WHERE k = 'bee';
CALL note('four');
SELECT note FROM t2;
CALL note('five');
UPDATE t SET note = note || '!' WHERE k = 'bee' RETURNING note;
SELECT note FROM t WHERE k = 'bee';

-- A write that was rolled back holds nothing, nor does one that failed
ROLLBACK TO p;
CALL note('six');
SELECT note FROM t WHERE k = 'bee';
INSERT INTO t VALUES (2, 9, 'bee');
ROLLBACK TO p;
CALL note('seven');
SELECT note FROM t WHERE k = 'bee';
COMMIT;

-- A write, a lock and a cursor each keep the shard's transaction
BEGIN;
INSERT INTO t VALUES (2, 4, 'dog');
SELECT id FROM t WHERE k = 'dog';
SELECT count(*) FROM t WHERE s = 2;
COMMIT;
SELECT id FROM t WHERE k = 'dog';

BEGIN;
SELECT id FROM t2 WHERE id = 2 FOR UPDATE;
SELECT count(*) FROM t WHERE s = 2;
SELECT (outcome($$SELECT on_shard('shard2', 'SELECT FROM t WHERE id = 2 FOR UPDATE NOWAIT')$$)).result;
COMMIT;

BEGIN;
DECLARE c CURSOR FOR SELECT note FROM t WHERE s = 2 AND id = 2;
SELECT note FROM t WHERE s = 2 AND id = 2;
CALL note('eight');
SELECT count(*) FROM t WHERE s = 2;
FETCH c;
COMMIT;

-- A STABLE function shares its caller's view, and a VOLATILE one does not
CREATE FUNCTION stable_note() RETURNS text STABLE LANGUAGE plpgsql
AS $$BEGIN RETURN (SELECT note FROM t WHERE k = 'bee'); END$$;
CREATE FUNCTION volatile_note() RETURNS text LANGUAGE plpgsql
AS $$BEGIN RETURN (SELECT note FROM t WHERE k = 'bee'); END$$;
SELECT stable_note(), on_shard('shard2', $$UPDATE t SET note = 'nine'$$), stable_note(), volatile_note();

-- REPEATABLE READ keeps its snapshot
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT note FROM t WHERE k = 'bee';
CALL note('ten');
SELECT note FROM t WHERE k = 'bee';
COMMIT;

DROP ROUTINE note, stable_note, volatile_note;
