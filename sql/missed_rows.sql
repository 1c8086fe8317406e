--
-- A routed write or lock does not pass over a row that is newer than the
-- snapshot which its transaction has to keep on the shard
--
SET client_min_messages = warning;
CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k);
CREATE INDEX by_n ON t USING global (n);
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

-- Any key or range counts, if the new row meets the other conditions too
PREPARE by_note(int, text) AS UPDATE t SET live = false WHERE n = $1 AND note = $2 RETURNING id;
BEGIN;
INSERT INTO t VALUES (2, 9, 'hen');
CALL elsewhere($$INSERT INTO t VALUES (2, 10, 'ibis', 25, 'new')$$);
SET LOCAL plan_cache_mode = force_generic_plan;
SELECT statement, (outcome(statement)).result FROM (VALUES
	($$UPDATE t SET live = false WHERE n = 25$$),
	($$DELETE FROM t WHERE n BETWEEN 20 AND 29$$),
	($$DELETE FROM t WHERE k = 'nobody' OR n = 25$$),
	($$DELETE FROM t USING (VALUES (25), (26)) v (n) WHERE t.n = v.n$$),
	($$EXECUTE by_note(25, 'new')$$),
	($$SELECT id FROM t WHERE n = 25 FOR SHARE$$),
	($$EXECUTE by_note(25, 'old')$$),
	($$UPDATE t SET live = false WHERE k = 'ibis' AND s = 3$$),
	($$SELECT id FROM t WHERE n = 25 AND NOT live FOR UPDATE$$),
	($$SELECT id FROM t WHERE n >= 10 ORDER BY n LIMIT 1 FOR UPDATE$$)) v (statement);
SELECT id FROM t WHERE n >= 10 ORDER BY n LIMIT 1 FOR UPDATE;
SELECT id FROM t WHERE n BETWEEN 21 AND 29 ORDER BY n LIMIT 1 FOR UPDATE;
ROLLBACK;

-- The error tells of no row that a policy hides
CREATE ROLE regress_gi_tenant;
GRANT ALL ON t TO regress_gi_tenant;
CREATE USER MAPPING FOR PUBLIC SERVER shard1 OPTIONS (user :'USER', password_required 'false');
CREATE USER MAPPING FOR PUBLIC SERVER shard2 OPTIONS (user :'USER', password_required 'false');
CREATE USER MAPPING FOR PUBLIC SERVER shard3 OPTIONS (user :'USER', password_required 'false');
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON t USING (note = 'mine');
SET ROLE regress_gi_tenant;
SELECT count(*) FROM t WHERE n = 40;
RESET ROLE;
CALL wait_applied();

BEGIN;
SET ROLE regress_gi_tenant;
INSERT INTO t VALUES (2, 11, 'jay', 0, 'mine');
RESET ROLE;
CALL elsewhere($$INSERT INTO t VALUES (2, 12, 'kea', 40, 'mine'), (2, 13, 'lark', 41, 'theirs')$$);
SET ROLE regress_gi_tenant;
SELECT statement, (outcome(statement)).result FROM (VALUES
	($$DELETE FROM t WHERE n = 40$$),
	($$SELECT id FROM t WHERE k = 'kea' FOR UPDATE$$),
	($$DELETE FROM t WHERE n = 41$$),
	($$SELECT id FROM t WHERE k = 'lark' FOR UPDATE$$)) v (statement);
ROLLBACK;

-- If the policy has a subquery, it tells only that a unique key is taken
ALTER POLICY own ON t USING (note IN (SELECT 'mine' UNION SELECT 'ours'));
BEGIN;
SET ROLE regress_gi_tenant;
INSERT INTO t VALUES (2, 11, 'jay', 0, 'mine');
RESET ROLE;
CALL elsewhere($$INSERT INTO t VALUES (2, 14, 'mink', 42, 'mine'), (2, 15, 'newt', 43, 'theirs')$$);
SET ROLE regress_gi_tenant;
SELECT statement, (outcome(statement)).result FROM (VALUES
	($$UPDATE t SET n = 0 WHERE k = 'mink'$$),
	($$SELECT id FROM t WHERE k = 'mink' FOR UPDATE$$),
	($$UPDATE t SET n = 0 WHERE k = 'newt' AND n = 43$$),
	($$UPDATE t SET n = 0 WHERE k = 'newt' AND n = 44$$),
	($$DELETE FROM t WHERE k = 'owl'$$),
	($$DELETE FROM t WHERE n = 43$$)) v (statement);
ROLLBACK;

DROP USER MAPPING FOR PUBLIC SERVER shard1;
DROP USER MAPPING FOR PUBLIC SERVER shard2;
DROP USER MAPPING FOR PUBLIC SERVER shard3;
DROP OWNED BY regress_gi_tenant;
DROP ROLE regress_gi_tenant;
DROP PROCEDURE elsewhere;
