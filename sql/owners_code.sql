--
-- The code in a table's types runs as the table's owner, whoever makes the
-- index parse, print or measure a value.
--
SET client_min_messages = warning;
\pset tuples_only on
\pset format unaligned
SELECT add_shard('ix');
CREATE ROLE regress_gi_owner;
CREATE ROLE regress_gi_writer;
GRANT CREATE ON SCHEMA public TO regress_gi_owner;
GRANT USAGE ON FOREIGN SERVER shard1, shard2, ix TO regress_gi_owner;
CREATE USER MAPPING FOR PUBLIC SERVER shard1 OPTIONS (user :'USER', password_required 'false');
CREATE USER MAPPING FOR PUBLIC SERVER shard2 OPTIONS (user :'USER', password_required 'false');
CREATE USER MAPPING FOR PUBLIC SERVER ix OPTIONS (user :'USER', password_required 'false');
SELECT on_shard('shard' || s, format($$
	CREATE TABLE t (s int, id int PRIMARY KEY, k text, tags text[]);
	INSERT INTO t VALUES (%1$s, %1$s, 'key%1$s', '{tag%1$s}')$$, s))
FROM generate_series(1, 2) s;

SET ROLE regress_gi_owner;
CREATE FUNCTION is_owner() RETURNS bool LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
	IF current_user <> 'regress_gi_owner' THEN
		RAISE 'the owner''s code runs as another role';
	END IF;
	RETURN true;
END $$;
CREATE FUNCTION checked(value text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
	PERFORM public.is_owner();
	RETURN value;
END $$;

-- A statement that mentions a value checks it as its own role, so 'new' is let by
CREATE DOMAIN word AS text CHECK (VALUE IS NULL OR VALUE LIKE 'new%' OR checked(VALUE) = VALUE);
CREATE TABLE t (s int, id int, k word, tags word[]) PARTITION BY LIST (s);
CREATE FOREIGN TABLE t1 PARTITION OF t FOR VALUES IN (1) SERVER shard1 OPTIONS (table_name 't');
CREATE FOREIGN TABLE t2 (s int, id int, k word, tags word[]) SERVER shard2 OPTIONS (table_name 't');
GRANT INSERT, DELETE, SELECT (s, id) ON t TO regress_gi_writer;
RESET ROLE;

-- A superuser's commands
CREATE UNIQUE INDEX g ON t USING global (checked(k)) INCLUDE (tags) WITH (direct_writes = accept);
CREATE INDEX g_tags ON t USING global (tags) WITH (index_partitions = 2, direct_writes = accept);
ALTER TABLE t ATTACH PARTITION t2 FOR VALUES IN (2);
REINDEX INDEX g;
REINDEX INDEX CONCURRENTLY g_tags;
CREATE INDEX g_remote ON t USING global (id) INCLUDE (tags)
	WITH (servers = 'ix', direct_writes = accept);
CALL wait_ready();
SELECT partition_name FROM global_index.locate('g_tags', '{tag2}');
SELECT global_index.split_key('g_tags', '[["tag2"]]', 2);
SELECT key FROM global_index.hot_keys('g_remote') ORDER BY 1;
SELECT faults();

-- The worker, and a janitor
SELECT on_shard('shard1', $$INSERT INTO t VALUES (1, 3, 'key3', '{tag3}')$$);
SELECT on_shard('shard2', $$TRUNCATE t; INSERT INTO t VALUES (2, 4, 'new4', '{tag4}')$$);
CALL wait_applied();
SELECT faults();

-- Another role reads entries, takes records, and meets a key that it may not see
SET ROLE regress_gi_writer;
SET enable_seqscan = off;
SELECT s FROM t WHERE id = 3;
DELETE FROM t WHERE id = 3;
INSERT INTO t VALUES (1, 5, 'new4', '{}');
INSERT INTO t VALUES (1, 5, 'new4', '{}'), (1, 6, 'new6', '{}') ON CONFLICT DO NOTHING RETURNING id;
RESET ROLE;
INSERT INTO t VALUES (1, 5, 'new4', '{}');

-- Its claim asks a shard
BEGIN;
SELECT on_shard('shard1', $$INSERT INTO t VALUES (1, 7, 'key7', '{tag7}')$$);
DELETE FROM t1 WHERE id = 6;
REINDEX INDEX g;
SET ROLE regress_gi_writer;
INSERT INTO t VALUES (2, 8, 'new8', '{}');
RESET ROLE;
COMMIT;

-- take_over()
DROP INDEX g, g_tags, g_remote;
SELECT on_shard('shard1', $$INSERT INTO t VALUES (1, 9, 'key7', '{}')$$);
CREATE UNIQUE INDEX g ON ONLY t USING global (k) INCLUDE (tags) WITH (direct_writes = accept);
SELECT global_index.take_over('g');

-- As for a B-tree, a stored value need not meet a constraint that came later
ALTER DOMAIN word ADD CHECK (VALUE <> 'new8') NOT VALID;
CREATE INDEX g_word ON t USING global (k) WITH (direct_writes = accept);
SELECT partition_name FROM global_index.locate('g_word', 'new8');

-- A type's cast to JSON, and the function that ANALYZE measures ranges with
SET ROLE regress_gi_owner;
CREATE TYPE size AS ENUM ('small');
CREATE FUNCTION size_json(size) RETURNS json RETURN to_json(is_owner());
CREATE CAST (size AS json) WITH FUNCTION size_json;
CREATE FUNCTION distance(a int, b int) RETURNS float8 IMMUTABLE
	RETURN checked(a::text)::int - b;
CREATE TYPE span AS RANGE (subtype = int, subtype_diff = distance);
CREATE TABLE l (id int PRIMARY KEY, size size, span span) PARTITION BY RANGE (id);
CREATE TABLE l1 PARTITION OF l DEFAULT;
INSERT INTO l VALUES (1, 'small', '[1,2)');
CREATE INDEX l_size ON l USING global (size) INCLUDE (span);
RESET ROLE;
SELECT key FROM global_index.hot_keys('l_size');
SELECT entry_table FROM global_index.index_partitions WHERE index_name = 'l_size' \gset
ANALYZE :entry_table;
