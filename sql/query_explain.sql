-- EXPLAIN tells a role nothing about the rows that are hidden from it.
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

-- Does a statement's plan differ between a hidden key and one that no row has?
CREATE FUNCTION plan_for(statement text, key text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	line text;
	plan text := '';
BEGIN
	FOR line IN EXECUTE format(statement, key) LOOP
		plan := plan || replace(line, key, '?') || E'\n';
	END LOOP;
	RETURN plan;
END $$;
CREATE FUNCTION telltales(relation text) RETURNS SETOF text LANGUAGE sql AS $$
	SELECT statement
	FROM unnest('{"EXPLAIN", "EXPLAIN (ANALYZE, TIMING OFF, SUMMARY OFF, BUFFERS OFF)"}'::text[]) command,
		 unnest(ARRAY['UPDATE t SET n = 0 WHERE k = %L', 'DELETE FROM t WHERE k = %L',
					  'SELECT n FROM t WHERE k = %L FOR UPDATE', 'SELECT n FROM t WHERE k = %L']) action,
		 concat(command, ' ', replace(action, ' t ', ' ' || relation || ' ')) statement
	WHERE plan_for(statement, 'bee') <> plan_for(statement, 'bat')
$$;

CALL make_t('mixed');
CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept);
CREATE ROLE regress_gi_user LOGIN;
CREATE USER MAPPING FOR regress_gi_user SERVER shard2 OPTIONS (user :'USER', password_required 'false');
CREATE USER MAPPING FOR regress_gi_user SERVER shard3 OPTIONS (user :'USER', password_required 'false');
CALL on_shards('GRANT ALL ON t TO regress_gi_user');
CALL wait_applied();

-- Behind a view
CREATE VIEW v WITH (security_barrier) AS SELECT k, n FROM t WHERE note <> 'b';
GRANT ALL ON v TO regress_gi_user;
SET ROLE regress_gi_user;
SELECT telltales('v');
RESET ROLE;

-- Behind a policy
GRANT ALL ON t TO regress_gi_user;
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY p ON t USING (n <> 20);
SET ROLE regress_gi_user;
SELECT telltales('t');
EXPLAIN (COSTS OFF) DELETE FROM t WHERE k = 'bee';

-- Only what is explained asks every partition
SELECT contacted($$UPDATE t SET n = n WHERE k = 'cat'$$);
RESET ROLE;
ALTER TABLE t DISABLE ROW LEVEL SECURITY;

-- Behind a shard's policy
SELECT on_shard('shard2', 'ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (n <> 20)');
ALTER USER MAPPING FOR regress_gi_user SERVER shard2 OPTIONS (SET user 'regress_gi_user');
CALL wait_applied();
SET ROLE regress_gi_user;
SELECT telltales('t');
RESET ROLE;

-- A role that may read every row is told
SELECT on_shard('shard2', 'ALTER TABLE t DISABLE ROW LEVEL SECURITY');
ALTER USER MAPPING FOR regress_gi_user SERVER shard2 OPTIONS (SET user :'USER');
CALL wait_applied();
SET ROLE regress_gi_user;
SELECT effort($$SELECT n FROM t WHERE k = 'bee'$$);
SELECT effort($$UPDATE t SET n = n WHERE k = 'bee'$$);
RESET ROLE;
