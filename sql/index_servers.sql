--
-- Entries on other servers: one of their own, and one that is also a shard.
--
SELECT add_shard('ix');
CALL make_t('foreign');
SELECT same($$INSERT INTO t SELECT i % 3 + 1, 10 + i, 'k' || i, nullif(i % 50, 1), 'x' || i
			  FROM generate_series(1, 3000) i$$);

SELECT same($$CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept, servers = 'ix, shard1')$$);
SELECT same($$CREATE INDEX g2 ON t USING global (n DESC NULLS LAST, k) INCLUDE (note)
			  WITH (direct_writes = accept, servers = 'ix, shard1', index_partitions = 3, hash_columns = 'n')$$);
CALL wait_ready();
SELECT index_name, index_partition, server_name, size_bytes > 0 AS has_size,
	   ask_shard(server_name, 'SELECT count(*) FROM ' || entry_table) AS entries
FROM global_index.index_partitions;

-- A lookup asks one index server and one shard, and a covering read no shard
SELECT key, contacted(format('SELECT * FROM t WHERE k = %L', key)) FROM unnest('{bee, cat, nobody}'::text[]) key;
SELECT contacted('SELECT note FROM t WHERE n = 5');

-- A server that fails a query costs only speed, so see that none does
CREATE FUNCTION routed(query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	before record;
	answer text;
BEGIN
	SELECT sum(routed_reads) AS reads, sum(fallbacks) AS fallbacks INTO before FROM global_index.indexes;
	answer := CASE WHEN to_regclass('twin.t') IS NULL THEN (outcome(query)).result ELSE same(query) END;
	RETURN answer || (SELECT CASE WHEN sum(routed_reads) > before.reads AND sum(fallbacks) = before.fallbacks
								  THEN '' ELSE ', NOT ROUTED' END
					  FROM global_index.indexes);
END $$;

-- Lists, ranges and order, also over several fetches
SELECT routed($$SELECT id FROM t WHERE k IN ('ant', 'k7', 'k8', 'k9', 'k10', 'nobody')$$);
SELECT routed($$SELECT id FROM t WHERE k = 'bee' OR k BETWEEN 'k997' AND 'k999' OR k IS NULL$$);
SELECT routed($$SELECT k FROM t WHERE k > 'k2' ORDER BY k LIMIT 3 OFFSET 1500$$);
SELECT routed($$SELECT n, k FROM t WHERE n IN (3, 4, 5, 6, 40) ORDER BY n DESC NULLS LAST, k LIMIT 4 OFFSET 118$$);
SELECT routed($$SELECT n, k FROM t WHERE n IN (3, 4, 5, 6, 40) ORDER BY n NULLS FIRST, k DESC LIMIT 4 OFFSET 118$$);
SELECT routed($$SELECT n, k FROM t WHERE n IS NULL ORDER BY k LIMIT 3$$);
SELECT routed($$SELECT count(*), max(note) FROM t WHERE n > 2::bigint$$);
SELECT routed($$SELECT sum(id) FROM t WHERE k = ANY (ARRAY(SELECT 'k' || i FROM generate_series(1, 200, 3) i))$$);
SELECT routed($$SELECT v, (SELECT min(k) FROM t WHERE n = v) FROM generate_series(1, 4) v$$);

-- Writes and claims
SELECT same($$INSERT INTO t VALUES (1, 4, 'bee')$$);
SELECT same($$INSERT INTO t VALUES (1, 4, 'dog'), (2, 5, 'dog')$$);
SELECT same($$INSERT INTO t VALUES (1, 4, NULL), (2, 5, NULL), (3, 6, 'O''Brien \ "é", {漢} (x)')$$);
SELECT routed($$SELECT k FROM t WHERE k = 'O''Brien \ "é", {漢} (x)'$$);
SELECT same($$UPDATE t SET k = k || '!', n = n + 1 WHERE id > 2000$$);
SELECT same($$DELETE FROM t WHERE id BETWEEN 1000 AND 2500$$);
SELECT same($$INSERT INTO t VALUES (3, 7, 'bee'), (3, 8, 'eel'), (2, 9, 'eel') ON CONFLICT DO NOTHING RETURNING id$$);
INSERT INTO t VALUES (1, 7, 'cat');
INSERT INTO t SELECT 1, 7, string_agg(md5(i::text), '') FROM generate_series(1, 300) i;
SELECT faults();

-- Savepoints, nested, released and rolled back, with a cursor open throughout
BEGIN;
DECLARE c CURSOR FOR SELECT k FROM t WHERE k >= 'k' ORDER BY k;
FETCH c;
SAVEPOINT a;
INSERT INTO t VALUES (1, 5001, 'kept1');
SAVEPOINT b;
SAVEPOINT c;
INSERT INTO t VALUES (2, 5002, 'undone1');
RELEASE c;
SAVEPOINT c;
INSERT INTO t VALUES (2, 5003, 'undone2');
RELEASE c;
ROLLBACK TO b;
INSERT INTO t VALUES (3, 5004, 'kept1');
ROLLBACK TO b;
INSERT INTO t VALUES (3, 5004, 'kept2');
RELEASE a;
SELECT k FROM t WHERE k IN ('kept1', 'kept2', 'undone1', 'undone2') ORDER BY k;
MOVE 1400 c;
FETCH c;
COMMIT;
SELECT k, (SELECT count(*) FROM global_index.locate('g', k)) FROM unnest('{kept1, kept2, undone1, undone2}'::text[]) k;
DELETE FROM t WHERE id > 5000;

-- A transaction that has written there cannot be prepared
BEGIN;
SELECT global_index.split_key('g2', '[5]', 3);
PREPARE TRANSACTION 'split';

-- Splits, up and down
SELECT global_index.split_key('g2', '[5]', 3);
SELECT count(DISTINCT index_partition), count(*) FROM global_index.locate('g2', 5);
SELECT same($$INSERT INTO t SELECT 2, 6000 + i, 'five' || i, 5 FROM generate_series(1, 20) i$$);
SELECT routed($$SELECT k FROM t WHERE n = 5 ORDER BY k LIMIT 6 OFFSET 17$$);
SELECT key, entries, ways FROM global_index.hot_keys('g2', 100) WHERE ways > 1;
SELECT global_index.split_key('g2', '[5]', 1);
SELECT count(DISTINCT index_partition), count(*) FROM global_index.locate('g2', 5);
SELECT faults();

-- A direct write's duplicate is kept, and each of its rows blocks a claim
SELECT on_shard('shard3', $$INSERT INTO t VALUES (3, 7001, 'bee')$$);
CALL wait_applied();
SELECT id FROM t WHERE k = 'bee' ORDER BY id;
SELECT problem, row_key FROM global_index.verify('g') ORDER BY 2;
DELETE FROM t WHERE s = 2 AND id = 2;
INSERT INTO t VALUES (1, 7002, 'bee');
DELETE FROM t WHERE s = 3 AND id = 7001;
INSERT INTO t VALUES (2, 2, 'bee', 20, 'b');

-- Drift is found and repaired
SELECT on_shard(server_name, format($$DELETE FROM %1$s WHERE key1 = 'ant';
									  UPDATE %1$s SET row2 = 9999 WHERE key1 = 'cat'$$, entry_table)) IS NOT NULL
FROM global_index.index_partitions WHERE index_name = 'g';
SELECT problem, row_key, repaired FROM global_index.reconcile('g') ORDER BY 1, 2;
SELECT faults();

-- The entries of a detached partition are swept, and block no key meanwhile
ALTER TABLE t DETACH PARTITION t3;
INSERT INTO t VALUES (1, 7003, 'cat');
CALL wait_until($$SELECT sum(n::int) = (SELECT count(*) FROM t)
				  FROM global_index.index_partitions, ask_shard(server_name, 'SELECT count(*) FROM ' || entry_table) n
				  WHERE index_name = 'g'$$);
DROP FOREIGN TABLE t3;

-- A local partition is refused
CREATE TABLE t4 PARTITION OF t (PRIMARY KEY (s, id)) FOR VALUES IN (4);

-- An async index
CALL make_t('foreign');
SELECT same($$CREATE INDEX g ON t USING global (n) INCLUDE (k) WITH (mode = async, servers = 'ix, shard1')$$);
CALL wait_ready();
SELECT same($$UPDATE t SET n = 10 WHERE id = 2$$), same($$DELETE FROM t WHERE id = 3$$);
CALL wait_applied();
SELECT row_key FROM global_index.locate('g', 10) ORDER BY 1;
SELECT faults();

-- Nulls that are not distinct
SELECT same($$CREATE UNIQUE INDEX g2 ON t USING global (k, note) NULLS NOT DISTINCT WITH (servers = 'ix')$$);
SELECT same($$INSERT INTO t VALUES (1, 4, NULL), (2, 5, 'ant')$$);
SELECT same($$INSERT INTO t VALUES (3, 6, NULL)$$);
SELECT same($$INSERT INTO t VALUES (3, 6, 'ant')$$);

-- The server needs the types of keys, but no others.
CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k) WITH (servers = 'ix');
DROP TABLE twin.t;
CREATE TYPE x.size AS ENUM ('small', 'large');
CALL on_shards($$CREATE TYPE x.size AS ENUM ('small', 'large');
				 ALTER TABLE t ADD size x.size DEFAULT 'large', ADD tags int[] DEFAULT '{1, NULL}',
							   ADD code char(3) DEFAULT 'ab', ADD at timestamp DEFAULT '2024-03-01 23:30'$$);
