-- Privileges and row security in routed queries, and lookup().
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

CALL make_t('mixed');
ALTER TABLE t ADD junk int;
ALTER TABLE t DROP junk;
INSERT INTO t VALUES (2, 4, NULL, 20, 'd', true), (3, 5, 'dog', 20, 'e', false);
CREATE INDEX by_n ON t USING global (n, k);
CREATE UNIQUE INDEX by_upper ON t USING global (upper(k)) WHERE live;
CALL wait_ready();

-- lookup() takes a key or a prefix, typed or not, and always reads the rows
SELECT * FROM global_index.lookup(NULL::t, 'by_n', 20, 'bee'::text);
SELECT id FROM global_index.lookup(NULL::t, 'by_n', '20') ORDER BY id;
SELECT id FROM global_index.lookup(NULL::t, 'by_n', 20::bigint, NULL);
SELECT id FROM global_index.lookup(NULL::t, 'by_n', VARIADIC ARRAY['10', 'ant']);
SELECT id FROM global_index.lookup(NULL::t, 'by_upper', 'CAT');
SELECT id FROM global_index.lookup(NULL::t, 'by_upper', 'DOG');
SELECT contacted($$SELECT id FROM global_index.lookup(NULL::t, 'by_n', 30)$$);
SELECT * FROM global_index.lookup(NULL::t1, 'by_n', 20);
SELECT * FROM global_index.lookup(NULL::t, 't1_pkey', 20);
SELECT * FROM global_index.lookup(NULL::t, NULL, 20);
SELECT * FROM global_index.lookup(NULL::t, 'by_upper', 'A', 'B');

-- The privileges on the root table count, column by column
CREATE ROLE regress_gi_reader LOGIN;
SET ROLE regress_gi_reader;
SELECT id FROM t WHERE n = 10;
SELECT id FROM global_index.lookup(NULL::t, 'by_n', 10);
RESET ROLE;
BEGIN;
GRANT SELECT (n, id) ON t TO regress_gi_reader;
CREATE USER MAPPING FOR PUBLIC SERVER shard2 OPTIONS (user :'USER', password_required 'false');
CREATE USER MAPPING FOR PUBLIC SERVER shard3 OPTIONS (user :'USER', password_required 'false');
SET ROLE regress_gi_reader;
SELECT id FROM t WHERE n = 10;
SELECT k FROM t WHERE n = 10;
ROLLBACK;

-- Entries do not stand in for a shard that the role cannot reach
GRANT SELECT ON t TO regress_gi_reader;
SET ROLE regress_gi_reader;
SELECT result FROM outcome('SELECT id FROM t WHERE n = 30');
SELECT result FROM outcome('SELECT id FROM t WHERE n = 31');
RESET ROLE;

-- A view reads under its owner's mapping
CREATE VIEW v AS SELECT n, note FROM t;
GRANT SELECT ON v TO regress_gi_reader;
SET ROLE regress_gi_reader;
SELECT note FROM v WHERE n = 30;
RESET ROLE;

-- The role's own mapping decides what a shard shows
CREATE USER MAPPING FOR regress_gi_reader SERVER shard2 OPTIONS (user 'regress_gi_reader', password_required 'false');
CREATE USER MAPPING FOR regress_gi_reader SERVER shard3 OPTIONS (user 'regress_gi_reader', password_required 'false');
\set VERBOSITY terse
SET ROLE regress_gi_reader;
SELECT note FROM t WHERE n = 30;
RESET ROLE;
\set VERBOSITY default
CALL on_shards('GRANT SELECT ON t TO regress_gi_reader');
CALL wait_applied();
SET ROLE regress_gi_reader;
SELECT note FROM t WHERE n = 30;
RESET ROLE;

-- Row security here: no function sees what a policy hides
CREATE FUNCTION leak(text) RETURNS bool LANGUAGE plpgsql STABLE COST 0.0001
AS $$ BEGIN RAISE NOTICE 'saw %', $1; RETURN true; END $$;
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY p ON t USING (note <> 'b');
SET ROLE regress_gi_reader;
SELECT route('SELECT id FROM t WHERE n = 20 AND leak(k)');
SELECT id FROM t WHERE n = 20 AND leak(k) ORDER BY k;
SELECT id FROM t WHERE n = 20 AND leak(k) ORDER BY k OFFSET 1;
SELECT count(*) FROM t WHERE n = 20;
SELECT id FROM global_index.lookup(NULL::t, 'by_upper', 'BEE');
EXPLAIN (COSTS OFF) SELECT id FROM t WHERE n = 20 AND k LIKE 'b%';
-- The count of skipped partitions would tell whether a hidden row has a key
SELECT DISTINCT routed_reads IS NULL, partitions_skipped IS NULL FROM global_index.indexes;
RESET ROLE;

-- The same where the entries are enough, and where a partition is asked directly
ALTER POLICY p ON t USING (id <> 2);
SET ROLE regress_gi_reader;
SELECT route('SELECT id FROM t WHERE n = 20 AND leak(k)');
SELECT id FROM t WHERE n = 20 AND leak(k) ORDER BY k;
RESET ROLE;
BEGIN;
SELECT FROM t2 WHERE (SELECT false); -- might have taken a snapshot of that shard
SELECT elsewhere($$UPDATE public.t SET k = 'bug' WHERE id = 2$$);
SELECT effort('SELECT id FROM t WHERE n = 20');
SET LOCAL ROLE regress_gi_reader;
SELECT id FROM t WHERE n = 20 AND leak(k) ORDER BY k;
COMMIT;
ALTER TABLE t DISABLE ROW LEVEL SECURITY;

-- Row security on a shard: only its rows can tell
SELECT on_shard('shard2', 'ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id <> 2)');
CALL wait_applied();
SET ROLE regress_gi_reader;
SELECT count(*) FROM t WHERE n = 20;
SELECT id FROM t WHERE n = 20 AND leak(k) ORDER BY k OFFSET 1;
RESET ROLE;
