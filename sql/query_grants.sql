-- A routed statement gets what a shard's grants allow: no more, and no less.
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

CALL make_t('foreign');
INSERT INTO t SELECT 2, i, 'k' || i, i FROM generate_series(100, 199) i;
CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept);
CREATE ROLE regress_gi_user LOGIN;
GRANT SELECT (k, n), UPDATE (n) ON t TO regress_gi_user;
CREATE USER MAPPING FOR regress_gi_user SERVER shard1 OPTIONS (user 'regress_gi_user', password_required 'false');
CREATE USER MAPPING FOR regress_gi_user SERVER shard2 OPTIONS (user 'regress_gi_user', password_required 'false');
CREATE USER MAPPING FOR regress_gi_user SERVER shard3 OPTIONS (user 'regress_gi_user', password_required 'false');

CREATE VIEW outcomes WITH (security_invoker) AS
SELECT (outcome(statement)).result, statement FROM (VALUES
	($$SELECT k FROM t ORDER BY k LIMIT 2$$),
	($$SELECT n FROM t ORDER BY k LIMIT 1 OFFSET 2$$),
	($$SELECT n FROM t WHERE k = 'bee'$$),
	($$SELECT count(*) FROM t WHERE k = 'bat'$$),
	($$SELECT n FROM t, LATERAL (SELECT WHERE n IN (10, 199) OFFSET 0) w WHERE k > 'a' LIMIT 2$$),
	($$UPDATE t SET n = n WHERE k = 'bat'$$)) s (statement);
GRANT SELECT ON outcomes TO regress_gi_user;

-- The key is denied, and with it whether some row has a given one
CALL on_shards('GRANT SELECT (s, id, n), UPDATE (n) ON t TO regress_gi_user');
CALL wait_applied();
SET ROLE regress_gi_user;
TABLE outcomes;
RESET ROLE;

-- The row key is denied, but no statement names it
CALL on_shards('REVOKE SELECT (s, id) ON t FROM regress_gi_user; GRANT SELECT (k) ON t TO regress_gi_user');
CALL wait_applied();
SET ROLE regress_gi_user;
TABLE outcomes;

-- Only the shard that has an entry is asked, and none if the entry is enough
SELECT contacted($$SELECT n FROM t WHERE k = 'bee'$$);
SELECT contacted($$SELECT k FROM t WHERE k = 'bee'$$);
SELECT contacted($$UPDATE t SET n = n WHERE k = 'cat'$$);
RESET ROLE;

-- A revocation on one shard counts from the next poll
SELECT on_shard('shard2', 'REVOKE SELECT (k) ON t FROM regress_gi_user');
CALL wait_applied();
SET ROLE regress_gi_user;
SELECT result FROM outcome($$SELECT k FROM t WHERE k = 'bee'$$);
RESET ROLE;

-- What a session has been allowed does not outlast its user mapping
SELECT on_shard('shard2', 'GRANT SELECT (k) ON t TO regress_gi_user');
CALL wait_applied();
SET ROLE regress_gi_user;
SELECT contacted($$SELECT k FROM t WHERE k = 'bee'$$);
RESET ROLE;
DROP USER MAPPING FOR regress_gi_user SERVER shard3;
SET ROLE regress_gi_user;
SELECT result FROM outcome($$SELECT k FROM t WHERE k = 'bee'$$);
RESET ROLE;
