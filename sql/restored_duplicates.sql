--
-- Duplicates that a restore lets in.  pg_dump writes ON ONLY, and turns
-- check_function_bodies off.
--
SET client_min_messages = warning;
\pset tuples_only on
\pset format unaligned
CALL make_t('mixed');
SELECT on_shard('shard3', $$INSERT INTO t VALUES (3, 4, 'bee')$$);
SET check_function_bodies = off;

-- Among local rows they are refused, whether rows or index come first
CREATE TABLE t4 PARTITION OF t (PRIMARY KEY (s, id)) FOR VALUES IN (4);
INSERT INTO t4 VALUES (4, 5, 'ant');
CREATE UNIQUE INDEX g ON ONLY t USING global (k) WITH (row_key = 's, id');
DELETE FROM t4;
CREATE UNIQUE INDEX g ON ONLY t USING global (k) WITH (row_key = 's, id');
INSERT INTO t4 VALUES (4, 5, 'ant');

-- Also with pg_restore --disable-triggers
ALTER TABLE t4 DISABLE TRIGGER ALL;
INSERT INTO t4 VALUES (4, 5, 'ant');
ALTER TABLE t4 ENABLE TRIGGER ALL;

-- The shards are not asked, so take_over() has to tell
INSERT INTO t4 VALUES (4, 5, 'cat'), (4, 6, NULL), (4, 7, NULL);
RESET check_function_bodies;
SELECT global_index.take_over('g');
CALL wait_applied();
SELECT duplicates FROM global_index.indexes;
SELECT problem, partition_name, row_key, expected FROM global_index.verify('g') ORDER BY 4, 3;

-- A coordinator that has lost its shards to another is not being restored
UPDATE global_index.member SET state = 'p' WHERE partition = 't2'::regclass;
\c
SET client_min_messages = warning;
SET check_function_bodies = off;
INSERT INTO t4 VALUES (4, 8, 'dog');
RESET check_function_bodies;

-- Only the first keys are named, and only to a role that may see them
CALL make_t('mixed');
CALL wait_until('NOT EXISTS (TABLE global_index.leftover)');
INSERT INTO t SELECT s, 10 + i, 'k' || i FROM generate_series(1, 2) s, generate_series(1, 12) i;
CREATE ROLE regress_gi_owner;
CREATE USER MAPPING FOR regress_gi_owner SERVER shard2 OPTIONS (user :'USER', password_required 'false');
CREATE USER MAPPING FOR regress_gi_owner SERVER shard3 OPTIONS (user :'USER', password_required 'false');
ALTER TABLE t OWNER TO regress_gi_owner, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE UNIQUE INDEX g ON ONLY t USING global (k) WITH (row_key = 's, id');
SET ROLE regress_gi_owner;
SELECT global_index.take_over('g');
RESET ROLE;
CALL wait_applied();
SELECT duplicates FROM global_index.indexes;
