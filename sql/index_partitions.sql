--
-- Index partitions on the coordinator: hashing, merging, hot keys and splits.
--
CALL make_t('mixed');
SELECT same($$INSERT INTO t SELECT i % 3 + 1, 10 + i, 'k' || i,
								  CASE WHEN i % 2 = 0 THEN 7 ELSE nullif(i % 25, 1) END, 'x' || i
			  FROM generate_series(1, 400) i$$);

-- How many index partitions a statement reads
CREATE FUNCTION partitions_read(statement text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
	before bigint[] := ARRAY(SELECT reads FROM global_index.index_partitions ORDER BY index_partition);
BEGIN
	EXECUTE statement;
	RETURN (SELECT count(*) FROM global_index.index_partitions WHERE reads > before[index_partition + 1]);
END $$;

SELECT same($$CREATE INDEX g ON t USING global (n, k DESC) INCLUDE (note)
			  WITH (index_partitions = 4, hash_columns = 'n')$$);
CALL wait_ready();
SELECT schema_name, table_name, index_name, index_partition, server_name,
	   to_regclass(entry_table) IS NOT NULL AS exists, size_bytes > 0 AS has_size, reads, writes
FROM global_index.index_partitions;

-- A query that fixes the hashed columns reads one; any other merges them
CREATE TABLE queries (query text);
INSERT INTO queries VALUES
	($$SELECT id FROM t WHERE n = 7 ORDER BY k DESC LIMIT 5$$),
	($$SELECT id FROM t WHERE n = 7::bigint AND k < 'k2' ORDER BY k LIMIT 5$$),
	($$SELECT id FROM t WHERE n = 7.0 AND k = 'k12'$$),
	($$SELECT id FROM t WHERE n IS NULL ORDER BY k LIMIT 5$$),
	($$SELECT n, k FROM t WHERE n IN (3, 7, 20) ORDER BY n, k DESC LIMIT 4 OFFSET 6$$),
	($$SELECT n, k FROM t WHERE n > 5 ORDER BY n, k DESC LIMIT 4 OFFSET 6$$),
	($$SELECT n, k FROM t WHERE n < 8 ORDER BY n DESC, k LIMIT 4 OFFSET 206$$);
CREATE VIEW answers AS SELECT partitions_read(query), same(query) FROM queries;
TABLE answers;

-- The heaviest keys, by their share of the entries or of the traffic
SELECT sum(partitions_read('SELECT note FROM t WHERE n = 30')) FROM generate_series(1, 100);
SELECT same($$UPDATE t SET note = 'y' WHERE s = 3 AND id = 3$$);
SELECT * FROM global_index.hot_keys('g', 3);
SELECT count(*), sum(entries) FROM global_index.hot_keys('g', top => 1000);
SELECT count(*) FROM global_index.hot_keys('g', 0);

-- A split spreads the key, and changes no answer
CREATE VIEW spread AS
SELECT count(DISTINCT index_partition) AS partitions, count(*) AS entries FROM global_index.locate('g'::text::regclass, 7);
TABLE spread;
SELECT global_index.split_key('g', '[7]', 4);
SELECT global_index.split_key('g', '[null]', 2);
TABLE spread;
TABLE answers;
SELECT key, ways FROM global_index.hot_keys('g', 100) WHERE ways > 1;
SELECT pg_get_indexdef('g'::regclass);

-- Its writes go to all of its index partitions
CREATE TABLE before AS SELECT index_partition, writes FROM global_index.index_partitions;
SELECT same($$INSERT INTO t SELECT i % 3 + 1, 1000 + i, 'new' || i, 7 FROM generate_series(1, 200) i$$);
SELECT bool_and(p.writes - before.writes BETWEEN 30 AND 70) AS even, sum(p.writes - before.writes)
FROM global_index.index_partitions p JOIN before USING (index_partition);
SELECT same($$UPDATE t SET n = 3 WHERE id BETWEEN 1001 AND 1050$$);
SELECT same($$DELETE FROM t WHERE id BETWEEN 1051 AND 1100$$);
SELECT faults();

-- Rolled back, down, and undone
BEGIN;
SELECT global_index.split_key('g', '[7]', 1);
TABLE spread;
ROLLBACK;
TABLE spread;
SELECT global_index.split_key('g', '["7"]', 2);
TABLE spread;
SELECT global_index.split_key('g', '[7]', 1);
SELECT global_index.split_key('g', '[null]', 1);
TABLE answers;
SELECT reloptions FROM pg_class WHERE oid = 'g'::regclass;
SELECT faults();

-- Bad arguments
SELECT global_index.split_key('g', '[7]', 0);
SELECT global_index.split_key('g', '[7]', 17);
SELECT global_index.split_key('g', '[7]', 5);
SELECT global_index.split_key('g', '7', 2);
SELECT global_index.split_key('g', '[7, "k2"]', 2);
SELECT global_index.split_key('g', '["seven"]', 2);
SELECT global_index.split_key('g', NULL, 2);
SELECT global_index.split_key('t1_pkey', '[7]', 2);
SELECT global_index.hot_keys('g', -1);
BEGIN READ ONLY;
SELECT global_index.split_key('g', '[7]', 2);
ROLLBACK;

-- Keys are for the owner.  The view has none.
CREATE ROLE regress_gi_reader;
CREATE ROLE regress_gi_monitor IN ROLE pg_monitor;
CREATE ROLE regress_gi_stranger;
GRANT SELECT ON t TO regress_gi_reader;
SET ROLE regress_gi_reader;
SELECT global_index.hot_keys('g');
SELECT global_index.split_key('g', '[7]', 2);
SELECT (outcome('TABLE ' || min(entry_table))).result FROM global_index.index_partitions;
SET ROLE regress_gi_monitor;
SELECT global_index.hot_keys('g');
SELECT count(size_bytes) FROM global_index.index_partitions;
SET ROLE regress_gi_stranger;
SELECT count(*) FROM global_index.index_partitions;
SELECT global_index.index_partition_size('g', 0);
RESET ROLE;

-- A unique index stays unique across a split, also for keys that only compare equal
SELECT same('DROP INDEX g');
SELECT same($$CREATE UNIQUE INDEX g ON t USING global ((n::numeric), k)
			  WITH (index_partitions = 3, hash_columns = 'n')$$);
CALL wait_ready();
SELECT global_index.split_key('g', '[7.00]', 3);
TABLE spread;
SELECT result, count(*)
FROM generate_series(2, 40, 2) i, same(format($$INSERT INTO t VALUES (1, 2000, 'k%s', 7)$$, i)) result
GROUP BY 1;
SELECT same($$INSERT INTO t VALUES (2, 2000, NULL, 7), (3, 2001, NULL, 7), (3, 2002, 'free', 7)$$);
SELECT same($$SELECT id FROM t WHERE n::numeric = 7.0 AND k = 'free'$$);
SELECT global_index.split_key('g', '[7]', 1);
SELECT same($$INSERT INTO t VALUES (1, 2003, 'free', 7)$$);
SELECT faults();

-- Two keys with one hash are split apart from each other
SELECT same('DROP INDEX g');
SELECT same($$CREATE INDEX g ON t USING global ((CASE n WHEN 7 THEN 4294967297 WHEN 3 THEN 0 END))
			  WITH (index_partitions = 4)$$);
CALL wait_ready();
SELECT hashint8(4294967297) = hashint8(0) AS collide;
SELECT global_index.split_key('g', '[4294967297]', 4);
SELECT key, (SELECT count(DISTINCT index_partition) FROM global_index.locate('g', key)) AS partitions
FROM unnest('{0, 4294967297}'::bigint[]) key;
SELECT faults();