ALTER TABLE t ADD size x.size, ADD tags int[], ADD code char(3), ADD at timestamp;
CREATE INDEX g2 ON t USING global (tags, code) INCLUDE (size) WITH (servers = 'ix');
SELECT routed($$SELECT size FROM t WHERE tags IN ('{1, NULL}', '{2}') AND code = 'ab ' LIMIT 1$$);
ALTER TYPE x.size RENAME VALUE 'large' TO 'big';
CREATE INDEX g3 ON t USING global (size) WITH (servers = 'ix');
SELECT on_shard('ix', $$CREATE SCHEMA x; CREATE TYPE x.size AS ENUM ('large', 'small')$$);
CREATE INDEX g3 ON t USING global (size) WITH (servers = 'ix');
SELECT on_shard('ix', $$DROP TYPE x.size; CREATE TYPE x.size AS ENUM ('small', 'large')$$);
CREATE INDEX g3 ON t USING global (size) WITH (servers = 'ix');
SELECT routed($$SELECT count(*) FROM t WHERE size > 'small'$$);
CREATE INDEX g4 ON t USING global ((n::oid::regclass)) WITH (servers = 'ix');

-- A comparison across time zones goes by this session's
CREATE INDEX g4 ON t USING global (at) WITH (servers = 'ix');
SET timezone = 'Asia/Tokyo';
SELECT routed($$SELECT count(*) FROM t WHERE at = timestamptz '2024-03-01 14:30+00'$$);
SELECT routed($$SELECT count(*) FROM t WHERE at > timestamptz '2024-03-01 14:30+00'$$);
RESET timezone;
SELECT faults();

-- Nothing stays behind after a rollback, a rebuild or a drop
CREATE VIEW objects AS
SELECT ask_shard('ix', $$SELECT count(*) FROM pg_depend
						 WHERE refobjid IN (SELECT oid FROM pg_namespace WHERE nspname ~ '^global_index')$$)::int AS n;
CALL wait_until('NOT EXISTS (TABLE global_index.leftover)');
TABLE objects;
BEGIN;
CREATE INDEX g5 ON t USING global (n) WITH (servers = 'ix');
ROLLBACK;
REINDEX INDEX g;
CALL wait_until('NOT EXISTS (TABLE global_index.leftover)');
TABLE objects;
SELECT routed($$SELECT id FROM t WHERE k = 'cat'$$);
DROP INDEX g, g2, g3, g4;
CALL wait_until('NOT EXISTS (TABLE global_index.leftover)');
SELECT ask_shard('ix', $$SELECT count(*) = 0 FROM pg_namespace WHERE nspname ~ '^global_index'$$) AS gone;
