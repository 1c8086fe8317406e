-- Planning that is entered again while a routed statement is being planned.
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

CALL make_t('mixed');
CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept);
CREATE INDEX by_n ON t USING global (n) WITH (direct_writes = accept);
CREATE TABLE o AS SELECT generate_series(1, 100) AS id;
ANALYZE o;
CALL wait_ready();

-- Estimating runs this, and it plans a query for a partition that is in doubt
CREATE FUNCTION bee() RETURNS int STABLE LANGUAGE plpgsql
AS $$ BEGIN RETURN (SELECT id FROM t WHERE k = 'bee'); END $$;
BEGIN;
SELECT FROM t2 WHERE (SELECT false); -- might have taken a snapshot of that shard
SELECT elsewhere($$UPDATE public.t SET k = 'bug' WHERE k = 'bee'$$);
SELECT elsewhere($$UPDATE public.t SET k = 'bee' WHERE k = 'bug'$$);
SELECT effort($$SELECT id FROM t WHERE k = 'bee'$$);
UPDATE t SET note = 'x' FROM o WHERE k = 'cat' AND o.id = bee() RETURNING k;
SELECT k FROM t, o WHERE k = 'cat' AND o.id = bee() FOR UPDATE OF t;
SELECT k FROM t, o WHERE k = 'cat' AND o.id = bee();
DELETE FROM t USING o WHERE k = 'ant' AND o.id = bee() RETURNING k;

-- The same while the entries are probed
UPDATE t SET note = 'y' WHERE n = bee() * 15 RETURNING k;
ROLLBACK;

-- Building a B-tree plans too, without the planner's hook
CREATE FUNCTION build() RETURNS int LANGUAGE plpgsql
AS $$ BEGIN CREATE INDEX ON scratch (a); RETURN 2; END $$;
CREATE FUNCTION built() RETURNS int STABLE LANGUAGE plpgsql
AS $$ BEGIN RETURN build(); END $$;
CREATE TABLE scratch (a int);
UPDATE t SET note = 'z' FROM o WHERE k = 'cat' AND o.id = built() RETURNING k;

-- lookup() chooses the index for its own query, not for those of a policy
CREATE FUNCTION tell_route() RETURNS bool LANGUAGE plpgsql SECURITY DEFINER
AS $$ BEGIN RAISE NOTICE '%', route('SELECT id FROM t WHERE n = 10'); RETURN true; END $$;
CREATE ROLE regress_gi_reader;
GRANT SELECT ON t TO regress_gi_reader;
CREATE USER MAPPING FOR regress_gi_reader SERVER shard2 OPTIONS (user :'USER', password_required 'false');
CREATE USER MAPPING FOR regress_gi_reader SERVER shard3 OPTIONS (user :'USER', password_required 'false');
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY p ON t USING (tell_route());
CALL wait_applied();
SET ROLE regress_gi_reader;
SELECT id FROM global_index.lookup(NULL::t, 'g', 'ant');
RESET ROLE;
