-- The views show the duplicates that exist now, and fallbacks by partition and reason.
CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept);
CREATE UNIQUE INDEX remote ON t USING global (n, lower(note))
    WITH (direct_writes = accept, servers = 'shard1, shard2', index_partitions = 2, hash_columns = 'n');
CALL wait_ready();
CREATE VIEW counts AS SELECT index_name, duplicates > 0 AS ever, duplicates_now FROM global_index.indexes ORDER BY 1;
TABLE counts;

-- A key counts once, however many rows have it. Nulls are no duplicates.
SELECT on_shard('shard2', $$INSERT INTO t VALUES (2, 10, 'ant', 10, 'A'), (2, 11, 'ant', 1, NULL), (2, 12, 'cat', 1, NULL),
                                                 (2, 13, NULL, 2, NULL), (2, 14, NULL, 3, NULL)$$);
CALL wait_applied();
TABLE counts;

-- reconcile() lists their five rows, and cannot mend them
SELECT count(*) FROM global_index.reconcile('g');
TABLE counts;

-- A monitor sees the number, and nobody the keys
CREATE ROLE regress_gi_monitor IN ROLE pg_monitor, pg_read_all_data;
SET ROLE regress_gi_monitor;
TABLE counts;
SELECT count(*) FROM global_index.duplicate;
RESET ROLE;

-- The number falls with the commit that mends a key, through the coordinator or on a shard
DELETE FROM t WHERE s = 2 AND id = 10;
TABLE counts;
UPDATE t SET k = 'dog' WHERE s = 2 AND id = 11;
TABLE counts;
CALL wait_until('SELECT count(*) = 1 FROM global_index.duplicate');
TABLE counts;
SELECT on_shard('shard3', $$UPDATE t SET k = 'eel'$$);
CALL wait_applied();
TABLE counts;

-- More than one batch of keys
SELECT on_shard('shard1', $$INSERT INTO t SELECT 1, i, i / 2 FROM generate_series(100, 2499) i$$);
CALL wait_applied();
TABLE counts;

-- An index that the update from 1.0 has marked is searched whole
BEGIN;
DELETE FROM global_index.duplicate;
INSERT INTO global_index.duplicate SELECT id FROM global_index.store;
TABLE counts;
COMMIT;
CALL wait_until('SELECT count(*) = 1200 AND count(key) = 1200 FROM global_index.duplicate');
TABLE counts;

-- The keys go with their index
DROP INDEX g, remote;
CALL wait_until('NOT EXISTS (SELECT FROM global_index.duplicate)');

-- Fallbacks add up to the index's
CALL make_t('mixed');
CREATE INDEX g ON t USING global (k) WITH (mode = async);
CALL wait_applied();
SET global_index.max_staleness = '1h';
SELECT id FROM t WHERE k = 'ant';
SELECT count(*) FROM global_index.fallbacks;
SET global_index.max_staleness = 0;
SELECT id FROM t WHERE k = 'ant';
SET global_index.max_staleness = '1h';
BEGIN;
INSERT INTO t VALUES (2, 20, 'fox');
SELECT id FROM t WHERE k = 'fox';
SELECT id FROM t WHERE k = 'fox';
ROLLBACK;
SET ROLE regress_gi_monitor;
SELECT index_name, partition_name, server_name, reason, fallbacks FROM global_index.fallbacks ORDER BY 2, 4;
SELECT fallbacks FROM global_index.indexes;
RESET ROLE;

-- Only those who see the index see them, and only while it has the partition
REVOKE pg_monitor, pg_read_all_data FROM regress_gi_monitor;
SET ROLE regress_gi_monitor;
SELECT count(*) FROM global_index.fallbacks;
RESET ROLE;
ALTER TABLE t DETACH PARTITION t2;
SELECT partition_name, reason FROM global_index.fallbacks;
