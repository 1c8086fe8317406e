-- Building an index on rows that exist already.
\pset format unaligned
\set SHOW_CONTEXT never

-- More rows than fit in memory, with two partitions behind one connection
CALL make_t('mixed');
SELECT on_shard('shard2', 'CREATE TABLE t4 (LIKE t INCLUDING ALL)');
CREATE FOREIGN TABLE t4 PARTITION OF t FOR VALUES IN (4) SERVER shard2;
INSERT INTO t SELECT 1, i, md5(i::text), i FROM generate_series(10, 2509) i;
SELECT on_shard(shard, format('INSERT INTO %s SELECT %s, i, md5(i::text), i FROM generate_series(%2$s * 10000, %2$s * 10000 + 2499) i', name, s))
FROM (VALUES ('shard2', 't', 2), ('shard3', 't', 3), ('shard2', 't4', 4)) part (shard, name, s);
SET maintenance_work_mem = '1MB';
CREATE UNIQUE INDEX g ON t USING global (k) INCLUDE (n);
SELECT DISTINCT state FROM global_index.watermarks;
SELECT entry_table FROM global_index.index_partitions \gset
SELECT count(*) FROM :entry_table;
(SELECT k, n, s, id FROM t EXCEPT ALL SELECT key1, include1, row1, row2 FROM :entry_table);
SELECT faults();
DROP INDEX g;

-- A duplicate is named, wherever its rows are.
UPDATE t SET note = 'x' WHERE (s, id) IN ((1, 2000), (4, 42499));
CREATE UNIQUE INDEX g ON t USING global (upper(note), live);
CREATE UNIQUE INDEX g ON t USING global (note) NULLS NOT DISTINCT WHERE s = 3;
CREATE UNIQUE INDEX g ON t USING global (note) WHERE s <> 4;
DROP INDEX g;

-- Keys that a B-tree stores in another form, and keys in several index partitions
CREATE UNIQUE INDEX g ON t USING global ((note::name) DESC);
SELECT outcome('CREATE UNIQUE INDEX g ON t USING global (repeat(note, 3000))');
CREATE UNIQUE INDEX g ON t USING global (note) WITH (index_partitions = 5);
RESET maintenance_work_mem;

-- A row key must not be null.
UPDATE t SET n = NULL WHERE s = 4 AND id = 40000;
CREATE INDEX g ON t USING global (k) WITH (row_key = 's, id, n');

-- A build sees its transaction's writes, and ends up with everybody else's.
CALL make_t('mixed');
BEGIN;
INSERT INTO t VALUES (1, 4, 'dog'), (2, 5, 'eel');
SELECT on_shard('shard2', $$INSERT INTO t VALUES (2, 6, 'fox')$$);
SAVEPOINT p;
INSERT INTO t VALUES (2, 7, 'dog');
CREATE UNIQUE INDEX g ON t USING global (k);
ROLLBACK TO p;
CREATE UNIQUE INDEX g ON t USING global (k);
COMMIT;
CALL wait_applied();
SELECT k, row_key FROM unnest('{dog,eel,fox}'::text[]) k, global_index.locate('g', k);
SELECT faults();
