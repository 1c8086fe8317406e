--
-- A write or a lock by unique key does not pass over a row that is newer than
-- the snapshot which its transaction has to keep on the shard
--
SET client_min_messages = warning;
CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k);
CALL wait_ready();

CREATE PROCEDURE elsewhere(statement text) LANGUAGE sql AS $$
	SELECT dblink_exec(format('%s dbname=%s', conninfo('shard1'), current_database()), statement)
$$;

BEGIN;
INSERT INTO t VALUES (2, 4, 'dog');
CALL elsewhere($$INSERT INTO t VALUES (2, 5, 'eel'), (3, 6, 'fox'), (2, 7, 'gnu')$$);
CALL elsewhere($$DELETE FROM t WHERE k = 'gnu'$$);

SELECT statement, (outcome(statement)).result FROM (VALUES
	($$INSERT INTO t VALUES (2, 8, 'eel')$$),
	($$UPDATE t SET n = 1 WHERE k = 'eel'$$),
	($$DELETE FROM t WHERE k IN ('bee', 'eel')$$),
	($$SELECT id FROM t WHERE k = 'eel' FOR UPDATE$$),
	($$SELECT id FROM t WHERE k = 'eel' LIMIT 21 FOR UPDATE$$)) v (statement);

-- Nothing is missed here
SELECT id FROM t WHERE k = 'eel' FOR UPDATE SKIP LOCKED;
UPDATE t SET n = 1 WHERE k IN ('bee', 'dog', 'gnu') RETURNING k;
UPDATE t SET n = 1 WHERE k = 'fox' RETURNING k;
COMMIT;

UPDATE t SET n = 1 WHERE k = 'eel' RETURNING k;

DROP PROCEDURE elsewhere;
